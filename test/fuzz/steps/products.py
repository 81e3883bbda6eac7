"""Products, windows and attention."""

import ml_dtypes
import numpy as np

from ..builder import is_static, values_of
from .common import (
    FLOATS,
    broadcastable,
    need,
    number,
    step,
)


@step(5)
def matmul(g, x):
    need(x.rank > 1)
    depth, columns = x.shape[-1], g.choice([x.shape[-1], g.any_size(), g.static_size()])
    if g.chance(0.55):
        other = g.weight([depth, columns], x.dtype, max(*values_of(depth), 1))
    else:
        other = g.operand([*broadcastable(g, x.shape[:-2]), depth, columns], x.dtype)
    # The reference's Gemm goes through floats, which can't hold a uint64 that has wrapped around.
    if x.rank == 2 and g.chance(0.4) and x.dtype != np.uint64:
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
    need(x.rank in (3, 4) and x.dtype in FLOATS and all(values_of(n).all() for n in x.shape[1:]))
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
    need(x.rank == 4 and x.dtype in FLOATS and all(values_of(n).all() for n in x.shape[1:]))
    scales = np.float32([1, 1, *g.choices([1, 2, 2, 3], k=2)])
    if g.chance(0.5):
        return g.node("Resize", x, None, scales, mode="linear")
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.node("Resize", x, None, scales * np.float32([1, 1, 1, g.choice([1, 1.25])]), **how)


@step(2.5)
def attention(g, x):
    need(x.rank > 1 and x.dtype in FLOATS)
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
