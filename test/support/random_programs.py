"""Seeded random programs in the `berth` dialect, and the values that they must compute.

The values come from NumPy as the program is built, with no memory involved, so they don't depend
on the interpreter.
"""

import random
from dataclasses import dataclass, replace

import numpy as np
from mlir import ir
from mlir.dialects import func

from berth._ir import buffers, ops, views
from berth._ir.layout import Layout
from berth._ir.types import f32, i, shape_of

from .tiny_kernels import KERNELS, declare

_SHAPES = [(12,), (3, 4), (4, 3), (2, 6), (2, 2, 3), (3, 1, 4), (3, 3), (2, 2), (2, 2, 2)]
_MOST_ELEMENTS = 48


@dataclass(frozen=True)
class _Datum:
    """A value that may be read, and what it holds."""

    value: ir.Value
    array: np.ndarray
    root: ir.Value
    is_writable: bool = True


class RandomProgram:
    """Needs a current context and location. Its destinations may be stale."""

    def __init__(self, seed, steps=14):
        self.random = random.Random(seed)
        self.module = ir.Module.create()
        self.inputs, self.weights, self.expected = {}, {}, []
        self.live, self.returned, self.depth = [], [], 0
        self.function = func.FuncOp("main", ([], []), ip=ir.InsertionPoint(self.module.body))
        with ir.InsertionPoint(self.function.add_entry_block()):
            self.add_source()
            self.add_steps(steps)
            for _ in range(self.random.randint(1, 3)):
                self.add_output()
            func.ReturnOp(self.returned)
        self.set_signature()

    def set_signature(self):
        arguments = [argument.type for argument in self.function.entry_block.arguments]
        signature = ir.FunctionType.get(arguments, [value.type for value in self.returned])
        self.function.attributes["function_type"] = ir.TypeAttr.get(signature)
        output = {buffers.OUTPUT: ir.UnitAttr.get()}
        self.function.arg_attrs = [
            ir.DictAttr.get({} if number in self.inputs else output)
            for number in range(len(arguments))
        ]

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, accept=lambda datum: True):
        """A live value, most often a recent one."""
        found = [datum for datum in self.live if accept(datum)]
        return found[-1 - int(self.random.expovariate(0.6)) % len(found)] if found else None

    def order(self, rank):
        return self.random.sample(range(rank), rank)

    def memref(self, shape):
        order = self.order(len(shape)) if self.chance(0.3) else None
        return Layout.dense(shape, order).memref(ir.F64Type.get())

    def other_shape(self, shape):
        same_count = [other for other in _SHAPES if np.prod(other) == np.prod(shape)]
        return self.random.choice([*same_count, (int(np.prod(shape)),), (1, *shape)])

    def numbers(self, shape):
        return np.random.default_rng(self.random.getrandbits(32)).integers(-99, 99, shape) * 1.0

    def argument(self, memref, array=None):
        argument = self.function.entry_block.add_argument(memref, ir.Location.unknown())
        if array is not None:
            self.inputs[argument.arg_number] = array
        return argument

    def operand(self, shape, apart_from=()):
        """A live value of this shape that is in none of these buffers, if need be a new one."""
        datum = self.pick(lambda d: d.array.shape == shape and d.root not in apart_from)
        return datum or self.add_source(shape)

    def fresh(self, shape):
        """An unwritten destination, perhaps a view."""
        if self.chance(0.15):
            root = buffers.alloc(Layout.dense(self.other_shape(shape)), ir.F64Type.get())
            return _Datum(views.reshape(root, shape), np.full(shape, np.nan), root)
        root = ops.AllocOp(self.memref(shape)).result
        return _Datum(root, np.full(shape, np.nan), root)

    def destination(self, shape, apart_from):
        """A fresh destination, or a live value whose buffer is then overwritten."""
        old = self.pick(
            lambda d: d.is_writable and d.array.shape == shape and d.root not in apart_from
        )
        return self.retire(old) if old and self.chance(0.15) else self.fresh(shape)

    def retire(self, datum):
        self.live = [other for other in self.live if other.root != datum.root]
        return datum

    def keep(self, *data):
        self.live += data
        return data[0]

    # Writes

    def fill(self, old):
        number = self.random.randint(-9, 9)
        value = buffers.fill(old.value, buffers.number(old.value.type.element_type, number))
        return replace(old, value=value, array=np.full(old.array.shape, float(number)))

    def copy(self, source, old):
        value = buffers.copy(source.value, old.value)
        return replace(old, value=value, array=source.array.reshape(old.array.shape))

    def launch(self, kind, inputs, destinations):
        shape, accumulates = inputs[0].array.shape, kind == "accumulate"
        arrays = [np.empty(shape) for _ in destinations]
        totals = [destinations[0].array] if accumulates else []
        KERNELS[kind].run([*(datum.array for datum in inputs), *totals], arrays)
        types = [
            d.value.type
            if self.is_exact(d.value, shape) and self.chance(0.75)
            else self.memref(shape)
            for d in destinations
        ]
        op = ops.LaunchOp(
            types,
            declare(self.module, kind, shape),
            [datum.value for datum in inputs],
            [datum.value for datum in destinations],
            accumulates=[0] if accumulates else None,
        )
        written = zip(destinations, op.results, arrays, strict=True)
        return [replace(old, value=value, array=array) for old, value, array in written]

    @staticmethod
    def is_exact(value, shape):
        return shape_of(value) == shape and value.type.element_type == ir.F64Type.get()

    def write(self, old):
        """Sets all of `old` in some way, reading only other buffers."""
        source = self.operand(old.array.shape, [old.root])
        way = self.random.random()
        if way < 0.6:
            return self.copy(source, old)
        if way < 0.7:
            return self.fill(old)
        if way < 0.85:
            holds_data = not np.isnan(old.array).any() and self.chance(0.7)
            return self.launch("accumulate", [source], [old if holds_data else self.fill(old)])[0]
        return self.launch(self.random.choice(["reverse", "center"]), [source], [old])[0]

    # Steps

    def add_steps(self, count):
        steps = {
            self.add_source: 1,
            self.add_launch: 10,
            self.add_accumulation: 3,
            self.add_view: 7,
            self.add_copy: 3,
            self.add_concat: 3,
            self.add_update: 1,
            self.add_if: 1.5 * (self.depth < 2),
            self.add_output: 1 * (self.depth == 0),
        }
        for step in self.random.choices(list(steps), list(steps.values()), k=count):
            step()

    def add_source(self, shape=None):
        array = self.numbers(shape or self.random.choice(_SHAPES))
        memref = Layout.dense(array.shape).memref(ir.F64Type.get())
        if self.chance(0.3):
            self.weights[key := f"w{len(self.weights)}"] = array
            value = ops.WeightOp(memref, key).result
        else:
            value = self.argument(memref, array)
        return self.keep(_Datum(value, array, value, is_writable=False))

    def add_launch(self):
        kind = self.random.choice(["add", "add", "pair", "reverse", "center"])
        first, kernel = self.pick(), KERNELS[kind]
        shape = first.array.shape
        inputs = [first, self.operand(shape)][: kernel.arguments]
        roots = [datum.root for datum in inputs]
        destinations = [self.destination(shape, roots) for _ in range(kernel.results)]
        if self.chance(0.05):
            root = ops.AllocOp(self.memref((5,))).result  # of the wrong size
            destinations[0] = _Datum(root, np.full(5, np.nan), root)
        elif self.chance(0.1):
            destinations[0] = self.fill(destinations[0])
        self.keep(*self.launch(kind, inputs, destinations))

    def add_accumulation(self):
        term = self.pick()
        total = self.destination(term.array.shape, [term.root])
        if np.isnan(total.array).any():
            total = self.fill(self.fill(total)) if self.chance(0.3) else self.write(total)
        self.keep(*self.launch("accumulate", [term], [total]))

    def slice(self, old):
        ranges = []
        for size in old.array.shape:
            start = self.random.randrange(size) if self.chance(0.4) else 0
            ranges.append(range(start, size, self.random.choice([1, 1, 2])))
        starts, steps = [r.start for r in ranges], [r.step for r in ranges]
        value = views.sliced(old.value, starts, [len(r) for r in ranges], steps)
        return replace(old, value=value, array=old.array[np.ix_(*ranges)]), np.ix_(*ranges)

    def add_view(self):
        old, way = self.pick(), self.random.random()
        shape = self.other_shape(old.array.shape)
        if way < 0.4:
            order = self.order(old.array.ndim)
            value, array = views.transpose(old.value, order), old.array.transpose(order)
        elif way < 0.8:
            if Layout.of(old.value).reshaped(shape) is None:
                root = buffers.alloc(Layout.dense(old.array.shape), ir.F64Type.get())
                old = self.copy(old, _Datum(root, old.array, root))
            value, array = views.reshape(old.value, shape), old.array.reshape(shape)
        elif way < 0.93 or 2 * old.array.size > _MOST_ELEMENTS:
            self.keep(self.slice(old)[0])
            return
        else:
            array, old = np.stack([old.array] * 2), replace(old, is_writable=False)
            value = views.broadcast(old.value, array.shape)
        self.keep(replace(old, value=value, array=array))

    def add_copy(self):
        source = self.pick()
        shape = self.other_shape(source.array.shape) if self.chance(0.3) else source.array.shape
        self.keep(self.copy(source, self.destination(shape, [source.root])))

    def add_concat(self):
        shape, count = self.pick().array.shape, self.random.randint(2, 3)
        if count * np.prod(shape) > _MOST_ELEMENTS:
            return
        axis = self.random.randrange(len(shape))
        whole = self.fresh(tuple(n * count if d == axis else n for d, n in enumerate(shape)))
        parts = {}
        for number in self.order(count):
            starts = [number * n if d == axis else 0 for d, n in enumerate(shape)]
            part = views.sliced(whole.value, starts, shape)
            parts[number] = self.write(_Datum(part, np.full(shape, np.nan), whole.root))
        value = buffers.join(whole.value, [part.value for part in parts.values()])
        array = np.concatenate([parts[number].array for number in range(count)], axis)
        self.keep(replace(whole, value=value, array=array))

    def add_update(self):
        """Overwrites a slice of a live value."""
        if whole := self.pick(lambda datum: datum.is_writable):
            part, where = self.slice(self.retire(whole))
            part, array = self.write(part), whole.array.copy()
            array[where] = part.array
            self.keep(replace(whole, value=buffers.join(whole.value, [part.value]), array=array))

    def add_if(self):
        taken = self.random.randrange(2)
        flag = self.argument(ir.MemRefType.get([], i(8)), np.array(1 - taken))
        shapes = [self.pick().array.shape for _ in range(self.random.randint(1, 2))]
        olds = [self.destination(shape, []) for shape in shapes]
        op = ops.IfOp([old.value.type for old in olds], flag, [old.value for old in olds])
        branches = [self.add_branch(region, olds) for region in op.regions]
        for new, result in zip(branches[taken], op.results, strict=True):
            self.keep(replace(new, value=result))

    def add_branch(self, region, olds):
        outer, self.depth = self.live, self.depth + 1
        self.live = [replace(datum, is_writable=False) for datum in outer]
        with ir.InsertionPoint(region.blocks.append()):
            self.add_source()
            self.live.insert(0, self.live.pop())
            self.add_steps(self.random.randint(0, 3))
            keeps = [not np.isnan(old.array).any() and self.chance(0.4) for old in olds]
            news = [old if keep else self.write(old) for old, keep in zip(olds, keeps, strict=True)]
            ops.YieldOp([new.value for new in news])
        self.live, self.depth = outer, self.depth - 1
        return news

    def add_output(self):
        shape = self.pick().array.shape
        stated = self.other_shape(shape) if self.chance(0.2) else shape
        is_narrow = self.chance(0.1)
        out = self.argument(Layout.dense(stated).memref(f32() if is_narrow else ir.F64Type.get()))
        new = self.write(_Datum(out, np.full(shape, np.nan), out, is_writable=False))
        self.returned.append(new.value)
        self.expected.append(new.array.reshape(stated).astype(np.float32 if is_narrow else float))
        if self.is_exact(new.value, shape):
            self.keep(new)
