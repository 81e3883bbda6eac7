"""Splits an angle of any size into a number of quarter turns and a rest of at most pi / 4."""

import math
from fractions import Fraction
from functools import cache

from berth._ir.control import update_if
from berth._ir.scalar import Scalar, fma, select
from berth._ir.types import i

from .floats import (
    bits,
    doubled,
    exact_sum,
    format_of,
    halves,
    is_double,
    largest_lane,
    nearest,
    power_of_two,
)

_USUAL_LIMIT = 2.0**20
# Huge angles are multiplied by 2 / pi in base 2 ** 24, where a product of digits is exact.
_DIGIT_BITS = 24
_WINDOW = 8  # digits that are enough for the angle closest to a multiple of pi / 2
_MOST_SKIPPED = 40


def quarter_turns(angle: Scalar) -> tuple[Scalar, Scalar]:
    """For an angle of at least 0: an i32 that is right modulo 4, and the rest."""
    x = doubled(angle)
    turns, rest = _usual(x)
    is_huge = x > _USUAL_LIMIT

    def mend() -> list[Scalar]:
        pairs = zip(_huge(x, is_double(angle)), (turns, rest), strict=True)
        return [select(is_huge, *pair) for pair in pairs]

    # The only branch of these functions: the general way is ten times as long, and rare.
    turns, rest = update_if(largest_lane(is_huge), [turns, rest], mend)
    return bits(turns + format_of(x).rounder).cast(i(32)), rest.cast(angle.element)


def _usual(x: Scalar) -> tuple[Scalar, Scalar]:
    """Subtracts pi / 2 in parts whose products with the turns are exact (Cody and Waite)."""
    turns, left = nearest(x * (2 / math.pi)), _pi() / 2
    for digits in (32, 64, 128):
        part = float(round(left * 2**digits)) / 2**digits
        x, left = fma(turns, -part, x), left - Fraction(part)
    return turns, x


def _huge(x: Scalar, fills_double: bool) -> tuple[Scalar, Scalar]:
    """Adds up x * 2 / pi digit by digit, modulo 4 (Payne and Hanek)."""
    places = range(1, _WINDOW + _MOST_SKIPPED + 1)
    digits = [x.like(int(2 ** (_DIGIT_BITS * n + 1) / _pi()) % 2**_DIGIT_BITS) for n in places]
    if fills_double:
        x, digits = _skip_whole_turns(x, digits)
    parts, total, error = halves(x) if fills_double else (x,), x.like(0), x.like(0)
    for place, digit in enumerate(digits[:_WINDOW], 1):
        for part in parts:
            product = part * (digit * 2.0 ** (-_DIGIT_BITS * place))
            total, lost = exact_sum(total, fma(nearest(product * 0.25), -4, product))
            error = error + lost
    turns = nearest(total)
    return turns, ((total - turns) + error) * (math.pi / 2)


def _skip_whole_turns(x: Scalar, digits: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
    """Drops the digits whose products with `x` are multiples of 4, and scales `x` to match."""
    form = format_of(x)
    exponent = (bits(x) >> form.mantissa).cast(i(32))
    skipped = (exponent - (form.bias + form.mantissa + 2)).maximum(0) / _DIGIT_BITS
    for bit in reversed(range(_MOST_SKIPPED.bit_length())):
        step = 1 << bit
        is_set, moved = (skipped & step).ne(0), digits[step:] + digits[:step]
        kept = range(_WINDOW + step - 1)
        digits = [select(is_set, moved[n], digits[n]) for n in kept]
    return x * power_of_two((form.bias - _DIGIT_BITS * skipped).cast(i(64)), x), digits


@cache
def _pi() -> Fraction:
    """To 1,280 bits, by Machin's formula."""
    one = 1 << 1300

    def inverse_cotangent(n: int) -> int:
        return sum((-1) ** (k // 2) * (one // n**k // k) for k in range(1, 600, 2))

    return Fraction(16 * inverse_cotangent(5) - 4 * inverse_cotangent(239), one)
