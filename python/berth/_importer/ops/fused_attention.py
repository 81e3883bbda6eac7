"""The forms of attention that ONNX Runtime's optimiser writes for encoders and older decoders."""

import math

import numpy as np

from ..._ir.generic import loop
from ..._sizes import Shape, equals, same
from .. import structure
from ..dtypes import INT32, compute_dtype
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Position, positions
from ..primitives import compute, elementwise, stored_as
from ..registry import Call
from ..sizing import decide, quotient, require, require_all, require_shape
from ..tensor import Span, Tensor
from ..vendor import imports_vendor_op
from .attention import attend, join_heads, split_heads
from .products import matmul
from .quantized_operators import integer_product
from .shapes import split_into

_COMMON = {"num_heads": int, "unidirectional": 0, "scale": 0.0, "mask_filter_value": -10000.0}
_GPU_ONLY = dict.fromkeys(("do_rotary", "past_present_share_buffer"), 0)


@imports_vendor_op(
    "com.microsoft.Attention",
    "x:T weights:T bias:T? mask:int32? past:T? attention_bias:T? past_length:int32?",
    2,
    **_COMMON,
    **_GPU_ONLY,
    qkv_hidden_sizes=list[int] | None,
    rotary_embedding_dim=0,
)
def attention(
    call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None, *rest: Tensor | None
) -> list[Tensor | None]:
    weights.dims(2)
    return _self_attention(call, _biased(matmul(x, weights), bias, x.dtype), *rest[:3])


