"""Parts of a buffer at every size, known by the slices that made them.

A buffer's regions form a tree. A reshape, transpose or broadcast stays in its source's region, and
a slice is a child of it. So a region is inside its ancestors with no arithmetic, and only siblings
need a proof that they are apart or that they cover their parent.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from berth._ir.layout import Layout
from berth._ir.views import View
from berth._sizes import Size, known, product, typical

from .addresses import is_empty, last_address, not_empty
from .places import History, Part


class _Axis(NamedTuple):
    """In a nested layout these decide an element's position on the axis, under any reshape."""

    size: Size
    stride: Size


class _Cut(NamedTuple):
    axis: _Axis
    start: Size
    length: Size
    step: int

    @property
    def stop(self) -> Size:
        return self.start + self.step * (self.length - 1) + 1


def _range(cuts: frozenset[_Cut]) -> _Cut | None:
    """The only cut, if it skips nothing."""
    return cut if len(cuts) == 1 and (cut := next(iter(cuts))).step == 1 else None


@dataclass(eq=False)
class SliceNode(Part):
    layout: Layout  # of the first value that stood for it
    parent: "SliceNode | None" = None
    cuts: frozenset[_Cut] = frozenset()
    # A broadcast, or a view of one. Its slices stand for all of it, which is safe for a read.
    is_broadcast: bool = False
    _children: dict[frozenset[_Cut], "SliceNode"] = field(default_factory=dict)

    @classmethod
    def whole(cls, layout: Layout) -> Self:
        return cls(layout)

    def viewed(self, view: View, source: Layout, result: Layout) -> "SliceNode":
        if is_empty(result):
            return SliceNode(result)
        if self.is_broadcast:
            return self
        if view.kind == "broadcast" and product(result.shape) != product(source.shape):
            return SliceNode(self.layout, self, is_broadcast=True)
        if view.kind != "slice":
            return self
        axes = map(_Axis, source.shape, source.strides)
        every = map(_Cut, axes, view.starts, view.shape, view.steps)
        cuts = frozenset(cut for cut in every if cut.length != cut.axis.size)
        return self._child(cuts, result) if cuts else self

    def _child(self, cuts: frozenset[_Cut], layout: Layout) -> "SliceNode":
        """A range of a range on one axis is a sibling, however many slices it took."""
        outer, inner = _range(self.cuts), _range(cuts)
        if self.parent and outer and inner and inner.axis == (outer.length, outer.axis.stride):
            both = outer._replace(start=outer.start + inner.start, length=inner.length)
            return self.parent._child(frozenset([both]), layout)
        return self._children.setdefault(cuts, SliceNode(layout, self, cuts))

    @property
    def may_repeat(self) -> bool:
        return self.is_broadcast

    def lineage(self) -> Iterator["SliceNode"]:
        region: SliceNode | None = self
        while region:
            yield region
            region = region.parent

    def overlaps(self, other: "SliceNode") -> bool:
        if is_empty(self.layout) or is_empty(other.layout):
            return False
        if self.parent is other.parent:
            return self is other or not _are_siblings_apart(self, other)
        mine, theirs = [*self.lineage()], [*other.lineage()]
        while mine and theirs and mine[-1] is theirs[-1]:
            del mine[-1], theirs[-1]
        if not mine or not theirs:
            return True
        return not _are_siblings_apart(mine[-1], theirs[-1]) and not _are_ranges_apart(self, other)

    def is_covered_by(self, pieces: Sequence["SliceNode"]) -> bool:
        """From the leaves up: a region is covered once ranges on one axis leave no gap in it."""
        covered = dict.fromkeys(piece for piece in pieces if not piece.is_broadcast)
        if is_empty(self.layout) or any(region in covered for region in self.lineage()):
            return True
        by_depth: defaultdict[int, list[SliceNode]] = defaultdict(list)
        for piece in covered:
            by_depth[len([*piece.lineage()])].append(piece)
        ranges: dict[tuple[SliceNode | None, _Axis], list[_Cut]] = {}
        for depth in range(max(by_depth, default=0), 1, -1):
            level: dict[tuple[SliceNode | None, _Axis], list[_Cut]] = {}
            for piece in by_depth[depth]:
                if cut := _range(piece.cuts):
                    level.setdefault((piece.parent, cut.axis), []).append(cut)
            for (parent, axis), cuts in level.items():
                if parent and _leave_no_gap(cuts, 0, axis.size, parent):
                    covered[parent] = None
                    by_depth[depth - 1].append(parent)
            ranges |= level
        return any(
            region in covered
            or any(
                _leave_no_gap(ranges[region.parent, cut.axis], cut.start, cut.stop, region)
                for cut in region.cuts
                if (region.parent, cut.axis) in ranges
            )
            for region in self.lineage()
        )

    def blank_history(self) -> "WriteList":
        return WriteList()


def _are_siblings_apart(a: SliceNode, b: SliceNode) -> bool:
    pairs = [(one, other) for one in a.cuts for other in b.cuts if one.axis == other.axis]
    gaps = [gap for x, y in pairs for gap in (y.start - x.stop, x.start - y.stop)]
    return _some_gap_holds(gaps, a, b) or _are_ranges_apart(a, b)


def _are_ranges_apart(a: SliceNode, b: SliceNode) -> bool:
    pairs = ((a.layout, b.layout), (b.layout, a.layout))
    return _some_gap_holds([high.offset - last_address(low) - 1 for low, high in pairs], a, b)


def _some_gap_holds(gaps: list[Size], a: SliceNode, b: SliceNode) -> bool:
    """Whether one is never negative. A failed proof is slow, so the likeliest comes first."""
    given = not_empty(a.layout.shape + b.layout.shape)
    return 0 in gaps or any(known(gap >= 0, given) for gap in sorted(gaps, key=typical)[::-1])


def _leave_no_gap(ranges: Sequence[_Cut], start: Size, stop: Size, region: SliceNode) -> bool:
    """Between two positions on their axis, at all sizes at which the region is not empty."""
    given, reached = not_empty(region.layout.shape), start
    following = {cut.start: cut.stop for cut in ranges}
    while reached in following and reached != stop:  # as in a Concat, which so needs no proof
        reached = following.pop(reached)
    for cut in sorted(ranges, key=lambda cut: (typical(cut.start), typical(cut.length))):
        if reached == stop:
            return True
        if known(cut.start <= reached, given) and not known(cut.stop <= reached, given):
            reached = cut.stop
    return known(stop <= reached, given)


@dataclass(frozen=True, eq=False, repr=False)
class WriteList(History[SliceNode]):
    """The last write, and the list of those before it."""

    last: tuple[SliceNode, int, "WriteList"] | None = None

    def after(self, place: SliceNode, write: int) -> Self:
        return type(self)((place, write, self))

    def overwriter(
        self, place: SliceNode, since: int, besides: Sequence[SliceNode] = ()
    ) -> int | None:
        last = self.last
        while last and last[1] > since:
            written, write, earlier = last
            if written.overlaps(place) and not written.is_covered_by(besides):
                return write
            last = earlier.last
        return None
