"""From the types in which tensors are stored to those in which they are computed, and back.

The narrow types (float8, float4, int4, int2) take a byte per element, as in NumPy. No target has
instructions for all of them, so kernels convert them with integer arithmetic.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from .._ir.scalar import Scalar
from .._ir.types import element_type
from .dtypes import BOOL, E8M0, FLOAT32, INT32, NATIVE_TYPES, UINT8, compute_dtype, is_float
from .element import Element, where

_F32_MANTISSA, _F32_BIAS = 23, 127


def load(raw: Scalar | np.ndarray, dtype: np.dtype) -> Element:
    """An element of a tensor of `dtype`, widened to the type in which it is computed."""
    wide = compute_dtype(dtype)
    if not isinstance(raw, Scalar):
        return Element(raw.astype(wide, copy=False), wide)
    if dtype == BOOL:
        return Element(raw.ne(0), BOOL)
    if dtype not in NATIVE_TYPES:
        return _decode(load(raw, UINT8), dtype)
    return Element(Scalar(raw.widened().value, dtype.kind != "u"), wide)


def store(element: Element, dtype: np.dtype) -> Any:
    """Undoes `load`."""
    element = element if element.dtype == dtype else element.to(compute_dtype(dtype))
    if not element.is_symbolic:
        return np.asarray(element.raw).astype(dtype, copy=False)
    if dtype not in NATIVE_TYPES:
        return _encode(element, dtype).raw
    return element.to(UINT8).raw if dtype == BOOL else element.raw.narrowed(element_type(dtype))


@dataclass(frozen=True)
class _Format:
    """The last four fields are bit patterns: what these values become without saturation."""

    mantissa: int
    bias: int
    sign: int  # the mask of the sign bit
    largest: int
    infinity: int
    nan: int
    minus_zero: int


@cache
def _format(dtype: np.dtype) -> _Format:
    info = ml_dtypes.finfo(dtype)
    with np.errstate(invalid="ignore"):
        codes = np.array([info.max, np.inf, np.nan, -0.0], FLOAT32).astype(dtype).view(UINT8)
    return _Format(info.nmant, 1 - info.minexp, 1 << (info.bits - 1), *codes.tolist())


def _decode(byte: Element, dtype: np.dtype) -> Element:
    """The value of an element, in the type in which `dtype` is computed."""
    code = byte.to(INT32)
    if not is_float(dtype):
        info = ml_dtypes.iinfo(dtype)
        return (((code - info.min) & (2**info.bits - 1)) + info.min).to(compute_dtype(dtype))
    if dtype == E8M0:
        # The least power is subnormal in f32.
        bits = (code << _F32_MANTISSA).maximum(1 << _F32_MANTISSA - 1)
        return where(code.eq(255), np.nan, bits.bitcast(FLOAT32))
    form = _format(dtype)
    size, shift = code & (form.sign - 1), _F32_MANTISSA - form.mantissa
    normal = ((size << shift) + ((_F32_BIAS - form.bias) << _F32_MANTISSA)).bitcast(FLOAT32)
    subnormal = size.to(FLOAT32) * 2.0 ** (1 - form.bias - form.mantissa)
    value = where(size < 1 << form.mantissa, subnormal, normal)
    value = where(size > form.largest, np.nan, value)
    if form.infinity not in (form.nan, form.largest):
        value = where(size.eq(form.infinity), np.inf, value)
    if not form.minus_zero:
        value = where(code.eq(form.nan), np.nan, value)
    return where((code & form.sign).ne(0), -value, value)


def _encode(value: Element, dtype: np.dtype) -> Element:
    """The byte for the nearest value, with ties to even. Integers wrap around."""
    if not is_float(dtype):
        return value.to(UINT8) & (2 ** ml_dtypes.iinfo(dtype).bits - 1)
    if dtype == E8M0:  # only Cast makes new values of this type, and it has rounded them
        return (value.bitcast(INT32) >> _F32_MANTISSA).to(UINT8)
    form, size = _format(dtype), abs(value)
    bits, shift = size.bitcast(INT32), _F32_MANTISSA - form.mantissa
    rounded = (bits + ((bits >> shift) & 1) + ((1 << shift - 1) - 1)) >> shift
    normal = rounded - ((_F32_BIAS - form.bias) << form.mantissa)
    subnormal = (size * 2.0 ** (form.bias + form.mantissa - 1)).apply("roundeven").to(INT32)
    code = where(size < 2.0 ** (1 - form.bias), subnormal, normal)
    code = where(code > form.largest, form.infinity, code)
    negated = where(code.eq(0), form.minus_zero, code | form.sign)
    code = where(value.bitcast(INT32) < 0, negated, code)
    return where(value.ne(value), form.nan, code).to(UINT8)
