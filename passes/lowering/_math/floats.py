"""The parts of a float, and the operations for which every target has an instruction."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from berth._ir.scalar import Scalar, align, fma, select
from berth._ir.types import i


@dataclass(frozen=True)
class Format:
    mantissa: int  # how many bits are stored
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa


def is_double(x: Scalar) -> bool:
    return x.element.width == 64


def format_of(x: Scalar) -> Format:
    return Format(52, 1023) if is_double(x) else Format(23, 127)


def doubled(x: Scalar) -> Scalar:
    return x.cast(ir.F64Type.get())


def bits(x: Scalar) -> Scalar:
    return x.bitcast(i(x.element.width)).unsigned()


def power_of_two(biased_exponent: Scalar, like: Scalar) -> Scalar:
    """Only the low bits of the exponent count: those of the sign and the exponent's field."""
    return (biased_exponent << format_of(like).mantissa).bitcast(like.element)


def intrinsic(name: str, *operands: Scalar, result: ir.Type | None = None) -> Scalar:
    """By name, because the lowering to ROCDL refuses some of the `llvm` dialect's own ops."""
    values = [operand.value for operand in align(*operands)]
    return Scalar(llvm.call_intrinsic(result or values[0].type, f"llvm.{name}", values, [], []))


def magnitude(x: Scalar) -> Scalar:
    return intrinsic("fabs", x)


def with_sign(x: Scalar, of: Scalar) -> Scalar:
    return intrinsic("copysign", x, of)


def sqrt(x: Scalar) -> Scalar:
    return intrinsic("sqrt", x)


def nearest(x: Scalar) -> Scalar:
    return intrinsic("roundeven", x)


def largest_lane(x: Scalar) -> Scalar:
    """Of unsigned integers. Of conditions, it says whether any holds."""
    return intrinsic("vector.reduce.umax", x, result=x.element) if x.lanes else x


def at_most(x: Scalar, limit: float) -> Scalar:
    """Keeps NaN as `arith.minimumf` does, but is one instruction on x86."""
    return select(x > limit, limit, x)


def clamp(x: Scalar, low: float, high: float) -> Scalar:
    return at_most(select(x < low, low, x), high)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The coefficients start with the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def exact_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum and its rounding error (Knuth's TwoSum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Two doubles of at most 26 and 27 bits that add up to the double `x`."""
    high = (bits(x) & -(1 << 27)).bitcast(x.element)
    return high, x - high


def exact_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded product of two doubles and its rounding error, without FMA (Dekker)."""
    product, (a_high, a_low), (b_high, b_low) = a * b, halves(a), halves(b)
    error = fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, -product)))
    return product, fma(a_low, b_low, error)
