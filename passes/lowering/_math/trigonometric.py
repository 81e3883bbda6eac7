"""The circular functions and their inverses."""

import math

from berth._ir.scalar import Scalar, fma, select

from .floats import is_double, magnitude, polynomial, sqrt, with_sign
from .quarter_turns import quarter_turns


def sin(x: Scalar) -> Scalar:
    turns, r = quarter_turns(magnitude(x))
    return _turned_sine(turns, r) * with_sign(x.like(1), x)


def cos(x: Scalar) -> Scalar:
    turns, r = quarter_turns(magnitude(x))
    return _turned_sine(turns + 1, r)


def tan(x: Scalar) -> Scalar:
    turns, r = quarter_turns(magnitude(x))
    is_odd, sine, cosine = (turns & 1).ne(0), _sine(r), _cosine(r)
    return select(is_odd, -cosine, sine) / select(is_odd, sine, cosine) * with_sign(x.like(1), x)


def atan(x: Scalar) -> Scalar:
    return with_sign(_angle(magnitude(x), x.like(1)), x)


def asin(x: Scalar) -> Scalar:
    return with_sign(_angle(magnitude(x), sqrt((1 - x) * (1 + x))), x)


def acos(x: Scalar) -> Scalar:
    angle = _angle(sqrt((1 - x) * (1 + x)), magnitude(x))
    return select(x < 0, math.pi - angle, angle)


def _turned_sine(turns: Scalar, r: Scalar) -> Scalar:
    value = select((turns & 1).ne(0), _cosine(r), _sine(r))
    return select((turns & 2).ne(0), -value, value)


def _sine(r: Scalar) -> Scalar:
    z, degrees = r * r, range(3, 19 if is_double(r) else 11, 2)
    return fma(r * z, polynomial(z, [(-1) ** (n // 2) / math.factorial(n) for n in degrees]), r)


def _cosine(r: Scalar) -> Scalar:
    degrees = range(0, 18 if is_double(r) else 12, 2)
    return polynomial(r * r, [(-1) ** (n // 2) / math.factorial(n) for n in degrees])


def _angle(y: Scalar, x: Scalar) -> Scalar:
    """Of a point in the first quadrant, measured from the nearest multiple of pi / 4."""
    is_flat, is_steep = y < x * math.tan(math.pi / 8), y > x * math.tan(3 * math.pi / 8)

    def by_slope(flat: Scalar | float, diagonal: Scalar, steep: Scalar | float) -> Scalar:
        return select(is_flat, flat, select(is_steep, steep, diagonal))

    t = by_slope(y, y - x, -x) / by_slope(x, y + x, y)
    z, degrees = t * t, range(3, 43 if is_double(t) else 19, 2)
    offset = fma(t * z, polynomial(z, [(-1) ** (n // 2) / n for n in degrees]), t)
    return by_slope(0, t.like(math.pi / 4), math.pi / 2) + offset
