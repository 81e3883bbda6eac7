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
from .places import History, Place


class _Axis(NamedTuple):
    """In a nested layout these decide an element's position on the axis, under any reshape."""

    size: Size
    stride: Size


class _Cut(NamedTuple):
    axis: _Axis
    start: Size
    count: Size
    step: int

    @property
    def stop(self) -> Size:
        return self.start + self.step * (self.count - 1) + 1


@dataclass(eq=False)
class Region(Place):
    layout: Layout  # of the first value that stood for it
    parent: "Region | None" = None
    cuts: frozenset[_Cut] = frozenset()
    # A broadcast, or a view of one. Its slices stand for all of it, which is safe for a read.
    is_broadcast: bool = False
    _children: dict[frozenset[_Cut], "Region"] = field(default_factory=dict)

    @classmethod
    def whole(cls, layout: Layout) -> Self:
        return cls(layout)

    def viewed(self, view: View, source: Layout, result: Layout) -> "Region":
        if is_empty(result):
            return Region(result)
        if self.is_broadcast:
            return self
        if view.kind == "broadcast" and product(result.shape) != product(source.shape):
            return Region(self.layout, self, is_broadcast=True)
        if view.kind != "slice":
            return self
        axes = map(_Axis, source.shape, source.strides)
        every = map(_Cut, axes, view.starts, view.shape, view.steps)
        cuts = frozenset(cut for cut in every if cut.count != cut.axis.size)
        return self._children.setdefault(cuts, Region(result, self, cuts)) if cuts else self

    @property
    def may_repeat(self) -> bool:
        return self.is_broadcast

    def lineage(self) -> Iterator["Region"]:
        region: Region | None = self
        while region:
            yield region
            region = region.parent

    def overlaps(self, other: "Region") -> bool:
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

    def is_covered_by(self, pieces: Sequence["Region"]) -> bool:
        """A region is covered once its covered children fill it along one axis."""
        covered = dict.fromkeys(piece for piece in pieces if not piece.is_broadcast)
        by_depth: defaultdict[int, list[Region]] = defaultdict(list)
        for piece in covered:
            by_depth[len([*piece.lineage()])].append(piece)
        for depth in range(max(by_depth, default=0), 1, -1):
            rows: defaultdict[tuple[Region, _Axis], list[_Cut]] = defaultdict(list)
            for piece in by_depth[depth]:
                if piece.parent and len(piece.cuts) == 1:
                    (cut,) = piece.cuts
                    rows[piece.parent, cut.axis].append(cut)
            for (parent, axis), cuts in rows.items():
                if _fill_axis(cuts, axis.size, parent):
                    covered[parent] = None
                    by_depth[depth - 1].append(parent)
        return is_empty(self.layout) or any(region in covered for region in self.lineage())

    def blank_history(self) -> "WriteList":
        return WriteList()


def _are_siblings_apart(a: Region, b: Region) -> bool:
    given = not_empty(a.layout.shape + b.layout.shape)
    return any(
        known(one.stop <= other.start, given) or known(other.stop <= one.start, given)
        for one in a.cuts
        for other in b.cuts
        if one.axis == other.axis
    ) or _are_ranges_apart(a, b)


def _are_ranges_apart(a: Region, b: Region) -> bool:
    given = not_empty(a.layout.shape + b.layout.shape)
    pairs = ((a.layout, b.layout), (b.layout, a.layout))
    return any(known(last_address(low) < high.offset, given) for low, high in pairs)


def _fill_axis(cuts: Sequence[_Cut], size: Size, parent: Region) -> bool:
    given, reached = not_empty(parent.layout.shape), 0
    solid = (cut for cut in cuts if cut.step == 1)
    for cut in sorted(solid, key=lambda cut: (typical(cut.start), typical(cut.count))):
        if known(cut.start <= reached, given) and not known(cut.stop <= reached, given):
            reached = cut.stop
    return known(size <= reached, given)


@dataclass(frozen=True, eq=False, repr=False)
class WriteList(History[Region]):
    """The last write, and the list of those before it."""

    last: tuple[Region, int, "WriteList"] | None = None

    def after(self, place: Region, write: int) -> Self:
        return type(self)((place, write, self))

    def overwriter(self, place: Region, since: int, besides: Sequence[Region] = ()) -> int | None:
        last = self.last
        while last and last[1] > since:
            written, write, earlier = last
            if written.overlaps(place) and not written.is_covered_by(besides):
                return write
            last = earlier.last
        return None
