"""The steps by which a random graph grows. To fuzz another op, add one.

A step takes the builder and a value, and returns a new value or several. It need not check types or
shapes: if the oracle finds a node unsuitable, the step is dropped and another is tried.
"""

from contextlib import suppress

import ml_dtypes
import numpy as np
from onnx import helper

from .builder import Builder, is_static, size_of, values_of
from .oracle import Unsuitable

_STEPS = {}
_INT_MAX = 2**63 - 1
_FLOATS = [*map(np.dtype, ("float32", "float16", ml_dtypes.bfloat16, "float64"))]
_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NARROW = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn", "int4", "uint4")
_DTYPES = [
    *_FLOATS,
    *_INTEGERS,
    np.dtype(bool),
    *(np.dtype(getattr(ml_dtypes, n)) for n in _NARROW),
]
_DTYPE_WEIGHTS = [60, 12, 4, 4, *[1.5] * 9, *[0.3] * 6]


def random_case(seed, target="cpu", steps=None, *, has_late_dims=True):
    """Without late dims, the graph has no loop and no size that depends on data."""
    g = Builder(seed, has_late_dims)
    dtype = g.choices(_DTYPES, _DTYPE_WEIGHTS)[0]
    while not g.values:
        with suppress(Unsuitable):
            g.values.append(g.input([g.any_size() for _ in range(g.randint(1, 4))], dtype))
    unused = []
    for _ in range(steps or g.randint(2, 7)):
        x, results = _grow(g)
        unused = [value for value in unused if value != x] + results
    repeated = g.choices(g.values, k=g.choice([0, 0, 1, 2]))
    return g.case([*unused[-3:], *(g.node("Identity", value) for value in repeated)], target)


def _grow(g):
    """Mostly on a recent value."""
    late = () if g.has_late_dims else (compress, computed_size, loop)
    steps = {function: weight for function, weight in _STEPS.items() if function not in late}
    while True:
        x = g.choice(g.values[-2:] if g.chance(0.75) else g.values)
        with suppress(Unsuitable):
            results = g.choices([*steps], [*steps.values()])[0](g, x)
            g.values += (results := results if isinstance(results, list) else [results])
            return x, results


def step(weight):
    def register(function):
        _STEPS[function] = weight
        return function

    return register


def need(condition):
    if not condition:
        raise Unsuitable("the step doesn't suit the value")


def number(g, x, value):
    return g.constant(np.asarray(value).astype(x.dtype))


def broadcastable(g, shape):
    """Some sizes become 1: always, or only in some feeds."""

    def changed(size):
        sometimes = size_of(1 if n and g.chance(0.5) else v for n, v in enumerate(values_of(size)))
        return g.choices([size, 1, sometimes], [12, 5, 0.3 if is_static(size) else 2])[0]

    return [*map(changed, shape[g.choice([0, 0, 0, 1, 2]) :])]


def indices(g, shape, size):
    """Of an axis of this size, some of them negative."""
    sizes, numbers = values_of(size), np.random.default_rng(g.getrandbits(32))
    if is_static(*shape) and g.chance(0.5):
        need(sizes.min())
        return g.constant(numbers.integers(-sizes.min(), sizes.min(), shape))
    dtype = g.choice(["int64", "int64", "int32"])
    return g.input(shape, dtype, lambda n, own: numbers.integers(-sizes[n], max(sizes[n], 1), own))


# Element by element


@step(5)
def unary(g, x):
    smooth = ["Tanh", "Sin", "Sigmoid", "Exp", "Erf", "Softplus", "HardSigmoid", "LeakyRelu"]
    exact = ["Relu", "Relu", "Neg", "Neg", "Abs", "Floor", "Round", "Sign", "Not", "BitwiseNot"]
    return g.node(g.choice(smooth + exact), x)


@step(10)
def binary(g, x):
    other = g.operand(broadcastable(g, x.shape) if g.chance(0.5) else x.shape, x.dtype)
    op = g.choice(["Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Xor", "BitwiseAnd"])
    return g.node(op, *g.sample([x, other], 2))


@step(1.5)
def scale(g, x):
    op, value = g.choice([("Mul", 1), ("Mul", 0.5), ("Sub", 0), ("Div", 3), ("Add", 2), ("Pow", 2)])
    return g.node(op, x, number(g, x, value))


@step(0.5)
def clip(g, x):
    return g.node("Clip", x, g.choice([None, number(g, x, 0)]), number(g, x, 1))


