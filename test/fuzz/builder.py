"""Builds a random graph together with its values for several feeds.

So it needs no rules of shapes: a size is the tuple of its values in the feeds, or an int where
they agree, and a node that is invalid for some feed raises `Unsuitable`.
"""

import random
from dataclasses import dataclass
from itertools import product

import numpy as np
from onnx import helper, numpy_helper

from .case import Case
from .oracle import Datum, Oracle, Unsuitable

FEEDS = 4
_MOST_ELEMENTS = 40_000


def size_of(values):
    values = tuple(map(int, values))
    return values[0] if len(set(values)) == 1 else values


def values_of(size):
    return np.broadcast_to(size, FEEDS)


def is_static(*sizes):
    return all(isinstance(size, int) for size in sizes)


@dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    def resized(self, axis, size):
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


class Builder(random.Random):
    """`values` are those that a step may use."""

    def __init__(self, seed, has_late_dims):
        super().__init__(seed)
        self.has_late_dims = has_late_dims
        self._numbers, self._oracle = np.random.default_rng(seed), Oracle(FEEDS)
        self._weights, self._inputs, self._feeds = [], {}, [{} for _ in range(FEEDS)]
        self._names, self._count = {}, 0
        # Few bits keep sums exact, and so let comparisons follow them.
        self._has_few_bits = self.chance(0.75)
        self.nodes, self.values = [], []
        self.open_sizes = [self._open_size() for _ in range(self.choice([0, 1, 2, 2, 3]))]

    def chance(self, probability):
        return self.random() < probability

    def static_size(self):
        return self.choice([1, 2, 2, 3, 4, 4, 6, 8, 9, 16, self.randint(17, 40)])

    def any_size(self):
        is_open = self.open_sizes and self.chance(0.55)
        return self.choice(self.open_sizes) if is_open else self.static_size()

    def _open_size(self):
        """The first feed is an ordinary one, and the others try the edges."""
        ordinary, large = self.randint(2, 9), self.choice([1, 3, 8, 16, self.randint(10, 70)])
        return (
            ordinary,
            self.choice([1, 1, 1, 2, 5]),
            self.choice([0, 0, 1, 2, 4]),
            large + ordinary % 2,
        )

    def axis(self, x):
        if not x.rank:
            raise Unsuitable("it is a scalar")
        return self.randrange(x.rank)

    def numbers(self, shape, dtype, scale=1.0):
        if np.prod(shape) > _MOST_ELEMENTS:
            raise Unsuitable("it is too large")
        if "float" not in dtype.name:
            low, high = (0, 2) if dtype.name == "bool" else (-7 * (dtype.name[0] == "i"), 8)
            return np.asarray(self._numbers.integers(low, high, shape)).astype(dtype)
        normal = self._numbers.standard_normal(shape)
        rounded = np.round(normal * 4) / 4 if self._has_few_bits else normal
        return np.asarray(rounded * 2.0 ** round(np.log2(scale))).astype(dtype)

    def _name(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def _value(self, name):
        datum = self._oracle.data[name]
        if max(array.size for array in datum.arrays) > _MOST_ELEMENTS or datum.arrays[0].ndim > 6:
            raise Unsuitable("it is too large")
        shapes = (array.shape for array in datum.arrays)
        return Value(name, datum.dtype, tuple(map(size_of, zip(*shapes, strict=True))))

    def input(self, shape, dtype, make=None):
        """`make(feed's number, shape)` gives each feed's array, which by default is random."""
        name, dtype = self._name("x"), np.dtype(dtype)
        for number, feed in enumerate(self._feeds):
            own = tuple(int(values_of(size)[number]) for size in shape)
            feed[name] = np.asarray(make(number, own), dtype) if make else self.numbers(own, dtype)
        self._inputs[name] = [size if is_static(size) else self._label(size) for size in shape]
        self._oracle.data[name] = Datum.given([feed[name] for feed in self._feeds])
        return self._value(name)

    def _label(self, size):
        """Exporters leave some axes unnamed, and give some the name of another size."""
        own = self._names.setdefault(size, f"n{len(self._names)}")
        return self.choices([own, None, self.choice([*self._names.values()])], [12, 2, 1])[0]

    def constant(self, array, dtype=None):
        array, name = np.asarray(array, dtype), self._name("w")
        self._weights.append(numpy_helper.from_array(array, name))
        self._oracle.add_constant(name, array)
        return self._value(name)

    def weight(self, shape, dtype, depth=1):
        """An input, if the shape is open. A sum of `depth` products with it stays near 1."""
        scale = max(depth, 1) ** -0.5
        if not is_static(*shape):
            return self.input(shape, dtype, lambda _, own: self.numbers(own, dtype, scale))
        return self.constant(self.numbers(shape, dtype, scale))

    def operand(self, shape, dtype):
        """An earlier value, perhaps transposed or reshaped to fit, or else a new one."""
        shape, count = tuple(shape), _count(shape)
        fitting = [v for v in self.values if v.dtype == dtype and _count(v.shape) == count]
        if fitting and self.chance(0.8):
            value = self.choice(fitting)
            if value.shape == shape:
                return value
            if sorted(map(str, value.shape)) == sorted(map(str, shape)):
                order = []
                for size in shape:
                    axes = (d for d, n in enumerate(value.shape) if n == size and d not in order)
                    order.append(next(axes))
                return self.node("Transpose", value, perm=order)
            return self.node("Reshape", value, self.sizes(shape), allowzero=1)
        return self.input(shape, dtype) if self.chance(0.4) else self.weight(shape, dtype)

    def size(self, size):
        """A vector of one int64, which the graph computes from its values' shapes if it is open."""
        if is_static(size):
            return self.constant([size])
        axes = [(v, axis, n) for v in self.values for axis, n in enumerate(v.shape)]
        if found := [(value, axis) for value, axis, n in axes if n == size]:
            value, axis = self.choice(found)
            if self.chance(0.5):
                return self.node("Shape", value, start=axis, end=axis + 1)
            return self.node("Unsqueeze", self.node("Gather", self.node("Shape", value), axis), [0])
        known = dict.fromkeys(n for _, _, n in axes)
        operators = {"Mul": np.multiply, "Add": np.add, "Sub": np.subtract}
        for a, b, op in product(known, [*known, 1, 2, 3, 4], operators):
            if size_of(operators[op](values_of(a), values_of(b))) == size:
                return self.node(op, self.size(a), self.size(b))
        raise Unsuitable("no value has that size")

    def sizes(self, shape):
        if is_static(*shape):
            return self.constant(shape, np.int64)
        return self.node("Concat", *map(self.size, shape), axis=0)

    def node(self, op, *operands, outputs=None, **attributes):
        """Its result, or the list of them. An operand may be None, or the array of a constant."""
        name = self._name(op.lower())
        values = [v if v is None or isinstance(v, Value) else self.constant(v) for v in operands]
        results = [f"{name}_{n}" for n in range(outputs)] if outputs else [name]
        names = [value.name if value else "" for value in values]
        node = helper.make_node(op, names, results, name.capitalize(), **attributes)
        self._oracle.add_node(node)
        self.nodes.append(node)
        return [*map(self._value, results)] if outputs else self._value(name)

    def subgraph(self, build, *firsts):
        """The graph of the nodes that `build` adds, which returns its results.

        It has an input for each of `firsts`, with that value, and `build` is called with those.
        """
        names = [self._name("in") for _ in firsts]
        for name, first in zip(names, firsts, strict=True):
            self._oracle.data[name] = self._oracle.data[first.name]
        outer, self.nodes, self.values = (self.nodes, self.values), [], list(self.values)
        try:
            results = [self.node("Identity", value) for value in build(*map(self._value, names))]
            inputs = [*map(helper.make_empty_tensor_value_info, names)]
            outputs = [helper.make_empty_tensor_value_info(value.name) for value in results]
            return helper.make_graph(self.nodes, self._name("graph"), inputs, outputs)
        finally:
            self.nodes, self.values = outer

    def case(self, outputs, target):
        names = tuple(value.name for value in outputs)
        parts = tuple(self.nodes), tuple(self._weights), self._inputs, names, tuple(self._feeds)
        return Case(*parts, target, gives_typical=self.chance(0.4)).pruned()


def _count(shape):
    return size_of(np.prod([values_of(size) for size in (1, *shape)], axis=0))
