"""e ** x is 2 ** n * e ** r, where n is an integer and |r| is at most ln(2) / 2."""

import math

from berth._ir.scalar import Scalar, fma, select

from .floats import bits, clamp, format_of, is_double, magnitude, nearest, polynomial, power_of_two

LN2 = math.log(2)
# From fit.py.
_EXP_F32 = (1, 0.999999707, 0.499991495, 0.166676361, 0.0418979294, 0.00829031969)


def ln2_parts(like: Scalar) -> tuple[float, float]:
    """The first part is so short that its product with any exponent is exact."""
    digits = 40 if is_double(like) else 15
    high = round(LN2 * 2**digits) / 2**digits
    return high, (LN2 - high) + 2.3190468138462996e-17  # what a double's ln(2) lacks


def exp(x: Scalar, shift: int = 0) -> Scalar:
    """e ** x * 2 ** shift."""
    limit = 2 * format_of(x).bias
    bounded = clamp(x, (-limit - shift) * LN2, (limit - shift) * LN2)
    exponent, r = _reduce(bounded, limit + shift)
    return scale(_near_zero(r), exponent)


def exp_flushed(x: Scalar) -> Scalar:
    """A shorter `exp`, which gives 0 for results below 1.5 times the smallest normal number."""
    bias = format_of(x).bias
    exponent, r = _reduce(clamp(x, (1 - bias) * LN2, (bias + 2) * LN2), bias - 1)
    # Half of 2 ** n exists even where the result is just short of infinity.
    return polynomial(r, [2 * c for c in _coefficients(r)]) * power_of_two(exponent, x)


def exp2(x: Scalar) -> Scalar:
    form = format_of(x)
    x = clamp(x, -2 * form.bias, 2 * form.bias)
    n = nearest(x)
    return scale(_near_zero((x - n) * LN2), bits(n + (form.rounder + 2 * form.bias)))


def expm1(x: Scalar) -> Scalar:
    form = format_of(x)
    exponent, r = _reduce(clamp(x, -40, (form.bias + 1.25) * LN2), form.bias - 1)
    half = power_of_two(exponent, x)
    result = 2 * fma(half, r + beyond_linear(r), half - 0.5)
    return select(magnitude(x) < 2.0 ** -(form.mantissa + 1), x, result)


def beyond_linear(r: Scalar) -> Scalar:
    """e ** r - 1 - r."""
    return r * r * polynomial(r, _taylor(r)[2:])


def scale(x: Scalar, exponent: Scalar) -> Scalar:
    """x * 2 ** n, where the low bits of `exponent` hold n plus twice the bias.

    Two factors reach subnormal results and infinity. The lowest n makes both zero, so that a
    masked score costs no underflow, which is slow on some CPUs.
    """
    half = exponent >> 1
    return x * power_of_two(half, x) * power_of_two(exponent - half, x)


def _reduce(x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """An integer whose low bits hold n + offset, and r."""
    rounder, (high, low) = format_of(x).rounder + offset, ln2_parts(x)
    rounded = fma(x, 1 / LN2, rounder)
    n = rounded - rounder
    return bits(rounded), fma(n, -low, fma(n, -high, x))


def _near_zero(r: Scalar) -> Scalar:
    return polynomial(r, _coefficients(r))


def _coefficients(r: Scalar) -> tuple[float, ...]:
    return _taylor(r) if is_double(r) else _EXP_F32


def _taylor(r: Scalar) -> tuple[float, ...]:
    return tuple(1 / math.factorial(n) for n in range(14 if is_double(r) else 8))
