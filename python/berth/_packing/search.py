"""A depth-first search for a packing within a given capacity.

It builds from the bottom up. Each unplaced buffer has a *floor*, the lowest offset still open to
it. In a section where the floors are lowest, it tries each buffer that could lie there, and then
leaves a gap. A section whose buffers no longer fit above their floors is a dead end; this bound,
and solving stretches of time apart once no unplaced buffer links them, are from MiniMalloc
(Moffitt, ASPLOS 2023).

A dead end names the floors that caused it, so the search jumps back over choices that raised none
of them, and later attempts start with the sections that have failed most.
"""

from collections.abc import Generator
from itertools import pairwise
from typing import Any

import numpy as np

from .problem import Problem

_PLACED = 2**62  # the floor of a buffer that needs none
_STEP_WORK = 8000  # what a step costs by itself, in visits of a buffer in a section
_STEPS_TO_SPLIT = 1000

# There is no packing while each of these buffers has a floor at least this high.
_Conflict = dict[int, int]
# A recursive call that yields its own calls, because they nest as deep as there are buffers.
_Call = Generator[Any, _Conflict | None, _Conflict | None]


class _CutShort(Exception):
    pass


def attempt_work(problem: Problem) -> int:
    """About what an attempt costs if it meets no dead end."""
    visits = int((problem.ends - problem.starts).sum())
    # A step visits half of the problem on average, but a long problem soon falls into pieces.
    return problem.count * _STEP_WORK + min(problem.count, _STEPS_TO_SPLIT) * visits // 2


