"""Attention, spelled as the products and softmax that `recognize-attention` fuses."""

import math
from collections.abc import Callable

import numpy as np

from ..._ir.generic import loop
from ..._sizes import Shape, Size, equals, is_unit, maximum, same, typical
from .. import structure
from ..broadcasting import broadcast_shapes
from ..constants import compact
from ..dtypes import BOOL, INT64, compute_dtype, from_onnx, is_float
from ..element import Element, where
from ..operands import Position
from ..primitives import compute, elementwise, stored_as
from ..registry import Call, imports
from ..sizing import any_open, prefer, quotient, require, require_shape
from ..tensor import Span, Tensor, from_sizes, full, replaced
from .normalization import softmax
from .products import matmul


@imports("Attention")
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> list[Tensor | None]:
    is_flat = query.rank == 3
    if is_flat:
        query = split_heads(query, call["q_num_heads"])
        key, value = (split_heads(x, call["kv_num_heads"]) for x in (key, value))
    (batch, heads, rows, _), fresh = query.dims(4), key.dims(4)[2]
    require_shape(value.dims(4)[:3], key.shape[:3], "its keys and values differ in shape")
    require(
        bool(past_key) == bool(past_value), "it needs both past keys and past values, or neither"
    )
    if past_key and past_value:
        key, value = structure.concat([past_key, key], 2), structure.concat([past_value, value], 2)
    shape = (batch, heads, rows, key.shape[2])
    bias = _bias(call, shape, compute_dtype(query.dtype), mask, lengths, shape[3] - fresh)
    result, stages = attend(query, key, value, bias, call["scale"], call["softcap"])
    require(0 <= (mode := call["qk_matmul_output_mode"]) <= 3, f"its output mode is {mode}")
    shown = stored_as(stages[mode], query.dtype).reshape(shape) if call.wants(3) else None
    return [join_heads(result) if is_flat else result, key, value, shown]


@imports("ai.onnx.preview.FlexAttention")
def flex_attention(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    shape = (*query.dims(4)[:3], key.dims(4)[2])
    require_shape(value.dims(4)[:3], key.shape[:3], "its keys and values differ in shape")
    code = call["softmax_precision"]
    dtype = compute_dtype(query.dtype) if code is None else from_onnx(code)
    require(is_float(dtype), f"its softmax_precision is {dtype}")

    def modified(name: str, x: Tensor) -> Tensor:
        if not call[name]:
            return x
        results = call.run(call[name], [stored_as(x, dtype).reshape(shape)])
        require([y.dtype for y in results] == [dtype], f"its {name} must give one {dtype}")
        return results[0].conformed(shape).reshape(x.shape)

    def weigh(scores: Tensor) -> Tensor:
        return modified("prob_mod", weights_of(modified("score_mod", scores)))

    return attend(query, key, value, None, call["scale"], weigh=weigh)[0]


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """From `[batch, rows, heads * size]` to `[batch, heads, rows, size]`."""
    batch, length, width = x.dims(3)
    require(heads and heads > 0, "inputs of rank 3 need the number of heads")
    assert heads
    size = quotient(width, heads, f"{width} is not {heads} heads")
    return x.reshape((batch, length, heads, size)).transpose(0, 2, 1, 3)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, rows, size = x.dims(4)
    return x.transpose(0, 2, 1, 3).reshape((batch, rows, heads * size))


def weights_of(scores: Tensor, sinks: Tensor | None = None) -> Tensor:
    """A head's sink is one more score, which weighs no value."""
    axis = scores.rank - 1
    if not sinks:
        return softmax(scores, [axis])
    column = stored_as(sinks, scores.dtype).reshape((*scores.shape[1:-2], 1, 1))
    whole = structure.concat([scores, column.broadcast((*scores.shape[:-1], 1))], axis)
    return softmax(whole, [axis]).slice({axis: Span(0, scores.shape[axis])})


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
    cap: float = 0,
    weigh: Callable[[Tensor], Tensor] = weights_of,
) -> tuple[Tensor, list[Tensor]]:
    """Of operands with split heads. `weigh` takes the scores, perhaps with the heads in groups.

    Also gives the scores after scaling, after capping, after masking and after the softmax.
    """
    (batch, heads, rows, depth), shared = query.dims(4), key.dims(4)[1]
    if typical(heads) == typical(shared):
        prefer(equals(heads, shared))
    members = quotient(heads, shared, f"{heads} heads can't share {shared} heads of keys")
    require(heads, "it has no heads")
    depth = maximum(depth, 1)
    scale = 1 / math.sqrt(depth) if scale is None and isinstance(depth, int) else scale

    def grouped(x: Tensor) -> Tensor:
        """Heads that share their keys get an axis of their own, on which the keys broadcast."""
        if same(members, 1):
            return x
        parts = (shared, members) if same(x.shape[1], heads) else (x.shape[1], 1)
        return x.reshape(replaced(x.shape, 1, *parts))

    def rescaled(score: Element) -> Element:
        return score * (1 / score.like(depth).apply("sqrt") if scale is None else scale)

    scaled = elementwise(rescaled, matmul(grouped(query), grouped(key).move_axis(-1, -2)))
    capped = elementwise(lambda s: (s / cap).apply("tanh") * cap, scaled) if cap > 0 else scaled
    masked = capped
    if bias:
        masked = compute(capped.shape, capped.dtype, Element.__add__, capped, grouped(bias))
    weights = weigh(masked)
    if bias and (bias.array is None or np.isneginf(compact(bias.array)).all(-1).any()):
        # A row that is masked entirely attends to nothing.
        weights = elementwise(lambda weight: where(weight.ne(weight), 0, weight), weights)
    if any_open(depth):  # no kernel takes it whole, so the weights would be stored, and rounded
        value = stored_as(value, weights.dtype)
    result = stored_as(matmul(stored_as(weights, value.dtype), grouped(value)), query.dtype)
    return result.reshape((batch, heads, rows, value.shape[3])), [scaled, capped, masked, weights]


