"""Turns an allocation into a view of another buffer: what elide-copies and reuse-in-place share.

A placement answers whether the types allow it. Whether the lifetimes do is for its user to ask.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops
from berth._ir.arena import is_placed
from berth._ir.flow import bodies
from berth._ir.layout import Layout
from berth._ir.views import View

from ._aliases import AliasAnalysis, RootBuffer, Touch, aliased, aliased_operands
from ._overlap import layouts_overlap

# Bounds the work for one part of a Concat, which would otherwise grow with the number of parts.
_MOST_ACCESSES = 128


@dataclass(frozen=True)
class Placement:
    """The allocation `guest` as the views `path` of `target`, which is an alias of `host`."""

    aliases: AliasAnalysis
    guest: RootBuffer
    host: RootBuffer
    target: ir.Value
    path: list[View]
    layouts: dict[ir.Value, Layout]  # of the guest's aliases that change, sources first

    @classmethod
    def find(
        cls, aliases: AliasAnalysis, op: ir.OpView, value: ir.Value, target: ir.Value
    ) -> Self | None:
        """Puts the allocation behind `value` where its elements are `target`'s, in logical order.

        Both are operands of `op`. An allocation from outside `op`'s branch stays where it is,
        since the other branch may count on that.
        """
        guest, host = aliases.buffer(value), aliases.buffer(target)
        if not guest.is_allocation or guest is host or not all(map(is_settled, (guest, host))):
            return None
        if guest.root.owner.operation.block != op.operation.block:
            return None
        if value.type.element_type != target.type.element_type:
            return None
        if guest.lifetime.start <= aliases.usable_from(target):
            return None
        whole, seen, layout = Layout.of(guest.root), Layout.of(value), Layout.of(target)
        if not (seen.count == whole.count != 0 and seen.is_dense and whole.is_dense):
            return None
        path = views_back(layout, seen, whole)
        for view in path:
            if (viewed := view.layout(layout)) is None:
                return None
            layout = viewed
        layouts = layouts_below(guest.root, layout)
        return None if layouts is None else cls(aliases, guest, host, target, path, layouts)

    def is_target_used(self, times: range, counts: Callable[[Touch], bool] | None = None) -> bool:
        """Whether the host's own aliases touch the target's elements at any of these times.

        With too many accesses to look at, they are taken to.
        """
        target, accesses = Layout.of(self.target), self.host.during(times)
        return len(accesses) > _MOST_ACCESSES or any(
            layouts_overlap(Layout.of(access.value), target)
            for access in accesses
            if counts is None or counts(access)
        )

    def makes_needless(self, access: Touch) -> bool:
        """Whether it is a copy from the host to the guest that would then move nothing."""
        copy = access.op
        if not isinstance(copy, ops.CopyOp) or self.aliases.buffer(copy.result) is not self.guest:
            return False
        landing = self.layouts.get(copy.destination, Layout.of(copy.destination))
        return landing == Layout.of(copy.source)

    def apply(self, rewriter: PatternRewriter) -> None:
        allocation = self.guest.root
        value, path = self._early_alias()
        time = self.aliases.defined_at(value)
        with _just_after(value), allocation.owner.location:
            for view in (*path, *self.path):
                value = view.build(value)
                self.aliases.add(value, self.host, time)
        set_layouts(self.layouts)
        buffers.retype(allocation, value.type)
        self.aliases.move(self.guest, self.host)
        rewriter.replace_op(allocation.owner, [value])

    def _early_alias(self) -> tuple[ir.Value, list[View]]:
        """An alias of the host that is defined before the guest, and its views to the target."""
        value, path = self.target, []
        deadline = self.aliases.defined_at(self.guest.root)
        while value != self.host.root and self.aliases.defined_at(value) >= deadline:
            if isinstance(value.owner, ops.ViewOp):
                path.append(View.of(value.owner))
            value = aliased(value)
        if self.host.is_allocation and self.aliases.defined_at(value) >= deadline:
            self._hoist_host()
        return value, path[::-1]

    def _hoist_host(self) -> None:
        """Moves it to the top of its block, so that nested buffers need not move it again."""
        allocation = self.host.root.owner
        block = allocation.operation.block
        if (first := next(iter(block))) != allocation:
            allocation.move_before(first)
        time = self.aliases.time(block.owner) if bodies(block.owner) else -1
        self.aliases.add(self.host.root, self.host, time)


def layouts_below(value: ir.Value, layout: Layout) -> dict[ir.Value, Layout] | None:
    """The aliases that change if `value` takes `layout`; None if some user would need a copy."""
    changed = {}
    pending = [(value, layout)]
    while pending:
        value, layout = pending.pop()
        if value in changed or Layout.of(value) == layout:
            continue
        changed[value] = layout
        for op in map(buffers.user, value.uses):
            followed = View.of(op).layout(layout) if isinstance(op, ops.ViewOp) else layout
            if followed is None or not _can_take(op, layout):
                return None
            pairs = zip(aliased_operands(op), op.results, strict=False)
            pending += [(result, followed) for operand, result in pairs if operand == value]
    return changed


def _can_take(op: ir.OpView, layout: Layout) -> bool:
    """A box's bytes are in row-major order."""
    is_row_major = layout.at_offset(0) == Layout.dense(layout.shape)
    return is_row_major or not isinstance(op, ops.PutOp | ops.TakeOp)


def set_layouts(layouts: dict[ir.Value, Layout]) -> None:
    for value, layout in layouts.items():
        buffers.retype(value, layout.memref(value.type.element_type))


def is_settled(buffer: RootBuffer) -> bool:
    """Whether its types are true, and it has no place in an arena yet."""
    is_planned = buffer.is_allocation and is_placed(buffer.root.owner)
    return not (buffer.is_stale or is_planned)


def views_back(target: Layout, seen: Layout, whole: Layout) -> list[View]:
    """The views of `target` that undo whichever reshapes and transposes made `seen` of `whole`."""
    steps = [View("reshape", seen.shape)]
    if seen != whole:
        there, back = _to_memory_order(seen), _to_memory_order(whole)
        steps += [there, View("reshape", back.shape), back.inverse(whole.shape) or back]
    path: list[View] = []
    for view in steps:
        if view.kind == "transpose" and list(view.permutation) == sorted(view.permutation):
            continue
        if view.kind == "reshape" and path and path[-1].kind == "reshape":
            path.pop()
        if view.kind != "reshape" or view.shape != (path[-1] if path else target).shape:
            path.append(view)
    return path


def _to_memory_order(layout: Layout) -> View:
    is_row_major = layout == Layout.dense(layout.shape)
    order = tuple(range(len(layout.shape))) if is_row_major else layout.order
    return View("transpose", tuple(layout.shape[dim] for dim in order), order)


def _just_after(value: ir.Value) -> ir.InsertionPoint:
    if isinstance(value, ir.BlockArgument):
        return ir.InsertionPoint.at_block_begin(value.owner)
    return ir.InsertionPoint.after(value.owner)