class Search:
    """Remembers from one attempt to the next which sections are hard."""

    def __init__(self, problem: Problem) -> None:
        self.work = 0
        self.too_small = 0  # the largest capacity for which an attempt ran out of choices
        self._problem = problem
        lengths = problem.ends - problem.starts
        sections = np.concatenate([*map(np.arange, problem.starts, problem.ends)])
        order = sections.argsort(kind="stable")
        # The buffers of section `s` are `_members[_bounds[s] : _bounds[s + 1]]`.
        self._members = np.arange(problem.count).repeat(lengths)[order]
        self._bounds = np.searchsorted(sections[order], np.arange(problem.sections + 1))
        self._failures = np.ones(problem.sections)

    def attempt(
        self, capacity: int, priority: np.ndarray, dead_ends: int, work: int
    ) -> np.ndarray | None:
        """The offsets, or None once that many dead ends or that much work are spent."""
        problem = self._problem
        self._capacity, self._priority = capacity, priority
        self._dead_ends_left, self._work_limit = dead_ends, self.work + work
        self._floors = np.zeros(problem.count, np.int64)
        self._offsets = np.zeros(problem.count, np.int64)
        # Of the unplaced buffers: their size in each section, and how many reach into it.
        self._loads = problem.total_by_section(problem.sizes)
        self._links = problem.total_by_section(np.ones_like(problem.sizes), skip=1)
        self._trail: list[tuple[np.ndarray, np.ndarray, int | None]] = []
        calls, result = [self._solve(0, problem.sections)], None
        while calls:
            try:
                calls.append(calls[-1].send(result))
                result = None
            except StopIteration as returned:
                calls.pop()
                result = returned.value
            except _CutShort:
                return None
        if result is None:
            return self._offsets
        self.too_small = max(self.too_small, capacity)
        return None

    def _solve(self, left: int, right: int) -> _Call:
        """Places all that is left in these sections, or says why that can't be done."""
        cuts = (self._links[left + 1 : right] == 0).nonzero()[0] + (left + 1)
        parts = [part for part in pairwise([left, *cuts.tolist(), right]) if self._loads[part[0]]]
        if len(parts) > 1:
            parts.sort(key=lambda part: -self._failures[slice(*part)].max())
        for part in parts:
            if (conflict := (yield self._branch(*part))) is not None:
                return conflict
        return None

    def _branch(self, left: int, right: int) -> _Call:
        floors, mark = self._floors, len(self._trail)
        reasons: _Conflict = {}
        while True:
            section, level, slack = self._choose_section(left, right)
            members = self._unplaced(section)
            if slack < 0:
                self._count_dead_end(section)
                return self._retreat(
                    mark, reasons, dict.fromkeys(members.tolist(), level + slack + 1)
                )
            heights = np.minimum(floors[members], level + 1)
            basis = dict(zip(members.tolist(), heights.tolist(), strict=True))
            options = members[floors[members] == level]
            for buffer in options[(-self._priority[options]).argsort(kind="stable")].tolist():
                before, neighbours = len(self._trail), self._neighbours(buffer)
                self._place(buffer, neighbours)
                if (conflict := (yield self._solve(left, right))) is None:
                    return None
                self._undo(before)
                held = {b: floor for b, floor in conflict.items() if floors[b] >= floor}
                if len(held) == len(conflict):  # this choice played no part in it
                    return self._retreat(mark, reasons, conflict)
                _merge(reasons, basis)
                _merge(reasons, held)
                self._lift(buffer, neighbours)
            if slack == 0:
                return self._retreat(mark, reasons, {})

    def _choose_section(self, left: int, right: int) -> tuple[int, int, int]:
        """A dead end, or else the tightest of the lowest sections; its level and spare room."""
        bounds = self._bounds[left : right + 1]
        floors, edges = self._floors[self._members[bounds[0] : bounds[-1]]], bounds[:-1] - bounds[0]
        self.work += _STEP_WORK + len(floors)
        if self.work > self._work_limit:
            raise _CutShort
        levels = np.minimum.reduceat(floors, edges)
        slack = self._capacity - levels - self._loads[left:right]
        chosen = int(slack.argmin())
        if slack[chosen] >= 0:
            lowest = levels.min()
            options = np.add.reduceat(floors == lowest, edges, dtype=np.int32)
            freedom = (slack + options) / self._failures[left:right]
            chosen = int(np.where(levels == lowest, freedom, np.inf).argmin())
        return left + chosen, int(levels[chosen]), int(slack[chosen])

    def _count_dead_end(self, section: int) -> None:
        self._failures[section] += 1
        self._dead_ends_left -= 1
        if self._dead_ends_left < 0:
            raise _CutShort

    def _unplaced(self, section: int) -> np.ndarray:
        members = self._members[self._bounds[section] : self._bounds[section + 1]]
        return members[self._floors[members] < _PLACED]

    def _neighbours(self, buffer: int) -> np.ndarray:
        """The other unplaced buffers that are live at some time with this one."""
        problem = self._problem
        start, end = problem.starts[buffer], problem.ends[buffer]
        later = np.arange(problem.first[start + 1], problem.first[end])
        found = np.concatenate([self._unplaced(start), later[self._floors[later] < _PLACED]])
        return found[found != buffer]

    def _place(self, buffer: int, neighbours: np.ndarray) -> None:
        level = self._offsets[buffer] = self._floors[buffer]
        old = self._floors[neighbours]
        self._trail.append((neighbours, old, buffer))
        self._floors[neighbours] = np.maximum(old, level + self._problem.sizes[buffer])
        self._floors[buffer] = _PLACED
        self._count(buffer, -1)

    def _lift(self, buffer: int, neighbours: np.ndarray) -> None:
        """A buffer that doesn't lie on its floor must rest on one that is still to be placed."""
        tops = self._floors[neighbours] + self._problem.sizes[neighbours]
        self._trail.append((np.array([buffer]), self._floors[[buffer]], None))
        self._floors[buffer] = tops.min(initial=self._capacity)

    def _count(self, buffer: int, sign: int) -> None:
        start, end = self._problem.starts[buffer], self._problem.ends[buffer]
        self._loads[start:end] += sign * self._problem.sizes[buffer]
        self._links[start + 1 : end] += sign

    def _undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            buffers, floors, placed = self._trail.pop()
            self._floors[buffers] = floors
            if placed is not None:
                self._floors[placed] = self._offsets[placed]
                self._count(placed, 1)

    def _retreat(self, mark: int, reasons: _Conflict, last: _Conflict) -> _Conflict:
        """Undoes a branch, and keeps of its reasons what doesn't follow from its own choices."""
        self._undo(mark)
        _merge(reasons, last)
        return {buffer: min(floor, int(self._floors[buffer])) for buffer, floor in reasons.items()}


def _merge(conflict: _Conflict, other: _Conflict) -> None:
    for buffer, floor in other.items():
        conflict[buffer] = max(floor, conflict.get(buffer, 0))
