"""log(x) is n * ln(2) + 2 * atanh(s), where x = 2 ** n * (1 + f) and s = f / (2 + f)."""

import math

from berth._ir.scalar import Scalar, fma, select
from berth._ir.types import i

from .exponential import ln2_parts
from .floats import bits, exact_product, exact_sum, format_of, is_double, polynomial


def log(x: Scalar) -> Scalar:
    n, f = _decompose(x)
    s, (high, low) = f / (f + 2), ln2_parts(x)
    # 2 * s is f - s * f, and f has no rounding error.
    result = fma(n, high, f + fma(s, _series(s) - f, n * low))
    return select((x > 0) & (x < math.inf), result, _special(x))


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    lost = select((rounded > 0) & (x < math.inf), (x - (rounded - 1)) / rounded, 0)
    return select(rounded.eq(1), x, log(rounded) + lost)


def extended_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """A double's logarithm as the sum of two. The second counts only if the first is finite."""
    n, f = _decompose(x)
    divisor, divisor_error = exact_sum(f, f.like(2))
    s, (high, low) = f / divisor, ln2_parts(x)
    product, product_error = exact_product(s, divisor)
    s_error = ((f - product) - product_error - s * divisor_error) / divisor
    head, error = exact_sum(n * high, 2 * s)
    rest = fma(s, _series(s), fma(s_error, 2 + 2 * s * s, fma(n, low, error)))
    head, tail = exact_sum(head, rest)
    return select((x > 0) & (x < math.inf), head, _special(x)), tail


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """n and f, with 1 + f between sqrt(1 / 2) and sqrt(2)."""
    form = format_of(x)
    is_subnormal = x < 2.0 ** (1 - form.bias)
    raw = bits(select(is_subnormal, x * 2.0**form.mantissa, x))
    exponent = (raw + round((2 - math.sqrt(2)) * 2**form.mantissa)) >> form.mantissa
    mantissa = (raw - ((exponent - form.bias) << form.mantissa)).bitcast(x.element)
    bias = select(is_subnormal, x.like(form.bias + form.mantissa), form.bias)
    return exponent.cast(i(32)).cast(x.element) - bias, mantissa - 1


def _series(s: Scalar) -> Scalar:
    """2 * atanh(s) / s - 2."""
    z = s * s
    return z * polynomial(z, [2 / (2 * n + 3) for n in range(11 if is_double(s) else 4)])


def _special(x: Scalar) -> Scalar:
    return select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
