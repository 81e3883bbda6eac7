"""Whether strided layouts in one buffer have addresses in common."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from berth._ir.layout import Layout
from berth._sizes import Claim, Size, exact_quotient, fixed, known, typical

_EFFORT = 10_000  # candidate solutions that NumPy may try before we assume the worst
_ORIGIN = np.zeros(1, np.int8)


def layouts_overlap(a: Layout, b: Layout) -> bool:
    """Whether two layouts in one buffer have an address in common. In doubt they do."""
    if not (a.count and b.count):
        return False
    if a.is_open or b.is_open:
        return not _take_turns([a, b], [size >= 1 for size in a.shape + b.shape])
    if a.offset + a.span <= b.offset or b.offset + b.span <= a.offset:
        return False
    if a.offset == b.offset:
        return True
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


@lru_cache(maxsize=4096)
def _addresses(layout: Layout) -> np.ndarray:
    """An array that stands for the layout's addresses, and must never be read."""
    shape, strides = fixed((2, *layout.shape)), fixed((layout.offset, *layout.strides))
    pair = np.lib.stride_tricks.as_strided(_ORIGIN, shape, strides, writeable=False)
    return pair[1, ...]


def are_side_by_side(layouts: Sequence[Layout]) -> bool:
    """Whether they are disjoint in the way of a Concat's parts, which needs no look at each pair.

    Such parts take turns within some period: one of their strides, or the whole buffer, which
    a period of 0 stands for.
    """
    layouts = [layout for layout in layouts if layout.count]
    return len(layouts) < 2 or _take_turns(layouts, [])


def _take_turns(layouts: Sequence[Layout], given: Sequence[Claim]) -> bool:
    for period in dict.fromkeys((0, *layouts[0].strides)):
        turns = [_turn(layout, period) for layout in layouts]
        turns.sort(key=lambda turn: (typical(turn[0]), typical(turn[1])))
        bounds = [
            0,
            *(bound for turn in turns for bound in turn[:2]),
            *([period] if period else ()),
        ]
        claims = [a <= b for a, b in pairwise(bounds)]
        claims += [step >= 0 for turn in turns for step in turn[2:]]
        if all(known(claim, given) for claim in claims):
            return True
    return False


def _turn(layout: Layout, period: Size) -> tuple[Size, ...]:
    """The start and end of its addresses, and then its strides, each less some whole periods."""
    dims = zip(layout.shape, layout.strides, strict=True)
    steps = tuple(0 if size == 1 else _remainder(stride, period) for size, stride in dims)
    start = _remainder(layout.offset, period)
    return start, start + Layout(layout.shape, steps).span, *steps


def _remainder(size: Size, period: Size) -> Size:
    if not period or exact_quotient(size, period) is not None:
        return 0 if period else size
    return size - typical(size) // max(typical(period), 1) * period
