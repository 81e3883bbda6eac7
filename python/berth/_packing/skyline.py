"""The greedy packer: it fills the lowest stretch of the skyline with the best buffer that fits.

This is the best-fit rule of strip packing. It takes a few steps per buffer, however many are live
at once, but it never takes a choice back.
"""

from heapq import heappop, heappush

import numpy as np

from .problem import Problem


def place_greedily(problem: Problem, priority: np.ndarray) -> np.ndarray:
    starts, sizes, first = (a.tolist() for a in (problem.starts, problem.sizes, problem.first))
    ends, offsets = problem.ends.copy(), np.zeros(problem.count, np.int64)
    skyline, unplaced = _Skyline(problem.sections), problem.count
    while unplaced:
        height, left, right = skyline.take_lowest()
        inside = slice(first[left], first[right])
        best = inside.start + int(((ends[inside] <= right) * priority[inside]).argmax())
        start, end = starts[best], int(ends[best])
        if end > right:
            skyline.give_up(left, right)
            continue
        offsets[best], ends[best], unplaced = height, problem.sections + 1, unplaced - 1
        skyline.add(height, left, start)
        skyline.add(height + sizes[best], start, end)
        skyline.add(height, end, right)
    return offsets


class _Skyline:
    """The top of what has been placed, as level stretches `(height, left, right)`."""

    def __init__(self, sections: int) -> None:
        self._by_left: dict[int, tuple[int, int, int]] = {}
        self._by_right: dict[int, tuple[int, int, int]] = {}
        self._heap: list[tuple[int, int, int]] = []
        self.add(0, 0, sections)

    def take_lowest(self) -> tuple[int, int, int]:
        while True:
            stretch = heappop(self._heap)
            if self._by_left.get(stretch[1]) == stretch:
                return self._remove(stretch)

    def add(self, height: int, left: int, right: int) -> None:
        if left == right:
            return
        if (before := self._by_right.get(left)) and before[0] == height:
            left = self._remove(before)[1]
        if (after := self._by_left.get(right)) and after[0] == height:
            right = self._remove(after)[2]
        self._by_left[left] = self._by_right[right] = stretch = (height, left, right)
        heappush(self._heap, stretch)

    def give_up(self, left: int, right: int) -> None:
        """Raises a stretch in which nothing fits to its lower neighbour."""
        neighbours = self._by_right.get(left), self._by_left.get(right)
        self.add(min(stretch[0] for stretch in neighbours if stretch), left, right)

    def _remove(self, stretch: tuple[int, int, int]) -> tuple[int, int, int]:
        del self._by_left[stretch[1]], self._by_right[stretch[2]]
        return stretch
