"""Places buffers of known lifetimes in one arena."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

__all__ = ["lower_bound", "pack"]


def lower_bound(buffers: Iterable[tuple[int, int, int]]) -> int:
    """The most bytes that are live at once. No packing needs less."""
    changes: Counter[int] = Counter()
    for start, end, size in buffers:
        changes[start] += size
        changes[end] -= size
    return max(accumulate(changes[time] for time in sorted(changes)), default=0)


def pack(buffers: Iterable[tuple[int, int, int]]) -> list[int]:
    """The offsets of `(start, end, size)` triples, which are half-open in time."""
    starts, ends, sizes = np.array(list(buffers), np.int64).reshape(-1, 3).T
    offsets = np.full(len(sizes), -1)
    for new in np.argsort(-sizes, kind="stable"):
        others = np.flatnonzero((offsets >= 0) & (starts < ends[new]) & (ends > starts[new]))
        offset = 0
        for other in others[np.argsort(offsets[others])]:
            if offset + sizes[new] <= offsets[other]:
                break
            offset = max(offset, offsets[other] + sizes[other])
        offsets[new] = offset
    return offsets.tolist()
