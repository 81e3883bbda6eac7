"""erf and tanh. Activations make them hot, so in f32 each is one rational function."""

import math
from collections.abc import Sequence

from mlir.dialects import arith

from berth._ir.scalar import Scalar, select

from .exponential import exp, expm1
from .floats import at_most, clamp, is_double, magnitude, polynomial, with_sign

_ERF_SLOPE = 2 / math.sqrt(math.pi)
# From fit.py.
_ERF_TOP = (1, 0.170985518, 0.0469874114, 0.0034176987, 0.000251532312, 1.76346397e-06)
_ERF_BOTTOM = (1, 0.504318339, 0.115096728, 0.015154024, 0.00117876694, 3.74127793e-05)
_TANH_TOP = (1, 0.133839808, 0.00349899673, 2.06612725e-05, 1.34198341e-08)
_TANH_BOTTOM = (1, 0.467173023, 0.0258902089, 0.000329103941, 7.80473469e-07)


def erf(x: Scalar) -> Scalar:
    if not is_double(x):
        return _saturating(x, 4, [_ERF_SLOPE * c for c in _ERF_TOP], _ERF_BOTTOM)
    # This series is long, but its terms are all positive, so nothing cancels.
    series = [_ERF_SLOPE * (2**n / math.prod(range(1, 2 * n + 2, 2))) for n in range(100)]
    z = at_most(x * x, 36)
    return clamp(x * (exp(-z) * polynomial(z, series)), -1, 1)


def tanh(x: Scalar) -> Scalar:
    if not is_double(x):
        return _saturating(x, 9, _TANH_TOP, _TANH_BOTTOM)
    grown = expm1(2 * magnitude(x))
    return with_sign(select(grown > 2.0**60, 1, grown / (grown + 2)), x)


def _saturating(x: Scalar, limit: float, top: Sequence[float], bottom: Sequence[float]) -> Scalar:
    """x * top(x * x) / bottom(x * x). Past `limit` it is a line, which the clamp turns to 1."""
    z = at_most(x * x, limit * limit)
    operands = (x * polynomial(z, top)).value, polynomial(z, bottom).value
    # The flag lets a GPU multiply by the reciprocal; its exact division is ten instructions.
    return clamp(Scalar(arith.divf(*operands, fastmath=arith.FastMathFlags.afn)), -1, 1)
