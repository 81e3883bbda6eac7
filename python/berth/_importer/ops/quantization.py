"""Quantisation, and the products of quantised tensors."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._sizes import ceil_div, equals, most, same
from .. import structure
from ..dtypes import (
    FLOAT32,
    INT32,
    UINT8,
    finite_bounds,
    from_onnx,
    is_float,
)
from ..element import Element, where
from ..integer_products import Codes, Decoded, IntegerFactors, centered
from ..primitives import MAXIMUM, MINIMUM, ElementFunction, compute, elementwise, reduce, unchanged
from ..quantized_weights import Dequantized
from ..registry import Call, imports
from ..sizing import any_open, require
from ..tensor import Span, Tensor, full, replaced
from .casts import saturated
from .convolution import convolve, convolve_integers
from .normalization import per_channel
from .products import matmul, multiply_integers

_EXACT_IN_F32 = 2**24
_MAX_PARTIAL_PRODUCTS = 64
_ROUNDER = 1.5 * 2**23  # adding it rounds an f32 to even, and leaves that integer in the low bits


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    """One value for all of `x`, or one for each position on an axis, shaped to broadcast."""
    if same(values.size, 1) or values.rank != 1 or not -x.rank <= axis < x.rank:
        return values.scalar()
    axis = x.axis(axis)
    message = f"{list(values.shape)} is not one value for each on axis {axis} of {list(x.shape)}"
    if not any_open(values.size):  # an open size may still be 1
        require(equals(values.size, x.shape[axis]), message)
    return values.reshape((values.size, *[1] * (x.rank - axis - 1)))


def _map(
    call: Call,
    dtype: np.dtype,
    payload: ElementFunction,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    """Applies `payload` to each element with its scale and zero point."""
    axis, block, zero = call.get("axis", 1), call.get("block_size", 0), zero or full((), 0, UINT8)
    if x.is_empty:
        return full(x.shape, 0, dtype)
    if block <= 0:
        return compute(x.shape, dtype, payload, x, _along(scale, x, axis), _along(zero, x, axis))
    axis, none = x.axis(axis), [0] * x.rank
    size = x.shape[axis]
    block, blocks = min(block, most(size) or block), ceil_div(size, block)
    whole = structure.pad(x, none, replaced(none, axis, blocks * block - size))
    split, each = (
        whole.reshape(replaced(x.shape, axis, blocks, block)),
        replaced(x.shape, axis, blocks),
    )
    parameters = (v.broadcast(each).unsqueeze(axis + 1) for v in (scale, zero))
    result = compute(split.shape, dtype, payload, split, *parameters)
    return result.reshape(whole.shape).slice({axis: Span(0, size)})


def _saturated_integer(scaled: Element, zero: Element, low: float, high: float) -> Element:
    """Four instructions, since it ends every layer of a quantised model. NaN gives `low`."""
    lowest, highest = (zero.to(FLOAT32) * -1 + bound for bound in (low, high))
    scaled = where(scaled > lowest, scaled, lowest)
    bits = (where(scaled < highest, scaled, highest) + _ROUNDER).bitcast(INT32)
    return bits + (zero.to(INT32) - int(np.float32(_ROUNDER).view(INT32)))


def _quantized(scaled: Element, zero: Element, dtype: np.dtype) -> Element:
    if not is_float(dtype) and dtype.itemsize <= 2 and scaled.dtype == FLOAT32:
        return _saturated_integer(scaled, zero, *finite_bounds(dtype))
    rounded = scaled if is_float(dtype) else scaled.apply("roundeven")
    return (rounded + zero.to(scaled.dtype)).clamp(*finite_bounds(dtype))


@imports("QuantizeLinear")
def quantize_linear(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = (
        zero.dtype if zero else from_onnx(call["output_dtype"]) if call["output_dtype"] else UINT8
    )
    precision = from_onnx(call["precision"]) if call["precision"] else scale.dtype
    precision = precision if precision.itemsize == 2 and is_float(precision) else FLOAT32

    def element(x: Element, scale: Element, zero: Element) -> Element:
        quotient = (x.to(FLOAT32) / scale.to(FLOAT32)).to(precision).to(FLOAT32)
        if is_float(dtype):
            return saturated(call, quotient + zero.to(FLOAT32), dtype)
        return _quantized(quotient, zero, dtype)

    return _map(call, dtype, element, x, scale, zero)


@imports("DequantizeLinear")
def dequantize_linear(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = from_onnx(call["output_dtype"]) if call["output_dtype"] else scale.dtype

    def element(x: Element, scale: Element, zero: Element) -> Element:
        return (x.to(FLOAT32) - zero.to(FLOAT32)) * scale.to(FLOAT32)

    plain = _map(call, dtype, element, x, scale, zero)
    axis, block = call.get("axis", 1), call.get("block_size", 0)
    if block <= 0 and not x.is_empty:
        offset = _along(zero or full((), 0, x.dtype), x, axis)
        plain = Decoded.from_codes(plain, Codes(x, _along(scale, x, axis), offset))
    return Dequantized.of(plain, x, scale, zero, axis, block)


@imports("DynamicQuantizeLinear")
def dynamic_quantize_linear(call: Call, x: Tensor) -> list[Tensor]:
    low, high = (reduce(m, range(x.rank), unchanged, x, keepdims=False) for m in (MINIMUM, MAXIMUM))

    def step(low: Element, high: Element) -> Element:
        width = high.maximum(0) - low.minimum(0)
        return where(width.eq(0), 1, width / 255)

    def zero_point(low: Element, scale: Element) -> Element:
        return _quantized(-low.minimum(0) / scale, low.like(0), UINT8)

    scale = elementwise(step, low, high)
    zero = elementwise(zero_point, low, scale, dtype=UINT8)
    y = elementwise(lambda x, s, zero: _quantized(x / s, zero, UINT8), x, scale, zero, dtype=UINT8)
    return [y, scale, zero]


def _per_row(values: Tensor, a: Tensor) -> Tensor:
    return _along(values, a, -2) if values.rank <= 1 else values


@imports("MatMulInteger")
def matmul_integer(
    call: Call, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero, b_axis = a_zero and _per_row(a_zero, a), b.axis(-min(b.rank, 2))
    integers = IntegerFactors.of(a, a_zero, b, b_zero)
    cuts = _exact_cuts(integers.rhs, [b_axis])
    if not cuts or not same(a.shape[a.axis(-1)], b.shape[b_axis]):
        return matmul(centered(a, a_zero, INT32), centered(b, b_zero, INT32))
    return _integer_sum(multiply_integers(integers.sliced(a.rank - 1, b_axis, cut)) for cut in cuts)


def _integer_sum(parts: Iterable[Tensor]) -> Tensor:
    total = full((), 0, INT32)
    for part in parts:
        total = elementwise(lambda total, part: total + part.to(INT32), total, part)
    return total


def _exact_cuts(rhs: Tensor, summed: Sequence[int]) -> list[range]:
    """Slices of the first summed axis so short that f32 sums products with bytes exactly.

    There are none if it would take too many.
    """
    if rhs.is_empty or any_open(*(rhs.shape[axis] for axis in summed)):
        return []
    axis, *window = summed
    depth = length = int(rhs.shape[axis])
    if rhs.array is None:
        sizes = np.full([n if dim in summed else 1 for dim, n in enumerate(rhs.shape)], 255)
    else:
        sizes = abs(rhs.array).astype(FLOAT32)
    sizes = sizes.sum(tuple(window), keepdims=True)
    while len(starts := range(0, depth, length)) <= _MAX_PARTIAL_PRODUCTS:
        if np.add.reduceat(sizes, starts, axis).max() * 255 < _EXACT_IN_F32:
            return [range(start, min(start + length, depth)) for start in starts]
        if length == 1:
            break
        length = -(-length // 2)
    return []


def _requantized(total: Tensor, zero: Tensor, *scales: Tensor) -> Tensor:
    """`scales` are those of the two factors and of the result."""

    def element(total: Element, offset: Element, a: Element, b: Element, y: Element) -> Element:
        return _quantized(total * (a * b / y), offset, zero.dtype)

    return compute(total.shape, zero.dtype, element, total, zero, *scales)


@imports("QLinearMatMul")
def qlinear_matmul(call: Call, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    a_zero = _per_row(a_zero, a)
    total = multiply_integers(IntegerFactors.of(a, a_zero, b, b_zero))
    y_scale, y_zero = _per_row(y_scale, total), _per_row(y_zero, total)
    return _requantized(total, y_zero, _per_row(a_scale, a), b_scale, y_scale)


@imports("ConvInteger")
def conv_integer(
    call: Call, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    x_zero, w_zero = x_zero and x_zero.scalar(), w_zero and _along(w_zero, w, 0)
    integers = IntegerFactors.of(x, x_zero, w, w_zero)
    cuts = _exact_cuts(integers.rhs, range(w.axis(1), w.rank))
    if not cuts or (len(cuts) > 1 and not same(x.shape[x.axis(1)], w.shape[1])):
        return convolve(call, centered(x, x_zero, INT32), centered(w, w_zero, INT32))
    parts = [integers.sliced(1, 1, cut) for cut in cuts] if len(cuts) > 1 else [integers]
    return _integer_sum(convolve_integers(call, part) for part in parts)


@imports("QLinearConv")
def qlinear_conv(call: Call, *operands: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = operands[:8]
    total = convolve_integers(call, IntegerFactors.of(x, x_zero.scalar(), w, _along(w_zero, w, 0)))
    for bias in filter(None, operands[8:]):
        total = elementwise(lambda t, bias: t + bias.to(FLOAT32), total, per_channel(bias, total))
    scales = x_scale.scalar(), _along(w_scale, total, 1), y_scale.scalar()
    return _requantized(total, y_zero.scalar(), *scales)