def _bias(
    call: Call,
    shape: Shape,
    dtype: np.dtype,
    mask: Tensor | None,
    lengths: Tensor | None,
    past: Size,
) -> Tensor | None:
    """What is added to the scores, at rank 4: the mask, and minus infinity for hidden keys."""
    left = call.get("left_window_size", -1)
    right = 0 if call["is_causal"] else call.get("right_window_size", -1)
    bias = mask and _additive(mask, shape, dtype)
    if not lengths and max(left, right) < 0:
        return bias

    def hide(bias: Element, length: Element, row: Element, column: Element) -> Element:
        ahead = column - row - (length - shape[2] if lengths else past)
        visible = column < length
        if right >= 0:
            visible = visible & (ahead <= right)
        if left >= 0:
            visible = visible & (ahead >= -left)
        return where(visible, bias, -math.inf)

    bias = bias or full((), 0, dtype)
    valid = (lengths or from_sizes(shape[3:], INT64)).reshape((shape[0] if lengths else 1, 1, 1, 1))
    extents = broadcast_shapes(bias.shape, valid.shape, shape[2:])
    return compute(extents, dtype, hide, bias, valid, Position(loop(2)), Position(loop(3)))


def _additive(mask: Tensor, shape: Shape, dtype: np.dtype) -> Tensor:
    mask = mask.reshape((1,) * (4 - mask.rank) + mask.shape)
    if mask.dtype == BOOL:
        mask = elementwise(lambda m: where(m, 0, m.to(dtype).like(-math.inf)), mask, dtype=dtype)
    if typical(length := mask.dims(4)[3]) == typical(shape[3]):
        prefer(equals(length, shape[3]))
    require(is_unit(length) or length <= shape[3], f"its mask doesn't fit {list(shape)}")
    missing = maximum(shape[3] - length, 0)
    return structure.pad(stored_as(mask, dtype), [0] * 4, [0, 0, 0, missing], -math.inf).fitted(
        shape
    )
