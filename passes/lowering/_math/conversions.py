"""Conversions to and from 16-bit floats in integer arithmetic. They round to nearest even."""

from mlir import ir

from berth._ir.scalar import Scalar, select
from berth._ir.types import f32, i

from .floats import bits, doubled, magnitude

_REBIAS = (127 - 15) << 23  # from an f16's exponent to an f32's


def from_bfloat16(x: Scalar) -> Scalar:
    return (bits(x).cast(i(32)) << 16).bitcast(f32())


def to_bfloat16(x: Scalar) -> Scalar:
    raw = bits(x)
    rounded = select(x.ne(x), (raw >> 16) | 0x40, _shift_rounding(raw, 16))
    return rounded.cast(i(16)).bitcast(ir.BF16Type.get())


def from_float16(x: Scalar) -> Scalar:
    raw = bits(x).cast(i(32))
    size = raw & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, size.like(2 * _REBIAS), _REBIAS)
    subnormal = bits(size.cast(f32()) * 2.0**-24)
    return (select(size < 0x400, subnormal, normal) | ((raw & 0x8000) << 16)).bitcast(f32())


def to_float16(x: Scalar) -> Scalar:
    size = magnitude(x)
    normal = _shift_rounding(bits(size) - _REBIAS, 13).minimum(0x7C00)
    # The last bit of 0.5 is worth as much as that of a subnormal f16, so the adder rounds.
    subnormal = bits(size + 0.5) & 0xFFFF
    rounded = select(x.ne(x), 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (rounded | ((bits(x) >> 16) & 0x8000)).cast(i(16)).bitcast(ir.F16Type.get())


def to_odd_float32(x: Scalar) -> Scalar:
    """A double as an f32 whose last bit is set if it is inexact, so it can be rounded again."""
    rounded = x.cast(f32())
    raw, back = bits(rounded), doubled(rounded)
    truncated = select(magnitude(back) > magnitude(x), raw - 1, raw)
    return select(back.eq(x), raw, truncated | 1).bitcast(f32())


def _shift_rounding(raw: Scalar, count: int) -> Scalar:
    return (raw + ((raw >> count) & 1) + ((1 << (count - 1)) - 1)) >> count
