"""The hyperbolic functions and their inverses, in forms that neither cancel nor overflow early."""

import math

from berth._ir.scalar import Scalar, fma, select

from .exponential import LN2, exp
from .floats import format_of, is_double, magnitude, polynomial, sqrt, with_sign
from .logarithm import log1p


def cosh(x: Scalar) -> Scalar:
    half = exp(magnitude(x), shift=-1)
    return half + 0.25 / half


def sinh(x: Scalar) -> Scalar:
    a, z = magnitude(x), x * x
    half = exp(a, shift=-1)
    series = [1 / math.factorial(2 * n + 3) for n in range(9 if is_double(x) else 5)]
    return with_sign(select(a < 1, fma(a * z, polynomial(z, series), a), half - 0.25 / half), x)


def asinh(x: Scalar) -> Scalar:
    a, z = magnitude(x), x * x
    return with_sign(_log1p_or_log_of_twice(a + z / (1 + sqrt(1 + z)), a), x)


def acosh(x: Scalar) -> Scalar:
    above = x - 1
    return select(x < 1, math.nan, _log1p_or_log_of_twice(above + sqrt(above * (x + 1)), x))


def atanh(x: Scalar) -> Scalar:
    a = magnitude(x)
    return with_sign(0.5 * log1p(2 * a / (1 - a)), x)


def _log1p_or_log_of_twice(usual: Scalar, x: Scalar) -> Scalar:
    """log1p(usual), which for a huge `x` is log(2 * x) but may have overflowed."""
    is_huge = x > 2.0 ** format_of(x).mantissa
    return log1p(select(is_huge, x, usual)) + select(is_huge, x.like(LN2), 0)
