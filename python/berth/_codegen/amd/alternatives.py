"""Chooses a few tilings for a kernel whose sizes each run gives, and the sizes that each serves.

One tiling for all sizes would waste most of a small product's tiles, or reload a large one's
factors many times over. Each tiling becomes an entry of the kernel, of which a run launches one.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import isqrt, prod
from typing import TypeVar

from ..._sizes import Size, indicator, least, most, multiple_of, typical

Estimate = Callable[[Size], int]  # the value that a size is taken to have
_Choice = TypeVar("_Choice")

_NEAR = 4  # amounts of work that differ by no more than this factor share a tiling
_WORTH_AN_ENTRY = 1.15  # how many times faster than its neighbour a tiling must be


def choose_by_work(
    sizes: Sequence[Size],
    plenty: int,
    choose: Callable[[Estimate], _Choice],
    cost: Callable[[_Choice, Estimate], float],
) -> list[tuple[_Choice, Size]]:
    """At most three choices, each with 1 where it serves and 0 elsewhere.

    The *work* is the product of `sizes`. Any above `plenty` keeps the whole GPU busy.
    """
    work = prod(sizes)
    if isinstance(work, int):
        return [(choose(typical), 1)]
    usual = _at_work(sizes, None)
    smallest, middle = prod(map(_smallest, sizes)), prod(map(usual, sizes))
    largest = max(min(plenty, most(work) or plenty), middle)
    if middle <= _NEAR * smallest:
        anchors = [middle, isqrt(middle * largest), largest]
    elif _NEAR * middle >= largest:
        anchors = [smallest, isqrt(smallest * middle), middle]
    else:
        anchors = [smallest, middle, largest]
    choices = {at: choose(usual if at == middle else _at_work(sizes, at)) for at in anchors}

    def loss(own: int, other: int, at: int) -> float:
        estimate = _at_work(sizes, at)
        return cost(choices[other], estimate) / cost(choices[own], estimate)

    kept = [middle]
    for at in sorted(choices.keys() - {middle}, key=lambda at: max(at / middle, middle / at)):
        neighbour = kept[0] if at < middle else kept[-1]
        if loss(at, neighbour, at) > _WORTH_AN_ENTRY:
            kept = sorted([*kept, at])
    reached: list[Size] = [1]
    for low, high in pairwise(kept):
        last = low
        while 2 * last < high and loss(low, high, 2 * last) >= 1:
            last *= 2
        reached.append(indicator(work > last))
    reached.append(0)
    return [(choices[at], reached[n] - reached[n + 1]) for n, at in enumerate(kept)]


def _smallest(size: Size) -> int:
    """Other than 0, for which nothing is launched."""
    return max(least(size) or 0, multiple_of(size), 1)


def _at_work(sizes: Sequence[Size], work: int | None) -> Estimate:
    """Scales those of `sizes` that are open, all alike, from their typical values."""
    estimates = {size: max(typical(size), _smallest(size)) for size in sizes}
    scaled = [size for size in sizes if not isinstance(size, int)]
    # One that can't shrink enough leaves the rest to those that follow.
    scaled.sort(key=lambda size: estimates[size] / _smallest(size))
    for number, size in enumerate(scaled if work else ()):
        assert work
        factor = (work / prod(estimates[each] for each in sizes)) ** (1 / (len(scaled) - number))
        wanted = max(round(estimates[size] * factor), _smallest(size))
        estimates[size] = min(wanted, most(size) or wanted)
    return lambda size: estimates.get(size) or max(typical(size), 1)
