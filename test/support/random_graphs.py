"""Seeded ONNX graphs, rich in views, Concats, reductions, products and repeated outputs.

Every op is smooth and keeps its values near 1, so that two correct compilers agree closely.
"""

import random
from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MAX_ELEMENTS = 4096


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    @property
    def rank(self):
        return len(self.shape)


def random_graph(seed, steps=12, dtype=np.float32):
    builder = _Builder(seed, np.dtype(dtype))
    for _ in range(steps):
        builder.grow()
    return builder.model()


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class _Builder:
    def __init__(self, seed, dtype):
        self.random, self.normal = random.Random(seed), np.random.default_rng(seed).standard_normal
        self.dtype, self.element = dtype, helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes, self.weights, self.inputs, self.unused = [], [], [], []
        self.values = [self.input([self.size() for _ in range(self.random.randint(2, 4))])]

    def grow(self):
        """Adds one step, mostly on a recent value. A step that doesn't suit it returns None."""
        while True:
            recent = self.values[-2:] if self.random.random() < 0.8 else self.values
            step = self.random.choices(list(_STEPS), list(_STEPS.values()))[0]
            x = self.random.choice(recent)
            if result := step(self, x):
                self.values.append(result if prod(result.shape) <= MAX_ELEMENTS else x)
                self.unused = [value for value in self.unused if value != x] + [result]
                return

    def model(self):
        outputs = self.unused + self.random.choices(self.values, k=self.random.randint(0, 3))
        outputs = [self.node("Identity", [value], value.shape) for value in outputs]
        graph = helper.make_graph(
            self.nodes, "random", self.described(self.inputs), self.described(outputs), self.weights
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def described(self, values):
        return [helper.make_tensor_value_info(v.name, self.element, v.shape) for v in values]

    def size(self):
        return self.random.choice([1, 2, 2, 3, 4, 4, 6, 8, 9])

    def input(self, shape):
        self.inputs.append(Value(f"x{len(self.inputs)}", tuple(shape)))
        return self.inputs[-1]

    def constant(self, array):
        array = np.asarray(array)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return Value(self.weights[-1].name, array.shape)

    def weight(self, *shape, depth=1):
        return self.constant(self.normal(shape) / depth**0.5)

    def node(self, op, operands, shape, **attributes):
        name = f"{op}_{len(self.nodes)}"
        names = [(v if isinstance(v, Value) else self.constant(v)).name for v in operands]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return Value(name, tuple(shape))

    def operand(self, shape):
        """A value of this shape: an earlier one if it can be reshaped, or else a new one."""
        fitting = [value for value in self.values if prod(value.shape) == prod(shape)]
        if fitting and self.random.random() < 0.8:
            value = self.random.choice(fitting)
            return value if value.shape == tuple(shape) else self.reshaped(value, shape)
        return self.input(shape) if self.random.random() < 0.4 else self.weight(*shape)

    def reshaped(self, x, shape):
        return self.node("Reshape", [x, np.array(shape, np.int64)], shape)

    def axis(self, x):
        return self.random.randrange(x.rank)

    def unary(self, x):
        return self.node(
            self.random.choice(["Relu", "Tanh", "Neg", "Sin", "Sigmoid"]), [x], x.shape
        )

    def binary(self, x):
        is_broadcast = self.random.random() < 0.4
        shape = [1 if is_broadcast and self.random.random() < 0.5 else n for n in x.shape]
        operands = self.random.sample([x, self.operand(shape)], 2)
        return self.node(self.random.choice(["Add", "Add", "Mul", "Max"]), operands, x.shape)

    def scale(self, x):
        op, number = self.random.choice([("Mul", 1.0), ("Mul", 0.5), ("Sub", 0.0), ("Div", 1.5)])
        return self.node(op, [x, number], x.shape)

    def cast(self, x):
        wide = self.node("Cast", [x], x.shape, to=TensorProto.DOUBLE)
        return self.node("Cast", [wide], x.shape, to=self.element)

    def reshape(self, x):
        shape, rest = [], prod(x.shape)
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.random.choice([n for n in range(1, 13) if rest % n == 0]))
            rest //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), rest)
        return self.reshaped(x, shape)

    def transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        return self.node("Transpose", [x], [x.shape[dim] for dim in order], perm=order)

    def slice(self, x):
        axis, step = self.axis(x), self.random.choice([1, 1, 2, -1])
        size = x.shape[axis]
        start = self.random.randrange(-(-size // 2))
        end = self.random.randint(size // 2 + 1, size)
        start, end = (end - 1, -size - 1) if step < 0 else (start, end)
        count = len(range(size)[start:end:step])
        return self.node("Slice", [x, [start], [end], [axis], [step]], _with(x.shape, axis, count))

    def expand(self, x):
        shape = [self.size() if size == 1 else size for size in (1, *x.shape)[x.rank > 2 :]]
        return self.node("Expand", [x, shape], shape)

    def concat(self, x):
        axis = self.axis(x)
        sizes = self.random.choices([x.shape[axis], self.size()], k=self.random.randint(1, 2))
        parts = [x, *(self.operand(_with(x.shape, axis, size)) for size in sizes)]
        self.random.shuffle(parts)
        shape = _with(x.shape, axis, x.shape[axis] + sum(sizes))
        return self.node("Concat", parts, shape, axis=axis)

    def pad(self, x):
        pads = self.random.choices([0, 0, 0, 1, 2], k=2 * x.rank)
        shape = [size + pads[dim] + pads[x.rank + dim] for dim, size in enumerate(x.shape)]
        return self.node("Pad", [x, pads, self.random.choice([0.0, 0.5])], shape)

    def gather(self, x):
        axis, count = self.axis(x), self.size()
        indices = self.random.choices(range(-x.shape[axis], x.shape[axis]), k=count)
        return self.node("Gather", [x, indices], _with(x.shape, axis, count), axis=axis)

    def scatter(self, x):
        rows = self.random.sample(range(x.shape[0]), self.random.randint(1, x.shape[0]))
        updates = self.operand(_with(x.shape, 0, len(rows)))
        return self.node("ScatterND", [x, [[row] for row in rows], updates], x.shape)

    def scan(self, x):
        axis = self.axis(x)
        return self.node("CumSum", [x, axis], x.shape) if x.shape[axis] < 10 else None

    def reduce(self, x):
        axes = self.random.sample(range(x.rank), self.random.randint(1, min(x.rank, 2)))
        shape = [1 if dim in axes else size for dim, size in enumerate(x.shape)]
        total = self.node(self.random.choice(["ReduceMean", "ReduceMax"]), [x, axes], shape)
        if self.random.random() < 0.3:
            return total
        if self.random.random() < 0.3:
            self.values.append(total)
        return self.node("Add", [x, total], x.shape)

    def normalize(self, x):
        axis = self.axis(x)
        if self.random.random() < 0.5:
            return self.node("Softmax", [x], x.shape, axis=axis)
        factors = [self.weight(*x.shape[axis:]) for _ in range(2)]
        return self.node("LayerNormalization", [x, *factors], x.shape, axis=axis, epsilon=0.1)

    def matmul(self, x):
        depth, columns = x.shape[-1], self.random.choice([x.shape[-1], self.size()])
        if x.rank < 2 or depth > 64:
            return None
        if self.random.random() < 0.6:
            other = self.weight(depth, columns, depth=depth)
        else:
            other = self.operand((*x.shape[:-2], depth, columns))
            other = self.node("Mul", [other, 1 / depth], other.shape)
        return self.node("MatMul", [x, other], (*x.shape[:-1], columns))

    def window(self, x):
        if x.rank not in (3, 4) or x.shape[1] > 16:
            return None
        (batch, channels), rank = x.shape[:2], x.rank - 2
        kernel, stride = self.random.choice([1, 3]), self.random.choice([1, 1, 2])
        sizes = [(size - 1) // stride + 1 for size in x.shape[2:]]
        window = {
            "kernel_shape": [kernel] * rank,
            "strides": [stride] * rank,
            "pads": [kernel // 2] * 2 * rank,
        }
        if self.random.random() < 0.3:
            op = self.random.choice(["MaxPool", "AveragePool"])
            return self.node(op, [x], (batch, channels, *sizes), **window)
        groups = self.random.choice([1, *(n for n in range(1, 17) if channels % n == 0)])
        outputs, taps = groups * self.random.randint(1, 4), (channels // groups, *[kernel] * rank)
        operands = [x, self.weight(outputs, *taps, depth=prod(taps)), self.weight(outputs)]
        return self.node("Conv", operands, (batch, outputs, *sizes), group=groups, **window)

    def attention(self, x):
        if x.rank < 2 or x.shape[-1] > 32:
            return None
        (*batch, rows, depth), keys = x.shape, self.size()
        key, value = self.operand((*batch, depth, keys)), self.operand((*batch, keys, depth))
        scores = self.node("MatMul", [x, key], (*batch, rows, keys))
        scores = self.node("Div", [scores, float(depth)], scores.shape)
        if self.random.random() < 0.5:
            mask = self.operand([self.random.choice([1, size]) for size in scores.shape])
            scores = self.node("Add", [scores, mask], scores.shape)
        return self.node("MatMul", [self.node("Softmax", [scores], scores.shape), value], x.shape)

    def branch(self, x):
        flag = self.node("ReduceMax", [self.input([1])], (), keepdims=0)
        flag = self.node("Greater", [flag, 0.0], ())
        outer, known, branches = self.nodes, list(self.values), {}
        for name in ("then_branch", "else_branch"):
            self.nodes, self.values = list(outer), list(known)
            result = self.random.choice([_Builder.binary, _Builder.normalize, _Builder.scale])(
                self, x
            )
            branches[name] = helper.make_graph(
                self.nodes[len(outer) :], name, [], self.described([result])
            )
        self.nodes, self.values = outer, known
        return self.node("If", [flag], x.shape, **branches)


_STEPS = {
    _Builder.unary: 4,
    _Builder.binary: 7,
    _Builder.scale: 1,
    _Builder.cast: 0.5,
    _Builder.reshape: 5,
    _Builder.transpose: 4,
    _Builder.slice: 3,
    _Builder.expand: 1,
    _Builder.concat: 3,
    _Builder.pad: 1,
    _Builder.gather: 1,
    _Builder.scatter: 0.5,
    _Builder.scan: 0.5,
    _Builder.reduce: 3,
    _Builder.normalize: 2,
    _Builder.matmul: 4,
    _Builder.window: 4,
    _Builder.attention: 1,
    _Builder.branch: 0.5,
}
