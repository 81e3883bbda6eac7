"""The transforms of F(4, 3) along one axis, for the points 0, 1, -1, 2, -2 and infinity.

The textbook scales the filters; here the outputs are scaled, as they are transformed less often.
"""

from collections.abc import Callable, Sequence

from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import f32
from ..indexing import assemble, extract

_FILTER_ROWS = ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1))


def filter_row(y: Scalar) -> Callable[[Sequence[Scalar]], Scalar]:
    """Element `y` of `transform_filter`, where `y` is known only at run time."""
    top, middle, bottom = (
        extract(assemble([constant(factor, f32()) for factor in column]), y)
        for column in zip(*_FILTER_ROWS, strict=True)
    )
    return lambda g: fma(g[2], bottom, fma(g[1], middle, g[0] * top))


def transform_filter(g: Sequence[Scalar]) -> list[Scalar]:
    even, even_doubled = g[0] + g[2], fma(g[2], 4, g[0])
    doubled = [fma(g[1], 2, even_doubled), fma(g[1], -2, even_doubled)]
    return [g[0], even + g[1], even - g[1], *doubled, g[2]]


def transform_input(d: Sequence[Scalar]) -> list[Scalar]:
    even, odd = fma(d[2], -4, d[4]), fma(d[1], -4, d[3])
    even_doubled, odd_doubled = d[4] - d[2], d[3] - d[1]
    return [
        fma(d[0] - d[2], 4, even_doubled),
        even + odd,
        even - odd,
        fma(odd_doubled, 2, even_doubled),
        fma(odd_doubled, -2, even_doubled),
        fma(odd_doubled, -4, d[5] - d[3]),
    ]


def transform_output(m: Sequence[Scalar]) -> list[Scalar]:
    even, odd = (m[1] + m[2]) * (-1 / 6), (m[1] - m[2]) * (-1 / 6)
    even_doubled, odd_doubled = m[3] + m[4], m[3] - m[4]
    return [
        fma(m[0], 1 / 4, fma(even_doubled, 1 / 24, even)),
        fma(odd_doubled, 1 / 12, odd),
        fma(even_doubled, 1 / 6, even),
        fma(odd_doubled, 1 / 3, odd + m[5]),
    ]