@step(2)
def cast(g, x):
    dtype = g.choice([*_DTYPES, *_FLOATS, *_FLOATS[:1] * 6])
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@step(2)
def select(g, x):
    if g.chance(0.5):
        mask = g.operand(broadcastable(g, x.shape), np.dtype(bool))
    else:
        other = g.operand(broadcastable(g, x.shape), x.dtype)
        g.values.append(mask := g.node(g.choice(["Greater", "Equal", "LessOrEqual"]), x, other))
    return g.node("Where", mask, *g.sample([x, g.operand(broadcastable(g, x.shape), x.dtype)], 2))


# Views and other moves


@step(5)
def reshape(g, x):
    shape, axis = list(x.shape), g.axis(x)
    if g.chance(0.5) and axis:
        shape[axis - 1 : axis + 1] = [size_of(values_of(shape[axis - 1]) * values_of(shape[axis]))]
    elif g.chance(0.85):
        sizes = values_of(shape[axis])
        factors = [2, 3, 4, 8, *(n for value in g.values for n in value.shape)]
        factors = [f for f in map(values_of, factors) if f.all() and not (sizes % f).any()]
        factor = g.choice(factors or [values_of(1)])
        shape[axis : axis + 1] = g.sample([size_of(factor), size_of(sizes // factor)], 2)
    else:
        g.shuffle(shape)
    if g.chance(0.4):
        shape[g.randrange(len(shape))] = -1
    if -1 in shape or g.chance(0.5):
        kept = [
            0 if x.shape[d : d + 1] == (n,) and g.chance(0.6) else n for d, n in enumerate(shape)
        ]
        return g.node("Reshape", x, g.sizes(kept))
    return g.node("Reshape", x, g.sizes(shape), allowzero=1)


@step(1.5)
def change_rank(g, x):
    if 1 in x.shape and g.chance(0.6):
        return g.node("Squeeze", x, [x.shape.index(1)])
    axis = g.randint(0, x.rank)
    return g.node("Unsqueeze", x, [axis]) if g.chance(0.6) else g.node("Flatten", x, axis=axis)


@step(4)
def transpose(g, x):
    need(x.rank > 1)
    return g.node("Transpose", x, perm=g.sample(range(x.rank), x.rank))


@step(4)
def cut(g, x):
    """Its bounds may lie outside the axis in some feeds, and may be other sizes."""
    axis, stride = g.axis(x), g.choice([1, 1, 1, 1, 2, 3, -1, -2])
    start = g.choice([0, 0, 1, 2, -1, -3, g.any_size()])
    end = g.choice([_INT_MAX, _INT_MAX, -1, -2, 3, 5, g.any_size(), g.any_size()])
    if stride < 0:
        start, end = g.choice([-1, -1, 4, _INT_MAX]), g.choice([-_INT_MAX, -_INT_MAX, 0, -4])
    result = g.node("Slice", x, g.size(start), g.size(end), [axis], [stride])
    need(result.shape[axis] or g.chance(0.1))
    return result


@step(1)
def split(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        need(not (values_of(x.shape[axis]) % 2).any())
        return g.node("Split", x, axis=axis, num_outputs=2, outputs=2)
    first = g.choice([1, 2, g.any_size()])
    rest = values_of(x.shape[axis]) - values_of(first)
    need(rest.min() >= 0)
    return g.node("Split", x, g.sizes([first, size_of(rest)]), axis=axis, outputs=2)


@step(1.5)
def expand(g, x):
    if g.chance(0.3):
        return g.node("Tile", x, g.sizes([g.choice([1, 1, 2, g.any_size()]) for _ in x.shape]))
    shape = [g.any_size() if n == 1 else g.choice([1, n]) for n in (1, *x.shape)[x.rank > 2 :]]
    return g.node("Expand", x, g.sizes(shape))


@step(5)
def concat(g, x):
    axis = g.axis(x)
    sizes = g.choices([x.shape[axis], g.any_size()], k=g.randint(1, 2))
    parts = [x, *(g.operand(x.resized(axis, size), x.dtype) for size in sizes)]
    parts = [g.node("Neg", part) if g.chance(0.3) else part for part in parts]
    return g.node("Concat", *g.sample(parts, len(parts)), axis=axis)


@step(1.5)
def pad(g, x):
    amounts = g.choices([0, 0, 0, 0, 1, 2, g.any_size()], k=2 * x.rank)
    if g.chance(0.7):
        return g.node("Pad", x, g.sizes(amounts), number(g, x, g.choice([0, 1.5])))
    mode = g.choice(["edge", "reflect", "wrap"])
    need(
        all((values_of(a) < values_of(n)).all() for a, n in zip(amounts, x.shape * 2, strict=True))
    )
    return g.node("Pad", x, g.sizes(amounts), mode=mode)


@step(0.5)
def triangle(g, x):
    need(x.rank > 1)
    return g.node("Trilu", x, g.randint(-1, 2), upper=g.randrange(2))


@step(2)
def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        shape = x.resized(axis, g.any_size())
        return g.node("GatherElements", x, indices(g, shape, x.shape[axis]), axis=axis)
    shape = [g.any_size() for _ in range(g.choice([0, 1, 1, 2]))]
    return g.node("Gather", x, indices(g, shape, x.shape[axis]), axis=axis)


@step(1)
def scatter(g, x):
    axis, reduction = g.axis(x), g.choice(["none", "none", "add", "max"])
    if g.chance(0.5):
        shape = x.resized(axis, g.any_size())
        at, updates = indices(g, shape, x.shape[axis]), g.operand(shape, x.dtype)
        return g.node("ScatterElements", x, at, updates, axis=axis, reduction=reduction)
    count = g.any_size()
    at = g.node("Cast", indices(g, [count, 1], x.shape[0]), to=7)
    return g.node("ScatterND", x, at, g.operand(x.resized(0, count), x.dtype), reduction=reduction)


# Sizes as data


@step(1.5)
def positions(g, x):
    axis, to = g.axis(x), helper.np_dtype_to_tensor_dtype(x.dtype)
    count, first = g.node("Squeeze", g.size(x.shape[axis])), g.node("Squeeze", g.size(g.any_size()))
    if g.chance(0.25):
        return g.node("Add", x, g.node("Cast", count, to=to))
    bounds = (0, count) if g.chance(0.6) else (first, g.node("Add", first, count))
    steps = g.node("Cast", g.node("Range", *bounds, 1), to=to)
    return g.node("Add", x, g.node("Reshape", steps, g.sizes([-1] + [1] * (x.rank - axis - 1))))


@step(0.7)
def filled(g, x):
    axis, value = (
        g.axis(x),
        helper.make_tensor("", helper.np_dtype_to_tensor_dtype(x.dtype), [1], [1]),
    )
    ones = g.node("ConstantOfShape", g.sizes(x.resized(axis, g.any_size())), value=value)
    return g.node("Concat", *g.sample([x, ones], 2), axis=axis)


# Reductions


@step(4)
def reduce(g, x):
    axes = sorted({g.axis(x) for _ in range(g.randint(1, 2))})
    op = g.choice(["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    need(x.dtype in _FLOATS or op not in ("ReduceMean", "ReduceL2"))
    if g.chance(0.4):
        return g.node(op, x, axes, keepdims=g.randrange(2))
    total = g.node(op, x, axes)
    g.values += [total] * g.chance(0.3)
    return g.node("Sub", x, total)


@step(2.5)
def normalize(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        return g.node(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)
    if g.chance(0.2) and x.rank > 2:
        factors = [g.weight(x.shape[1:2], x.dtype) for _ in range(2)]
        return g.node("InstanceNormalization", x, *factors, epsilon=0.125)
    factors = [g.weight(x.shape[axis:], x.dtype) for _ in range(g.randint(1, 2))]
    return g.node("LayerNormalization", x, *factors, axis=axis, epsilon=0.125)


@step(1.5)
def order(g, x):
    axis, op = g.axis(x), g.choice(["CumSum", "ArgMax", "ArgMin", "TopK"])
    if op == "CumSum":
        return g.node(op, x, axis, exclusive=g.randrange(2), reverse=g.randrange(2))
    if op != "TopK":
        return g.node(op, x, axis=axis, keepdims=g.randrange(2), select_last_index=g.randrange(2))
    count = g.choice([1, 2, x.shape[axis], g.any_size()])
    need((values_of(count) <= values_of(x.shape[axis])).all())
    return g.node(op, x, g.size(count), axis=axis, largest=g.randrange(2), outputs=2)


# Products


@step(5)
def matmul(g, x):
    need(x.rank > 1)
    depth, columns = x.shape[-1], g.choice([x.shape[-1], g.any_size(), g.static_size()])
    if g.chance(0.55):
        other = g.weight([depth, columns], x.dtype, max(*values_of(depth), 1))
    else:
        other = g.operand([*broadcastable(g, x.shape[:-2]), depth, columns], x.dtype)
    if x.rank == 2 and g.chance(0.4):
        return g.node("Gemm", other, x, g.operand([x.shape[0]], x.dtype), transA=1, transB=1)
    return g.node("MatMul", x, other)


@step(1.5)
def projections(g, x):
    """Equal products of one value, as a transformer makes its queries, keys and values."""
    need(x.rank > 1 and is_static(depth := x.shape[-1]))
    if g.chance(0.5):
        x = g.node("LayerNormalization", x, g.weight([depth], x.dtype), epsilon=0.125)
    first, *others = (
        g.node("MatMul", x, g.weight([depth, depth], x.dtype, depth)) for _ in range(3)
    )
    if g.chance(0.5):
        return g.node("Add", g.node("Mul", first, others[0]), x)
    key = g.node("Transpose", others[0], perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.node("Mul", g.node("MatMul", first, key), number(g, x, 0.125))
    return g.node("MatMul", g.node("Softmax", scores), others[1])


@step(0.7)
def quantized(g, x):
    need(x.rank > 1 and x.dtype.name == "float32")
    zero = g.choice([np.uint8(128), np.int8(0), np.int8(-3)])
    steps = g.node("QuantizeLinear", x, np.float32(0.125), zero)
    weights = g.weight([x.shape[-1], g.static_size()], np.dtype("int8"))
    totals = g.node("Cast", g.node("MatMulInteger", steps, weights, zero), to=1)
    return [
        g.node("Mul", totals, np.float32(1 / 64)),
        g.node("DequantizeLinear", steps, np.float32(0.5)),
    ]


@step(14)  # few values suit it
def window(g, x):
    need(x.rank in (3, 4) and x.dtype in _FLOATS and all(values_of(n).all() for n in x.shape[1:]))
    rank, taps, channels = x.rank - 2, g.choice([1, 2, 3, 3, 3, 5]), x.shape[1]
    shape = {"kernel_shape": [taps] * rank, "strides": [g.choice([1, 1, 2])] * rank}
    shape["pads"] = pads = g.choice([[taps // 2] * 2 * rank, g.choices(range(taps), k=2 * rank)])
    sides = zip(x.shape[2:], pads, pads[rank:], strict=False)
    need(all(values_of(size).min() + low + high >= taps for size, low, high in sides))
    if g.chance(0.3) or not is_static(channels):
        return g.node(g.choice(["MaxPool", "AveragePool"]), x, ceil_mode=g.randrange(2), **shape)
    if g.chance(0.15):
        filters = g.weight([channels, g.randint(1, 4), *[taps] * rank], x.dtype, channels * taps)
        return g.node("ConvTranspose", x, filters, **shape)
    groups = g.choice([1, 1, *(n for n in range(1, channels + 1) if channels % n == 0)])
    outputs, each = groups * g.choice([1, 1, 2, 3, 16]), (channels // groups, *[taps] * rank)
    filters, bias = g.weight([outputs, *each], x.dtype, np.prod(each)), g.weight([outputs], x.dtype)
    return g.node("Conv", x, filters, bias, group=groups, **shape)


@step(3)
def resize(g, x):
    need(x.rank == 4 and x.dtype in _FLOATS and all(values_of(n).all() for n in x.shape[1:]))
    scales = np.float32([1, 1, *g.choices([1, 2, 2, 3], k=2)])
    if g.chance(0.5):
        return g.node("Resize", x, None, scales, mode="linear")
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.node("Resize", x, None, scales * np.float32([1, 1, 1, g.choice([1, 1.25])]), **how)


@step(2.5)
def attention(g, x):
    need(x.rank > 1 and x.dtype in _FLOATS)
    (*batch, rows, depth), keys = x.shape, g.choice([x.shape[-2], g.any_size()])
    batch = broadcastable(g, batch) if g.chance(0.2) else batch
    key, value = (g.operand([*batch, *last], x.dtype) for last in ([depth, keys], [keys, depth]))
    scores = g.node("Mul", g.node("MatMul", x, key), number(g, x, 0.25))
    if g.chance(0.3):
        scores = g.node("Add", scores, g.operand(broadcastable(g, scores.shape), x.dtype))
    elif g.chance(0.4):
        ones = g.node("Expand", True, g.sizes([rows, keys]))
        scores = g.node("Where", g.node("Trilu", ones, upper=0), scores, number(g, x, -20))
    return g.node("MatMul", g.node("Softmax", scores), value)


@step(1.5)
def decoding(g, x):
    """Heads that share a cache, which grows in place where `present` ends up an output."""
    need(x.rank == 3 and x.dtype.name == "float32")
    (batch, _, depth), shared, held = x.shape, g.randint(1, 2), g.any_size()
    heads, size = shared * g.choice([1, 2, 5]), g.choice([6, 16, 32])
    query, key, value = (
        g.node("MatMul", x, g.weight([depth, count * size], x.dtype, values_of(depth)[0] + 1))
        for count in (heads, shared, shared)
    )
    past = [g.input([batch, shared, held, size], x.dtype) for _ in range(2)]
    counts = {"q_num_heads": heads, "kv_num_heads": shared, "is_causal": g.randint(0, 1)}
    return g.node("Attention", query, key, value, None, *past, outputs=3, **counts)


@step(1.5)
def blocked_weights(g, x):
    need(x.rank > 0 and x.dtype.name == "float32" and is_static(x.shape[-1]))
    depth, columns, block = x.shape[-1], g.static_size(), g.choice([8, 16, 32])
    dtype, blocks = (
        np.dtype(g.choice([ml_dtypes.int4, ml_dtypes.uint4, np.int8])),
        -(-depth // block),
    )
    operands = [g.weight([depth, columns], dtype), g.weight([blocks, columns], x.dtype, 64 * depth)]
    operands += [g.weight([blocks, columns], dtype)] * g.randint(0, 1)
    return g.node("MatMul", x, g.node("DequantizeLinear", *operands, axis=0, block_size=block))


# Control flow, and sizes that depend on data


def fed(g, shape, numbers):
    """An int64 input with one of the numbers for each feed."""
    return g.input(shape, "int64", lambda feed, own: np.full(own, values_of(numbers)[feed]))


@step(2)
def compress(g, x):
    axis = g.axis(x)
    mask = g.operand([x.shape[axis]], np.dtype(bool))
    if g.chance(0.5):
        return g.node("Compress", x, mask, axis=axis)
    return g.node("Gather", x, g.node("Squeeze", g.node("NonZero", mask), [0]), axis=axis)


@step(1.5)
def computed_size(g, x):
    axis, size = g.axis(x), g.node("Abs", fed(g, [1], g.any_size()))
    if g.chance(0.6):
        return g.node("Slice", x, *g.choice([([0], size), (size, [_INT_MAX])]), [axis])
    return g.node("Pad", x, g.node("Concat", *g.sample([size, [1]], 2), axis=0), None, [axis])


def nested_step(g, x):
    late = [binary, transpose, reduce, concat, compress, loop] * g.has_late_dims
    result = g.choice([binary, normalize, scale, unary, matmul, branch, *late])(g, x)
    g.values.append(result := result[0] if isinstance(result, list) else result)
    return result


@step(3)
def loop(g, x):
    def body(counter, going, *carried):
        g.values += carried
        value = carried[0]
        if g.chance(0.4):
            row = g.node("Gather", g.operand([4, *x.shape[1:]], x.dtype), counter)
            value = g.node("Add", value, row)
        for _ in range(g.randint(1, 2)):
            value = nested_step(g, value)
        if g.chance(0.3):
            going = g.node("Less", counter, fed(g, [], (1, 3, 0, 2)))
        others = [g.operand(x.shape, x.dtype) for _ in carried[1:]]
        return [going, value, *others, *g.choices(g.values[-3:], k=rows)]

    firsts = [x, *(g.operand(x.shape, x.dtype) for _ in range(g.randrange(2)))]
    rows, starts = g.randrange(2), g.constant(True)
    trips = fed(g, [], (3, 1, rows, 4)) if g.chance(0.6) else g.constant(g.randint(2, 4))
    graph = g.subgraph(body, g.constant(0), starts, *firsts)
    return g.node("Loop", trips, starts, *firsts, body=graph, outputs=len(firsts) + rows)


@step(2)
def branch(g, x):
    def build():
        shapes.add((result := nested_step(g, x)).shape)
        return [result, g.operand(x.shape, x.dtype)][:count]

    count, first, shapes = g.randint(1, 2), g.randrange(2), set()
    flag = g.input([], bool, lambda feed, _: (feed + first) % 2)
    if g.chance(0.2):
        flag = g.node("Greater", g.node("Squeeze", g.size(g.any_size())), 1)
    branches = {name: g.subgraph(build) for name in ("then_branch", "else_branch")}
    need(len(shapes) == 1 or g.has_late_dims)
    return g.node("If", flag, **branches, outputs=count)