@imports_vendor_op(
    "com.microsoft.QAttention",
    "x:Q weights:Q1 bias:T x_scale:T weight_scale:T mask:int32? x_zero:Q? weight_zero:Q1? past:T?",
    2,
    **_COMMON,
    **_GPU_ONLY,
)
def quantized_attention(call: Call, *operands: Tensor) -> list[Tensor | None]:
    x, weights, bias, x_scale, weight_scale = operands[:5]
    mask, x_zero, weight_zero, past = (*operands[5:], None, None, None, None)[:4]
    packed = integer_product(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(call, packed, mask, past)


def _self_attention(
    call: Call,
    packed: Tensor,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor | None]:
    """`packed` has the queries, keys and values side by side, and `past` the last two on axis 0."""
    for name in (name for name in _GPU_ONLY if call[name]):
        raise Unsupported(f"the attribute {name}")
    width = packed.dims(3)[2]
    widths = call["qkv_hidden_sizes"] or [quotient(width, 3, f"{width} has no thirds")] * 3
    require(len(widths) == 3, "it needs three qkv_hidden_sizes")
    query, key, value = (split_heads(x, call["num_heads"]) for x in split_into(packed, 2, widths))
    if past:
        past = past.conformed((2, *past.dims(5)[1:]), "its past is not keys and values")
        key, value = (
            structure.concat([past.select(0, n), x], 2) for n, x in enumerate((key, value))
        )
    result, _ = _attend(call, query, key, value, mask, bias)
    return [result, structure.stack([key, value], 0) if call.wants(1) else None]


@imports_vendor_op(
    "com.microsoft.MultiHeadAttention",
    "query:T key:T? value:T? bias:T? mask:int32? attention_bias:T? past_key:T? past_value:T? "
    "past_length:int32? cache_indirection:int32?",
    4,
    **_COMMON,
)
def multi_head_attention(call: Call, query: Tensor, *rest: Tensor | None) -> list[Tensor | None]:
    key, value, bias, mask, scores_bias, *past, length, beams = (*rest, *[None] * 9)[:9]
    if beams:
        raise Unsupported("the cache_indirection of a beam search")
    if query.rank == 5:
        query, key, value = _unpacked(query, 3)
    elif key and key.rank == 5:
        key, value = _unpacked(key, 2)
    require(key and value and all(past) == any(past), "it needs both keys and values")
    assert key and value
    parts, heads = [query, key, value], call["num_heads"]
    if bias:
        widths = [query.dims(3)[2]] * 2
        biases = split_into(bias, 0, [*widths, bias.dims(1)[0] - sum(widths)])
        # Keys and values with split heads come from a cache, and have their bias already.
        parts = [
            x if x.rank == 4 else _biased(x, b, x.dtype) for x, b in zip(parts, biases, strict=True)
        ]
    query, *pair = (x if x.rank == 4 else split_heads(x, heads) for x in parts)
    (key, keys), (value, values) = (
        _extended(old, x, length) for old, x in zip(past, pair, strict=True)
    )
    result, scores = _attend(call, query, key, value, mask, scores_bias)
    return [result, keys, values, stored_as(scores, query.dtype) if call.wants(3) else None]


def _extended(past: Tensor | None, new: Tensor, length: Tensor | None) -> tuple[Tensor, Tensor]:
    """All rows so far, and the present. With a `length`, the past is a buffer with more room."""
    if not past or not length:
        rows = structure.concat([past, new], 2) if past else new
        return rows, rows
    (held,), room = length.scalar().sizes(), past.dims(4)[2]
    end = held + new.shape[2]
    require_all((held >= 0, end <= room), "its past has no room at its past_sequence_length")
    rows = structure.concat([past.slice({2: Span(0, held)}), new], 2)
    return rows, structure.concat([rows, past.slice({2: Span(end, room - end)})], 2)


def _unpacked(x: Tensor, count: int) -> list[Tensor]:
    batch, length, heads, _, size = x.shape
    x = x.conformed((batch, length, heads, count, size))
    return [x.select(3, part).reshape((batch, length, heads * size)) for part in range(count)]


def _biased(x: Tensor, bias: Tensor | None, dtype: np.dtype) -> Tensor:
    return compute(x.shape, dtype, Element.__add__, x, bias) if bias else stored_as(x, dtype)


def _attend(
    call: Call, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The result, and the scores before the softmax."""
    shape, dtype = (*query.dims(4)[:3], key.dims(4)[2]), compute_dtype(query.dtype)
    require_shape(value.dims(4)[:3], key.shape[:3], "its keys and values differ in shape")
    terms = [_padding(call, mask, shape, dtype)] if mask else []
    if bias:
        bias.dims(4)
        terms.append(stored_as(bias, dtype).fitted(shape))
    if call["unidirectional"]:

        def causal(row: Element, column: Element) -> Element:
            return where(column - row > shape[3] - shape[2], row.to(dtype).like(-math.inf), 0)

        terms.append(compute((1, 1, *shape[2:]), dtype, causal, *positions(4)[2:]))
    total = elementwise(lambda first, *rest: sum(rest, first), *terms) if terms else None
    result, stages = attend(query, key, value, total, call["scale"] or None)
    return join_heads(result), stages[2]


def _padding(call: Call, mask: Tensor, shape: Shape, dtype: np.dtype) -> Tensor:
    """From each sequence's end, its end and start, or a flag for each key."""
    batch, _, _, keys = shape

    def term(is_visible: Element) -> Element:
        return where(is_visible, 0, is_visible.to(dtype).like(call["mask_filter_value"]))

    if mask.rank > 1:
        if mask.rank > 3:
            raise Unsupported("a mask of rank 4")
        flags = mask.unsqueeze(1) if mask.rank == 3 else mask.unsqueeze(1).unsqueeze(1)
        return elementwise(lambda flag: term(flag > 0), flags.fitted(shape), dtype=dtype)
    has_starts = not same(mask.size, batch) and not decide(equals(mask.size, batch))
    bounds = mask.reshape((1 + has_starts, batch, 1, 1, 1))

    def within(key: Element, end: Element, *start: Element) -> Element:
        key = key.to(INT32)
        return term((key < end) & (key >= start[0]) if start else key < end)

    edges = (bounds.select(0, number) for number in range(1 + has_starts))
    return compute((batch, 1, 1, keys), dtype, within, Position(loop(3)), *edges)
