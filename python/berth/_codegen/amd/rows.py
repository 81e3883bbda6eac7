"""Kernels with reductions: softmax, normalisations, pooling, depthwise convolutions.

A *team* of threads takes each row. Where a reduction runs along memory, a team's members are
neighbouring threads, up to a whole workgroup. Where the rows do, as in pooling, neighbouring
threads take neighbouring rows, and a team has one member unless the rows are too few.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf

from mlir.dialects import linalg

from ..._ir.generic import Access, Linear
from ..._ir.kernel import KernelFunction, combiner
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..._sizes import Size, ceil_div, indicator, known, typical
from ..backend import Port
from ..indexing import address
from . import atomics
from .base import Alternative, AmdEmitter, next_power_of_two, vector_width
from .box import LoopBox, both, guarded, position_in
from .early_loads import load_early
from .targets import ACCESS_BYTES
from .team import UNROLLED_PIECES, RowsPlan, Team
from .workgroup import Workgroup, scheduled_apart

# A member with more pieces than this is worth helping with more threads than usual.
_MANY_PIECES = 16
_USUAL_TEAM, _LARGEST_TEAM = 256, 1024
# Rows that lie side by side are read in runs of at least this many threads.
_COALESCED_THREADS = 16
_FAR_LONGER = 16  # times
_WORTH_AN_ENTRY = 4  # times as many threads for a row


class RowsEmitter(AmdEmitter):
    name = "rows"

    def alternatives(self) -> list[Alternative]:
        """Rows of open length get a second plan, for when they are far longer than is typical."""
        plan = self._usual_plan
        plans: list[tuple[RowsPlan, Size]] = [(plan, 1)]
        if not known(plan.longest <= (limit := _FAR_LONGER * plan.length)):
            longer = self._plan(max(_FAR_LONGER * limit, _LARGEST_TEAM * _MANY_PIECES))
            if longer.team >= _WORTH_AN_ENTRY * plan.team:
                is_long = indicator(plan.longest > limit)
                plans = [(plan, 1 - is_long), (longer, is_long)]
        if atomics.may_add_atomically(self.site):
            plans = [(replace(each, splits=self._best_splits(each)), runs) for each, runs in plans]
        return [
            Alternative(each.workgroups, each.threads, partial(self._emit, each), runs)
            for each, runs in plans
        ]

    def wants_split(self) -> bool:
        return atomics.can_split(self.site.kernel) and self._best_splits(self._usual_plan) > 1

    @cached_property
    def _usual_plan(self) -> RowsPlan:
        return self._plan(None)

    def _plan(self, length: int | None) -> RowsPlan:
        """For rows of so many pieces, or else of the typical number."""
        kernel, wave = self.site.kernel, self.target.wave_size
        ops = [op for op, _ in kernel.rows.reductions]
        port, strides = self._main_read(ops[0])
        rows = _ordered_box(kernel, kernel.rows.dimensions, kernel.shape, port, strides)
        result = self.site.results[0]
        inner_strides = dict(enumerate(map(typical, result.layout.strides)))
        inner = _ordered_box(kernel, kernel.rows.inner, kernel.shape, result, inner_strides)
        reductions = {op: self._reduction_box(op) for op in ops}
        row_stride = strides.get(rows.loops[-1], inf) if rows.loops else inf
        reduced_stride = min((s for n, s in strides.items() if n >= len(kernel.shape)), default=inf)
        rows_adjacent = row_stride < max(reduced_stride, ACCESS_BYTES / itemsize(port.element))
        is_ordered = not all(map(combiner, ops))
        if members_adjacent := not (rows_adjacent or is_ordered):
            rows = replace(rows, width=1)
        else:
            if typical(rows.pieces) < self.target.lanes // 16:
                rows = replace(rows, width=1)
            reductions = {op: replace(box, width=1) for op, box in reductions.items()}
            inner = replace(inner, width=1)
        plan = RowsPlan(rows, reductions, inner, members_adjacent)
        plan = replace(plan, length=length or max(typical(plan.longest), 1))
        if members_adjacent:
            team = self._team_along_row(plan)
        else:
            team = 1 if is_ordered else self._team_across_rows(plan)
        size = max(team, wave, self.target.workgroup_size(rows.pieces * team))
        if not members_adjacent:
            size = max(size, team * _side_by_side(rows))
        return replace(plan, team=team, teams=size // team)

    def _team_along_row(self, plan: RowsPlan) -> int:
        team = min(next_power_of_two(plan.length), self.target.wave_size)
        while team < _USUAL_TEAM and plan.length > team * UNROLLED_PIECES:
            team *= 2
        return self._grown(plan, team, _LARGEST_TEAM)

    def _team_across_rows(self, plan: RowsPlan) -> int:
        return self._grown(plan, 1, _USUAL_TEAM // _side_by_side(plan.rows))

    def _grown(self, plan: RowsPlan, team: int, largest: int) -> int:
        """Doubles a team while its members have many pieces each and some SIMDs have none."""
        while (
            team < largest
            and plan.length > team * _MANY_PIECES
            and typical(plan.rows.pieces) * team < self.target.lanes
        ):
            team *= 2
        return team

    def _best_splits(self, plan: RowsPlan) -> int:
        """Splitting costs a launch to fill the result, so it must shorten a long loop."""
        pieces = ceil_div(plan.length, plan.team)
        threads = max(typical(plan.row_blocks), 1) * plan.threads
        wanted = min(self.target.lanes * self.target.max_waves // threads, atomics.MOST_PARTS)
        return max(min(wanted, pieces // UNROLLED_PIECES), 1) if pieces > _MANY_PIECES else 1

    def _main_read(self, op: linalg.GenericOp) -> tuple[Port, dict[int, int]]:
        """The largest argument that a reduction walks, and its stride in each loop of `reads`."""
        kernel, walks = self.site.kernel, []
        own = [number for at in kernel.reduction_loops(op) for number in at.loops]
        for read in kernel.reads:
            if read.access is not None and read.tensor in kernel.arguments:
                port = self.site.arguments[read.tensor.arg_number]
                terms = address(port.layout, read.access).terms
                strides = {n: abs(typical(step)) for n, step in terms}
                if strides.keys() & own:
                    walks.append((port, strides))
        # A gather most likely copies runs of its last dimension.
        gathered = (self.site.results[0], dict.fromkeys(own[-1:], 1))
        return max(walks, key=lambda walk: typical(walk[0].layout.span), default=gathered)

    def _reduction_box(self, op: linalg.GenericOp) -> LoopBox:
        kernel = self.site.kernel
        extents = kernel.loops[op].reduced
        if not combiner(op):
            return LoopBox.of(range(len(extents)), extents)  # in the order that it was written in
        port, strides = self._main_read(op)
        own = {
            number: strides[at.loops[0]]
            for number, at in enumerate(kernel.reduction_loops(op))
            if at.loops and at.loops[0] in strides
        }
        return _ordered_box(kernel, range(len(extents)), extents, port, own)

    def _emit(self, plan: RowsPlan, group: Workgroup) -> None:
        kernel, evaluator = self.site.kernel, group.evaluator
        team = Team(group, plan, group.id / plan.splits * plan.teams)
        row = position_in(len(kernel.shape), plan.rows.locate(evaluator, team.row))

        def result_position(inner: dict[int, Linear]) -> Access:
            return position_in(len(row), dict(enumerate(row)), inner)

        if plan.splits == 1:
            with scheduled_apart():
                load_early(evaluator, list(map(result_position, team.few_pieces(plan.inner))))
        for op, access in kernel.rows.reductions:
            position = tuple(at.substitute(row) for at in access)
            if plan.splits > 1:
                total = team.partial_total(op, position)
                with guarded(both(team.has_row, team.member.eq(0))):
                    atomics.add_atomically(evaluator, position, total)
                return
            for result, total in zip(op.results, team.totals(op, position), strict=True):
                evaluator.bind(result, position, total)

        def store(at: dict[int, Linear], inside: Scalar | None, _: list[Scalar]) -> list[Scalar]:
            with guarded(both(team.has_row, inside)):
                evaluator.store_results(result_position(at))
            return []

        team.sweep(plan.inner, [], store)


def _side_by_side(rows: LoopBox) -> int:
    return min(next_power_of_two(max(typical(rows.pieces), 1)), _COALESCED_THREADS)


def _ordered_box(
    kernel: KernelFunction,
    loops: Sequence[int],
    extents: Sequence[Size],
    port: Port,
    strides: dict[int, int],
) -> LoopBox:
    """The loops in the order of a buffer's strides, with vectors if the last is contiguous."""
    order = sorted((n for n in loops if extents[n] != 1), key=lambda n: -(strides.get(n) or inf))
    if not order or strides.get(order[-1]) != 1:
        return LoopBox.of(order, extents)
    return LoopBox.of(order, extents, vector_width(kernel, extents[order[-1]], port.element))
