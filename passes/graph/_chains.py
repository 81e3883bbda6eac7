"""Shortens chains of views, and rids them of reshapes that would need a copy.

Reshapes, transposes and broadcasts only rearrange *factors*: the pieces into which they split the
source's dimensions. Any run of them is thus one split, one transpose, one broadcast and one merge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from mlir import ir

from berth._ir import ops
from berth._ir.layout import Layout
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Shape, Size, exact_quotient

MAX_VIEWS = 12


@dataclass(frozen=True)
class _Factor:
    size: Size
    place: tuple[int, ...] | None  # sorts as the factors lie in the source; None for a broadcast

    def split(self, outer: Size) -> list["_Factor"]:
        sizes = enumerate((outer, self.size // outer))
        return [_Factor(size, self.place and (*self.place, half)) for half, size in sizes]


class _Run:
    """Views of a tensor of shape `source`, and its factors in the order that they leave."""

    def __init__(self, source: Shape) -> None:
        self.source = self.shape = source
        self.views: list[View] = []
        self.factors = [_Factor(size, (dim,)) for dim, size in enumerate(source) if size != 1]

    def groups(self) -> list[list[_Factor]] | None:
        """The factors of each dimension; None if a reshape has cut across them."""
        pending = list(self.factors)
        groups: list[list[_Factor]] = [[] for _ in self.shape]
        for group, size in zip(groups, self.shape, strict=True):
            while size != 1:
                if exact_quotient(size, pending[0].size) is None:
                    if exact_quotient(pending[0].size, size) is None:
                        return None
                    pending[:1] = pending[0].split(size)
                group.append(pending.pop(0))
                size //= group[-1].size
        return groups

    def extend(self, view: View) -> bool:
        """Takes any view but a slice. False if it moves dimensions that cut across factors."""
        if view.kind != "reshape":
            if (groups := self.groups()) is None:
                return False
            if view.kind == "transpose":
                groups = [groups[dim] for dim in view.permutation]
            else:
                groups = _broadcast(groups, view.shape)
            self.factors = list(chain.from_iterable(groups))
        self.views.append(view)
        self.shape = view.shape
        return True

    def best_views(self) -> list[View]:
        real = [factor for factor in self.factors if factor.place]
        split = sorted(real, key=lambda factor: factor.place or ())
        order = tuple(map(split.index, real))
        canonical = [
            View("reshape", tuple(factor.size for factor in split)),
            View("transpose", tuple(factor.size for factor in real), order),
            View("reshape", tuple(factor.size if factor.place else 1 for factor in self.factors)),
            View("broadcast", tuple(factor.size for factor in self.factors)),
            View("reshape", self.shape),
        ]
        choices = (_tidy(self.source, views) for views in (self.views, canonical))
        return min(choices, key=lambda views: (count_copies(self.source, views), len(views)))


def _broadcast(groups: list[list[_Factor]], shape: Shape) -> list[list[_Factor]]:
    aligned = [*([] for _ in shape[len(groups) :]), *groups]
    return [
        [_Factor(size, None)] if size != 1 and not group else group
        for group, size in zip(aligned, shape, strict=True)
    ]


def _runs(source: Shape, views: Sequence[View]) -> list[_Run | View]:
    """Ends with a run. Slices, and broadcasts that depend on the run, stand between runs."""
    parts: list[_Run | View] = [run := _Run(source)]
    for view in _tidy(source, views):
        if view.kind == "slice" or view.may_broadcast(run.shape):
            parts += [view, run := _Run(view.shape)]
        elif not run.extend(view):
            parts.append(run := _Run(run.shape))
            run.extend(view)
    return parts


def shortest(source: Shape, views: Sequence[View]) -> list[View]:
    parts = (p.best_views() if isinstance(p, _Run) else [p] for p in _runs(source, views))
    return _tidy(source, list(chain.from_iterable(parts)))


def merged_sizes(source: Shape, views: Sequence[View]) -> list[Shape] | None:
    """For each dimension of the last view, the sizes that reshapes have merged into it."""
    last = _runs(source, views)[-1]
    groups = last.groups() if isinstance(last, _Run) else None
    return [tuple(factor.size for factor in group) for group in groups] if groups else None


def count_copies(source: Shape, views: Sequence[View]) -> int:
    """How many of the views have no strided form, if the source is row-major."""
    layout, copies = Layout.dense(source), 0
    for view in views:
        strided = view.layout(layout)
        layout, copies = strided or Layout.dense(view.shape), copies + (strided is None)
    return copies


def last_views(value: ir.Value) -> tuple[ir.Value, list[View]]:
    """Like `view_chain`, but bounded, so that a chain that can't be shortened takes linear time."""
    views: list[View] = []
    while isinstance(value.owner, ops.ViewOp) and len(views) < MAX_VIEWS:
        views.insert(0, View.of(value.owner))
        value = value.owner.source
    return value, views


def viewed(value: ir.Value, views: Sequence[View]) -> ir.Value:
    """Builds the shortest chain for these views of `value`, which may be a view itself."""
    value, earlier = last_views(value)
    for view in shortest(shape_of(value), [*earlier, *views]):
        value = view.build(value)
    return value


def _tidy(source: Shape, views: Sequence[View]) -> list[View]:
    """Merges neighbours of one kind, and drops views that change nothing."""
    kept: list[View] = []
    for view in views:
        if kept and kept[-1].kind == view.kind and not view.may_broadcast(kept[-1].shape):
            view = _combined(kept.pop(), view)
        is_in_order = list(view.permutation) == sorted(view.permutation)
        if view.shape != (kept[-1].shape if kept else source) or not is_in_order:
            kept.append(view)
    return kept


def _combined(first: View, second: View) -> View:
    dims = range(len(second.starts))
    return View(
        second.kind,
        second.shape,
        permutation=tuple(first.permutation[dim] for dim in second.permutation),
        starts=tuple(first.starts[dim] + first.steps[dim] * second.starts[dim] for dim in dims),
        steps=tuple(first.steps[dim] * second.steps[dim] for dim in dims),
    )
