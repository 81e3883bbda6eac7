"""Whether strided layouts in one buffer have addresses in common."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from berth._ir.layout import Layout

_EFFORT = 10_000  # candidate solutions that NumPy may try before we assume the worst
_ORIGIN = np.zeros(1, np.int8)


def layouts_overlap(a: Layout, b: Layout) -> bool:
    """Whether two layouts in one buffer have an address in common. In doubt they do."""
    if not (a.count and b.count) or a.offset + a.span <= b.offset or b.offset + b.span <= a.offset:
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
    pair = np.lib.stride_tricks.as_strided(
        _ORIGIN, (2, *layout.shape), (layout.offset, *layout.strides), writeable=False
    )
    return pair[1, ...]


def are_side_by_side(layouts: Sequence[Layout]) -> bool:
    """Whether they are disjoint in the way of a Concat's parts, which needs no look at each pair.

    Such parts take turns within some period: one of their strides, or the whole buffer.
    """
    layouts = [layout for layout in layouts if layout.count]
    if len(layouts) < 2:
        return True
    end = max(layout.offset + layout.span for layout in layouts)
    for period in {end, *layouts[0].strides} - {0}:
        turns = sorted(_turn(layout, period) for layout in layouts)
        if turns[-1][1] < period and all(a[1] < b[0] for a, b in pairwise(turns)):
            return True
    return False


def _turn(layout: Layout, period: int) -> tuple[int, int]:
    """Bounds on the layout's addresses modulo `period`, which hold if both are below it."""
    first, steps = layout.offset % period, zip(layout.shape, layout.strides, strict=True)
    return first, first + sum((size - 1) * (stride % period) for size, stride in steps)
