"""The exact remainder of two floats, by long division of their mantissas."""

import math

from berth._ir.control import fold
from berth._ir.scalar import Scalar, select
from berth._ir.types import i, index

from .floats import bits, format_of, largest_lane, magnitude, power_of_two, with_sign


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """As C's `fmod`."""
    form, a, b = format_of(x), magnitude(x), magnitude(y)
    is_defined = (a < math.inf) & (b > 0)
    (dividend, high), (divisor, low) = _decompose(a), _decompose(select(is_defined, b, 1))
    distance = select(is_defined & (high > low), high - low, 0)
    step = 63 - form.mantissa

    def bring_down(_: Scalar, state: list[Scalar]) -> list[Scalar]:
        rest, left = state
        shift = left.minimum(step)
        return [(rest << shift) % divisor, left - shift]

    rounds = ((largest_lane(distance).unsigned() + (step - 1)) / step).cast(index())
    rest, _ = fold(0, rounds, [dividend % divisor, distance], bring_down)
    unit = power_of_two(low.cast(i(x.element.width)), x)
    result = with_sign(rest.cast(x.element) * 2.0**-form.mantissa * unit, x)
    return select(is_defined, select(a < b, x, result), math.nan)


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """The mantissa as an integer and the biased exponent, which is 1 for a subnormal."""
    raw, width = bits(x).cast(i(64), signed=False), format_of(x).mantissa
    exponent = (raw >> width).maximum(1)
    return raw - ((exponent - 1) << width), exponent
