"""Kernels with reductions: softmax, normalisations, pooling, depthwise convolutions.

A *team* of threads takes each row. Where a reduction runs along memory, a team's members are
neighbouring threads, up to a whole workgroup. Where the rows do, as in pooling, neighbouring
threads take neighbouring rows, and a team has one member unless the rows are too few.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf

from mlir.dialects import linalg

from ..._ir.generic import Access, Linear
from ..._ir.kernel import KernelFunction, combiner
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..backend import Port
from ..indexing import address
from . import atomics
from .base import AmdEmitter, ceil_div, next_power_of_two, vector_width
from .box import Box, both, guarded, point
from .early_loads import load_early
from .targets import ACCESS_BYTES
from .team import UNROLLED_PIECES, RowsPlan, Team
from .workgroup import Workgroup

# A member with more pieces than this is worth helping with more threads than usual.
_MANY_PIECES = 16
_USUAL_TEAM, _LARGEST_TEAM = 256, 1024
# Rows that lie side by side are read in runs of at least this many threads.
_COALESCED_THREADS = 16


class RowsEmitter(AmdEmitter):
    name = "rows"

    def launch_size(self) -> tuple[int, int]:
        plan = self._plan
        return plan.row_blocks * plan.splits, plan.team * plan.teams

    def wants_split(self) -> bool:
        return atomics.can_split(self.site.kernel) and self._best_splits(self._unsplit_plan) > 1

    @cached_property
    def _plan(self) -> RowsPlan:
        plan = self._unsplit_plan
        if atomics.may_add_atomically(self.site):
            return replace(plan, splits=self._best_splits(plan))
        return plan

    @cached_property
    def _unsplit_plan(self) -> RowsPlan:
        kernel, wave = self.site.kernel, self.target.wave_size
        ops = [op for op, _ in kernel.rows.reductions]
        port, strides = self._main_read(ops[0])
        rows = _ordered_box(kernel, kernel.rows.dimensions, kernel.shape, port, strides)
        result = self.site.results[0]
        inner_strides = dict(enumerate(result.layout.strides))
        inner = _ordered_box(kernel, kernel.rows.inner, kernel.shape, result, inner_strides)
        reductions = {op: self._reduction_box(op) for op in ops}
        row_stride = strides.get(rows.loops[-1], inf) if rows.loops else inf
        reduced_stride = min((s for n, s in strides.items() if n >= len(kernel.shape)), default=inf)
        rows_adjacent = row_stride < max(reduced_stride, ACCESS_BYTES / itemsize(port.element))
        is_ordered = not all(map(combiner, ops))
        if rows_adjacent or is_ordered:
            if rows.pieces < self.target.lanes // 16:
                rows = replace(rows, width=1)
            reductions = {op: replace(box, width=1) for op, box in reductions.items()}
            plan = RowsPlan(rows, reductions, replace(inner, width=1), 1, 1, members_adjacent=False)
            team = 1 if is_ordered else self._team_across_rows(plan)
        else:
            plan = RowsPlan(replace(rows, width=1), reductions, inner, 1, 1, members_adjacent=True)
            team = self._team_along_row(plan)
        size = max(team, wave, self.target.workgroup_size(plan.rows.pieces * team))
        if not plan.members_adjacent:
            size = max(size, team * min(next_power_of_two(rows.pieces), _COALESCED_THREADS))
        return replace(plan, team=team, teams=size // team)

    def _team_along_row(self, plan: RowsPlan) -> int:
        team = min(next_power_of_two(plan.longest), self.target.wave_size)
        while team < _USUAL_TEAM and plan.longest > team * UNROLLED_PIECES:
            team *= 2
        return self._grown(plan, team, _MANY_PIECES, _LARGEST_TEAM)

    def _team_across_rows(self, plan: RowsPlan) -> int:
        side_by_side = min(next_power_of_two(plan.rows.pieces), _COALESCED_THREADS)
        return self._grown(plan, 1, _MANY_PIECES, _USUAL_TEAM // side_by_side)

    def _grown(self, plan: RowsPlan, team: int, pieces: int, largest: int) -> int:
        """Doubles a team while its members have over `pieces` each and some SIMDs have none."""
        while (
            team < largest
            and plan.longest > team * pieces
            and plan.rows.pieces * team < self.target.lanes
        ):
            team *= 2
        return team

    def _best_splits(self, plan: RowsPlan) -> int:
        """Splitting costs a launch to fill the result, so it must shorten a long loop."""
        pieces = ceil_div(plan.longest, plan.team)
        threads = plan.row_blocks * plan.team * plan.teams
        wanted = self.target.lanes * self.target.max_waves // threads
        return max(min(wanted, pieces // UNROLLED_PIECES), 1) if pieces > _MANY_PIECES else 1

    def _main_read(self, op: linalg.GenericOp) -> tuple[Port, dict[int, int]]:
        """The largest argument that a reduction walks, and its stride in each loop of `reads`."""
        kernel, walks = self.site.kernel, []
        own = [number for at in kernel.reduction_loops(op) for number in at.loops]
        for read in kernel.reads:
            if read.access is not None and read.tensor in kernel.arguments:
                port = self.site.arguments[read.tensor.arg_number]
                strides = {n: abs(step) for n, step in address(port.layout, read.access).terms}
                if strides.keys() & own:
                    walks.append((port, strides))
        # A gather most likely copies runs of its last dimension.
        gathered = (self.site.results[0], dict.fromkeys(own[-1:], 1))
        return max(walks, key=lambda walk: walk[0].layout.span, default=gathered)

    def _reduction_box(self, op: linalg.GenericOp) -> Box:
        kernel = self.site.kernel
        extents = kernel.loops[op].reduced
        if not combiner(op):
            return Box.of(range(len(extents)), extents)  # in the order that it was written in
        port, strides = self._main_read(op)
        own = {
            number: strides[at.loops[0]]
            for number, at in enumerate(kernel.reduction_loops(op))
            if at.loops and at.loops[0] in strides
        }
        return _ordered_box(kernel, range(len(extents)), extents, port, own)

    def emit_body(self, group: Workgroup) -> None:
        kernel, plan, evaluator = self.site.kernel, self._plan, group.evaluator
        team = Team(group, plan)
        row = point(len(kernel.shape), plan.rows.locate(evaluator, team.row))

        def result_position(inner: dict[int, Linear]) -> Access:
            return point(len(row), dict(enumerate(row)), inner)

        if plan.splits == 1:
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


def _ordered_box(
    kernel: KernelFunction,
    loops: Sequence[int],
    extents: Sequence[int],
    port: Port,
    strides: dict[int, int],
) -> Box:
    """The loops in the order of a buffer's strides, with vectors if the last is contiguous."""
    order = sorted((n for n in loops if extents[n] > 1), key=lambda n: -(strides.get(n) or inf))
    if not order or strides.get(order[-1]) != 1:
        return Box.of(order, extents)
    return Box.of(order, extents, vector_width(kernel, extents[order[-1]], port.element))
