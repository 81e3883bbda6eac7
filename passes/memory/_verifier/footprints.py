"""Exact sets of addresses at fixed sizes, and the write that each address last saw.

The history is a run-length code in which a run may repeat another such code. So its size follows
the number of writes, not of elements: the three channels of an image's pixels are one run.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import lcm
from typing import Any, NamedTuple, Self

from berth._ir.layout import Layout
from berth._ir.views import View

from .addresses import is_empty, runs_by_stride
from .places import History, Part

_UNWRITTEN = -1


@dataclass(frozen=True)
class Footprint(Part):
    """`length` addresses from `start`, repeated by pairs of count and stride, the finest first."""

    start: int
    length: int
    repeats: tuple[tuple[int, int], ...] = ()

    @classmethod
    def whole(cls, layout: Layout) -> Self:
        if is_empty(layout):
            return cls(0, 0)
        runs: list[Any] = runs_by_stride(layout)
        length = runs.pop(0)[0] if runs and runs[0][1] == 1 else 1
        return cls(int(layout.offset), length, tuple(runs))

    def viewed(self, view: View, source: Layout, result: Layout) -> Self:
        return self.whole(result)

    @property
    def end(self) -> int:
        return self.start + self.length + sum((n - 1) * stride for n, stride in self.repeats)

    def overlaps(self, other: Self) -> bool:
        return self.blank_history().after(self, 0).overwriter(other, _UNWRITTEN) is not None

    def is_covered_by(self, pieces: Sequence[Self]) -> bool:
        return self.blank_history().after(self, 0).overwriter(self, _UNWRITTEN, pieces) is None

    def blank_history(self) -> "LastWrites":
        return LastWrites(_Runs.uniform(0, _UNWRITTEN))

    def rows(self, begin: int, end: int) -> Iterator["Footprint"]:
        """Those of the coarsest repeats that may have addresses in this range."""
        count, stride = self.repeats[-1]
        first, stop = (begin - self.start) // stride, (end - 1 - self.start) // stride + 1
        for row in range(max(first, 0), min(stop, count)):
            yield Footprint(self.start + row * stride, self.length, self.repeats[:-1])


@dataclass(frozen=True)
class LastWrites(History[Footprint]):
    runs: "_Runs"

    def after(self, place: Footprint, write: int) -> Self:
        return type(self)(_Sweep(write).over(self.runs, place))

    def overwriter(
        self, place: Footprint, since: int, besides: Sequence[Footprint] = ()
    ) -> int | None:
        runs, sweep = self.runs, _Sweep()
        for excused in besides:
            runs = _Sweep(_UNWRITTEN).over(runs, excused)
        sweep.over(runs, place)
        return max((write for write in sweep.seen if write > since), default=None)


class _Cycle(NamedTuple):
    """The address `a` has what `runs` has at `(a - phase) % period`."""

    period: int
    phase: int
    runs: "_Runs"

    def unrolled(self, begin: int, end: int) -> "_Runs":
        if (begin, end, self.phase) == (0, self.period, 0):
            return self.runs
        starts, fills = [], []
        for origin in range(begin - (begin - self.phase) % self.period, end, self.period):
            inside = max(begin - origin, 0), min(end - origin, self.period)
            for start, _, fill in self.runs.spans(*inside):
                starts.append(origin + start)
                fills.append(_shifted(fill, origin))
        return _Runs(tuple(starts), tuple(fills))


_Fill = int | _Cycle  # the number of a write, or a pattern of them


def _shifted(fill: _Fill, distance: int) -> _Fill:
    if isinstance(fill, int):
        return fill
    return fill._replace(phase=(fill.phase + distance) % fill.period)


class _Runs(NamedTuple):
    """Each fill reaches from its start to the next, and the last one has no end."""

    starts: tuple[int, ...]
    fills: tuple[_Fill, ...]

    @staticmethod
    def uniform(start: int, fill: _Fill) -> "_Runs":
        return _Runs((start,), (fill,))

    def spans(self, begin: int, end: int) -> Iterator[tuple[int, int, _Fill]]:
        first, stop = bisect_right(self.starts, begin), bisect_left(self.starts, end)
        inner = self.starts[first:stop]
        return zip((begin, *inner), (*inner, end), self.fills[first - 1 : stop], strict=True)

    def spliced(self, begin: int, end: int, middle: Sequence[tuple[int, int, _Fill]]) -> "_Runs":
        first, stop = bisect_left(self.starts, begin), bisect_right(self.starts, end)
        starts, _, fills = zip(*middle, strict=True)
        return _Runs(
            (*self.starts[:first], *starts, end, *self.starts[stop:]),
            (*self.fills[:first], *fills, *self.fills[stop - 1 :]),
        )


class _Sweep:
    """Visits a footprint's addresses: to give them a write, or else to note those they have."""

    def __init__(self, write: int | None = None) -> None:
        self.write = write
        self.seen: set[int] = set()

    def over(self, runs: _Runs, footprint: Footprint) -> _Runs:
        return self._within(runs, footprint, *_window(footprint))

    def _within(self, runs: _Runs, footprint: Footprint, begin: int, end: int) -> _Runs:
        first, last = _window(footprint)
        begin, end = max(begin, first), min(end, last)
        if begin >= end:
            return runs
        if not footprint.repeats:
            return self._solid(runs, begin, end)
        if end - begin <= footprint.repeats[-1][1]:
            return self._row_by_row(runs, footprint, begin, end)
        middle = [
            span
            for start, stop, fill in runs.spans(begin, end)
            for span in self._striped(fill, footprint, start, stop).spans(start, stop)
        ]
        return runs if self.write is None else runs.spliced(begin, end, middle)

    def _solid(self, runs: _Runs, begin: int, end: int) -> _Runs:
        if self.write is not None:
            return runs.spliced(begin, end, [(begin, end, self.write)])
        for start, stop, fill in runs.spans(begin, end):
            if isinstance(fill, int):
                self.seen.add(fill)
            else:
                stop = min(stop, start + fill.period)
                self._solid(fill.unrolled(start, stop), start, stop)
        return runs

    def _row_by_row(self, runs: _Runs, footprint: Footprint, begin: int, end: int) -> _Runs:
        for row in footprint.rows(begin, end):
            runs = self._within(runs, row, begin, end)
        return runs

    def _striped(self, fill: _Fill, footprint: Footprint, begin: int, end: int) -> _Runs:
        """One fill under rows that go on all through the range. One common period is enough."""
        stride = footprint.repeats[-1][1]
        own_period, phase = (1, 0) if isinstance(fill, int) else (fill.period, fill.phase)
        period = lcm(own_period, stride)
        if end - begin > period:
            rows = replace(
                footprint,
                start=(footprint.start - phase) % stride - stride,
                repeats=(*footprint.repeats[:-1], (period // stride + 1, stride)),
            )
            once = self._striped(_shifted(fill, -phase), rows, 0, period)
            return _Runs.uniform(begin, _Cycle(period, phase, once))
        if isinstance(fill, _Cycle) and own_period >= stride:
            return self._within(fill.unrolled(begin, end), footprint, begin, end)
        return self._row_by_row(_Runs.uniform(begin, fill), footprint, begin, end)


def _window(footprint: Footprint) -> tuple[int, int]:
    """Its range, widened over the gaps to whole strides, so that a Concat's parts share one."""
    start, end = footprint.start, footprint.end
    if not footprint.repeats:
        return start, end
    count, stride = footprint.repeats[-1]
    gap = start + count * stride - end
    return start - min(gap, start % stride), end + min(gap, -end % stride)
