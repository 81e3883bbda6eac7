"""A packing kept as an order, which gives offsets for any sizes of the same buffers."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from .problem import Request, most_live
from .solver import solve

_GOOD_ENOUGH = 1.01


@dataclass(frozen=True)
class Stacking:
    """Each buffer starts where the highest of those in `above` ends, which come earlier in `order`.

    Any two buffers that are live together are connected by `above`.
    """

    order: list[int]
    above: list[list[int]]

    @classmethod
    def of(cls, buffers: Sequence[Request], offsets: Sequence[int]) -> Self:
        """Sweeps over time; a new buffer lies between its two neighbours among the live ones."""
        order = sorted(range(len(buffers)), key=offsets.__getitem__)
        events = [(buffers[n][0], True, rank) for rank, n in enumerate(order)]
        events += [(buffers[n][1], False, rank) for rank, n in enumerate(order)]
        above: list[list[int]] = [[] for _ in buffers]
        live: list[int] = []
        for _, is_start, rank in sorted(events):
            place = bisect_left(live, rank)
            if not is_start:
                del live[place]
                continue
            if place:
                above[order[rank]].append(order[live[place - 1]])
            if place < len(live):
                above[order[live[place]]].append(order[rank])
            live.insert(place, rank)
        return cls(order, above)

    def offsets(self, sizes: Sequence[int]) -> list[int]:
        offsets = [0] * len(sizes)
        for number in self.order:
            offsets[number] = max((offsets[n] + sizes[n] for n in self.above[number]), default=0)
        return offsets

    def height(self, sizes: Sequence[int]) -> int:
        return max(map(sum, zip(self.offsets(sizes), sizes, strict=True)), default=0)


def stack(probes: Sequence[Sequence[Request]], effort: float) -> Stacking:
    """An order that is near the lower bound at each probe: the same lifetimes with other sizes.

    It keeps the candidate whose worst ratio is the least.
    """
    sizes = [[size for _, _, size in buffers] for buffers in probes]
    bounds = [max(most_live(list(buffers)), 1) for buffers in probes]
    best: tuple[float, Stacking] | None = None
    for stacking in _candidates(probes, effort):
        worst = max(stacking.height(s) / bound for s, bound in zip(sizes, bounds, strict=True))
        if best is None or worst < best[0]:
            best = worst, stacking
        if best[0] <= _GOOD_ENOUGH:
            break
    assert best
    return best[1]


def _candidates(probes: Sequence[Sequence[Request]], effort: float) -> Iterator[Stacking]:
    for buffers in probes:
        # A buffer that is empty here still needs a place of its own for the other sizes.
        occupied = [(start, end, size or 1) for start, end, size in buffers]
        yield Stacking.of(buffers, solve(occupied, effort))
    # Where lifetimes nest, the longest at the bottom is perfect at all sizes.
    yield Stacking.of(probes[0], [start - end for start, end, _ in probes[0]])
