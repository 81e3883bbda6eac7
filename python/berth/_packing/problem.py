"""Buffers with time cut into sections, in each of which the same ones are live."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import gcd

import numpy as np

Request = tuple[int, int, int]  # start, end and size


class Problem:
    """Buffer `b` takes `sizes[b]` units in sections `starts[b]` up to `ends[b]`.

    The buffers must come in order of their starts, and none may be empty in time or size.
    """

    def __init__(self, buffers: Sequence[Request]) -> None:
        self.count = len(buffers)
        self.unit = gcd(*(size for _, _, size in buffers))
        self.sizes = np.array([size // self.unit for _, _, size in buffers], np.int64)
        self.starts, self.ends = _sections(buffers)
        self.sections = int(self.ends.max())
        # The buffers that start in section `s` are `first[s]` up to `first[s + 1]`.
        self.first = np.searchsorted(self.starts, np.arange(self.sections + 1))

    def total_by_section(self, values: np.ndarray, skip: int = 0) -> np.ndarray:
        """Adds each buffer's value to its sections, but for the first `skip` of them."""
        changes = np.zeros(self.sections + 1, np.int64)
        np.add.at(changes, self.starts + skip, values)
        np.subtract.at(changes, self.ends, values)
        return changes.cumsum()[:-1]

    def height(self, offsets: np.ndarray) -> int:
        return int((offsets + self.sizes).max())

    @cached_property
    def priorities(self) -> tuple[np.ndarray, ...]:
        """Three guesses at what should lie lowest: the large, the long-lived, and both."""
        size, length = self.sizes.astype(float), (self.ends - self.starts).astype(float)
        return size + length / (length.max() + 1), length + size / (size.max() + 1), size * length


def most_live(buffers: Sequence[Request]) -> int:
    changes: Counter[int] = Counter()
    for start, end, size in buffers:
        changes[start] += size
        changes[end] -= size
    return max(accumulate(changes[time] for time in sorted(changes)), default=0)


def independent_groups(buffers: Sequence[Request]) -> Iterator[list[int]]:
    """The numbers of the buffers that take room, in groups that are never live together."""
    real = [n for n, (start, end, size) in enumerate(buffers) if start < end and size]
    group: list[int] = []
    group_end = 0
    for number in sorted(real, key=buffers.__getitem__):
        start, end, _ = buffers[number]
        if group and start >= group_end:
            yield group
            group = []
        group_end = max(group_end, end) if group else end
        group.append(number)
    if group:
        yield group


def _sections(buffers: Sequence[Request]) -> tuple[np.ndarray, np.ndarray]:
    """A section ends only where an end follows a start; the other times constrain nothing more."""
    events = [(end, False, n) for n, (_, end, _) in enumerate(buffers)]
    events += [(start, True, n) for n, (start, _, _) in enumerate(buffers)]
    starts, ends = [0] * len(buffers), [0] * len(buffers)
    section, after_start = 0, False
    for _, is_start, number in sorted(events):
        section += after_start and not is_start
        (starts if is_start else ends)[number] = section
        after_start = is_start
    return np.array(starts), np.array(ends)
