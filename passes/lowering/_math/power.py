"""x ** y is e ** (y * log|x|), in more precision than the operands have."""

import math

from berth._ir.scalar import Scalar, fma, select

from .exponential import LN2, beyond_linear, exp, ln2_parts, scale
from .floats import (
    bits,
    clamp,
    doubled,
    exact_product,
    exact_sum,
    format_of,
    is_double,
    magnitude,
    nearest,
    with_sign,
)
from .logarithm import extended_log, log


def power(x: Scalar, y: Scalar) -> Scalar:
    """With C's special cases."""
    base = magnitude(x)
    if is_double(x):
        result = _double_power(base, y)
    else:
        result = exp(doubled(y) * log(doubled(base))).cast(x.element)
    result = select(y.eq(0) | (base.eq(1) & y.eq(y)) | x.eq(1), 1, result)
    is_integer = nearest(y).eq(y)
    is_odd = is_integer & nearest(y * 0.5).ne(y * 0.5)
    result = select(is_odd, with_sign(result, x), result)
    return select((x < 0) & (x > -math.inf) & ~is_integer, math.nan, result)


def _double_power(base: Scalar, y: Scalar) -> Scalar:
    """Rounds once at the end, so that a result that a double can hold comes out exact."""
    form, (high, low) = format_of(base), ln2_parts(base)
    limit = 2 * form.bias * LN2
    head, tail = extended_log(base)
    product, error = exact_product(y, head)
    error = select(magnitude(product) < limit, fma(y, tail, error), 0)
    product = clamp(product, -limit, limit)
    n = nearest(product * (1 / LN2))
    r, r_error = exact_sum(fma(n, -high, product), fma(n, -low, error))
    linear, linear_error = exact_sum(r, r.like(1))
    result = linear + (beyond_linear(r) + fma(r_error, linear, linear_error))
    return scale(result, bits(n + (form.rounder + 2 * form.bias)))
