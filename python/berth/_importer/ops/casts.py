"""Conversions between element types."""

import numpy as np

from ..dtypes import BOOL, E8M0, FLOAT64, INT64, NATIVE_TYPES, finite_bounds, from_onnx, is_float
from ..element import Element, where
from ..primitives import cast, elementwise
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor, constant, from_ssa

_FRACTION = 2**52 - 1  # the bits of an f64's mantissa
_CARRIES = {"up": _FRACTION, "down": 0, "nearest": 2**51}


def saturated(call: Call, x: Element, dtype: np.dtype) -> Element:
    """`x` as a narrow float's nearest finite value, unless the node asks for overflow."""
    x = x.to(dtype)
    return x.clamp(*finite_bounds(dtype)) if call.get("saturate", 1) else x


def _power_of_two(call: Call, x: Element) -> Element:
    size, (least, most) = abs(x.to(FLOAT64)), finite_bounds(E8M0)
    bits = size.clamp(least, most).bitcast(INT64) + call.choose("round_mode", _CARRIES)
    fits = size.eq(size) if call["saturate"] else (size >= least) & (size <= most)
    return where(fits, (bits & ~_FRACTION).bitcast(FLOAT64), np.nan)


def _wraps_around(dtype: np.dtype) -> bool:
    with np.errstate(invalid="ignore"):
        return int(np.array([17], np.float32).astype(dtype)[0]) == 1


def _cast(call: Call, x: Tensor, dtype: np.dtype) -> Tensor:
    if dtype in NATIVE_TYPES or dtype == x.dtype:
        return cast(x, dtype)
    if dtype == E8M0:
        return elementwise(lambda x: _power_of_two(call, x), x, dtype=dtype)
    if is_float(dtype):
        return elementwise(lambda x: saturated(call, x, dtype), x, dtype=dtype)
    low, high = finite_bounds(dtype)
    # ONNX leaves a float that is out of range undefined, so kernels do what NumPy does with it.
    # That depends on the release of ml_dtypes: it wraps around, or it gives 0.
    if is_float(x.dtype) and not _wraps_around(dtype):
        x = elementwise(lambda x: where((x > low - 1) & (x < high + 1), x, 0), x)
    return cast(x, dtype)


@imports("Cast")
def cast_(call: Call, x: Tensor) -> Tensor:
    return _cast(call, x, from_onnx(call["to"]))


@imports("CastLike")
def cast_like(call: Call, x: Tensor, model: Tensor) -> Tensor:
    return _cast(call, x, model.dtype)


@imports("BitCast")
def bit_cast(call: Call, x: Tensor) -> Tensor:
    dtype = from_onnx(call["to"])
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    if dtype == BOOL:
        return cast(x, dtype)
    if x.array is not None:
        return constant(x.array.view(dtype))
    if dtype == x.dtype or dtype.itemsize == 1:
        return from_ssa(x.materialize(), dtype)
    # Narrowing gives back the bits of a 16-bit float that was widened when it was read.
    return elementwise(lambda element: element.to(x.dtype).bitcast(dtype), x, dtype=dtype)
