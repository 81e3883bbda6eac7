"""Kernels with reductions: softmax, normalisations, pooling, depthwise convolutions.

A *team* of threads takes each row. Where a reduction runs along memory, a team's members are
neighbouring threads, up to a whole workgroup. Where the rows do, as in pooling, neighbouring
threads take neighbouring rows, and a team has one member unless the rows are too few.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf

from mlir.dialects import linalg

from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout, Packing, Shape
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import itemsize
from ..backend import Port
from ..indexing import address, extract
from ..kernel import combiner
from . import atomics
from .base import AmdEmitter, ceil_div, next_power_of_two, vector_width
from .box import Box, below, both, guarded, point
from .targets import ACCESS_BYTES
from .workgroup import Workgroup, rolled_fold

# A member with no more pieces than this keeps them in registers from one pass to the next.
_UNROLLED_PIECES = 4
# A member with more pieces than this is worth helping with more threads than usual.
_MANY_PIECES = 16
_USUAL_TEAM, _LARGEST_TEAM = 256, 1024
# Rows that lie side by side are read in runs of at least this many threads.
_COALESCED_THREADS = 16

_Visit = Callable[[dict[int, Linear], Scalar | None, list[Scalar]], Sequence[Scalar]]


@dataclass(frozen=True)
class _Plan:
    rows: Box
    reductions: dict[linalg.GenericOp, Box]  # over each op's own loops
    inner: Box
    team: int
    teams: int  # in a workgroup
    members_adjacent: bool
    splits: int = 1  # workgroups that share a row

    @property
    def row_blocks(self) -> int:
        return ceil_div(self.rows.pieces, self.teams)

    @property
    def longest(self) -> int:
        return max(box.pieces for box in (self.inner, *self.reductions.values()))


class RowsEmitter(AmdEmitter):
    name = "rows"

    def launch_size(self) -> tuple[int, int]:
        plan = self._plan
        return plan.row_blocks * plan.splits, plan.team * plan.teams

    def wants_split(self) -> bool:
        return atomics.can_split(self.site.kernel) and self._best_splits(self._unsplit_plan) > 1

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        """A depthwise filter gets the dimension innermost along which the threads lie."""
        kernel, rows = self.site.kernel, self._unsplit_plan.rows
        if self._unsplit_plan.members_adjacent or not rows.loops:
            return {}
        layouts: dict[int, Layout | Packing] = {}
        for read in kernel.reads:
            if read.reduction is None or read.access is None or read.tensor not in kernel.arguments:
                continue
            number = kernel.arguments.index(read.tensor)
            port = self.site.arguments[number]
            if port.is_weight and port.layout.is_dense:
                moves = [rows.loops[-1] in at.loops for at in read.access]
                order = sorted(port.layout.order, key=moves.__getitem__)
                layouts[number] = Layout.dense(port.layout.shape, order)
        return layouts

    @cached_property
    def _plan(self) -> _Plan:
        plan = self._unsplit_plan
        if atomics.may_add_atomically(self.site):
            return replace(plan, splits=self._best_splits(plan))
        return plan

    @cached_property
    def _unsplit_plan(self) -> _Plan:
        kernel, wave = self.site.kernel, self.target.wave_size
        ops = [op for op, _ in kernel.rows.reductions]
        port, strides = self._main_read(ops[0])
        rows = _ordered_box(kernel.rows.dimensions, kernel.shape, port, strides)
        result = self.site.results[0]
        inner_strides = dict(enumerate(result.layout.strides))
        inner = _ordered_box(kernel.rows.inner, kernel.shape, result, inner_strides)
        reductions = {op: self._reduction_box(op) for op in ops}
        row_stride = strides.get(rows.loops[-1], inf) if rows.loops else inf
        reduced_stride = min((s for n, s in strides.items() if n >= len(kernel.shape)), default=inf)
        rows_adjacent = row_stride < max(reduced_stride, ACCESS_BYTES / itemsize(port.element))
        is_ordered = not all(map(combiner, ops))
        if rows_adjacent or is_ordered:
            if rows.pieces < self.target.lanes // 16:
                rows = replace(rows, width=1)
            reductions = {op: replace(box, width=1) for op, box in reductions.items()}
            plan = _Plan(rows, reductions, replace(inner, width=1), 1, 1, members_adjacent=False)
            team = 1 if is_ordered else self._team_across_rows(plan)
        else:
            plan = _Plan(replace(rows, width=1), reductions, inner, 1, 1, members_adjacent=True)
            team = self._team_along_row(plan)
        size = max(team, wave, self.target.workgroup_size(plan.rows.pieces * team))
        if not plan.members_adjacent:
            size = max(size, team * min(next_power_of_two(rows.pieces), _COALESCED_THREADS))
        return replace(plan, team=team, teams=size // team)

    def _team_along_row(self, plan: _Plan) -> int:
        team = min(next_power_of_two(plan.longest), self.target.wave_size)
        while team < _USUAL_TEAM and plan.longest > team * _UNROLLED_PIECES:
            team *= 2
        return self._grown(plan, team, _MANY_PIECES, _LARGEST_TEAM)

    def _team_across_rows(self, plan: _Plan) -> int:
        side_by_side = min(next_power_of_two(plan.rows.pieces), _COALESCED_THREADS)
        return self._grown(plan, 1, _MANY_PIECES, _USUAL_TEAM // side_by_side)

    def _grown(self, plan: _Plan, team: int, pieces: int, largest: int) -> int:
        """Doubles a team while its members have over `pieces` each and some SIMDs have none."""
        while (
            team < largest
            and plan.longest > team * pieces
            and plan.rows.pieces * team < self.target.lanes
        ):
            team *= 2
        return team

    def _best_splits(self, plan: _Plan) -> int:
        """Splitting costs a launch to fill the result, so it must shorten a long loop."""
        pieces = ceil_div(plan.longest, plan.team)
        threads = plan.row_blocks * plan.team * plan.teams
        wanted = self.target.lanes * self.target.max_waves // threads
        return max(min(wanted, pieces // _UNROLLED_PIECES), 1) if pieces > _MANY_PIECES else 1

    def _main_read(self, op: linalg.GenericOp) -> tuple[Port, dict[int, int]]:
        """The largest argument that a reduction reads, and its stride in each loop of `reads`."""
        kernel = self.site.kernel
        reads = [
            (self.site.arguments[kernel.arguments.index(read.tensor)], read.access)
            for read in kernel.reads
            if read.reduction is not None and read.reduction == op
            if read.access is not None and read.tensor in kernel.arguments
        ]
        if not reads:
            return self.site.results[0], {}
        port, access = max(reads, key=lambda read: (not read[0].is_weight, read[0].layout.span))
        return port, {number: abs(step) for number, step in address(port.layout, access).terms}

    def _reduction_box(self, op: linalg.GenericOp) -> Box:
        kernel = self.site.kernel
        port, strides = self._main_read(op)
        own = {
            number: strides[at.loops[0]]
            for number, at in enumerate(kernel.reduction_loops(op))
            if at.loops and at.loops[0] in strides
        }
        extents = kernel.loops[op].reduced
        return _ordered_box(range(len(extents)), extents, port, own)

    def emit_body(self, group: Workgroup) -> None:
        kernel, plan, evaluator = self.site.kernel, self._plan, group.evaluator
        team = _Team(group, plan)
        row = point(len(kernel.shape), plan.rows.locate(evaluator, team.row))
        for op, access in kernel.rows.reductions:
            position = tuple(at.substitute(row) for at in access)
            if plan.team * plan.splits == 1:
                evaluator.element(op.results[0], position)
                continue
            total = team.reduce(op, position)
            if plan.splits > 1:
                with guarded(both(team.has_row, team.member.eq(0))):
                    atomics.add_atomically(evaluator, position, total)
                return
            initial = evaluator.element(op.outputs[0], position)
            evaluator.bind(op.result, position, team.combine(op)(initial, total))

        def store(at: dict[int, Linear], inside: Scalar | None, _: list[Scalar]) -> list[Scalar]:
            with guarded(both(team.has_row, inside)):
                evaluator.store_results(point(len(row), dict(enumerate(row)), at))
            return []

        team.sweep(plan.inner, [], store)


class _Team:
    """Threads past the last row, or a row's last piece, repeat it and discard what they find."""

    def __init__(self, group: Workgroup, plan: _Plan) -> None:
        self.group, self.plan = group, plan
        thread = group.thread
        if plan.members_adjacent:
            self.member, number = thread % plan.team, thread / plan.team
        else:
            self.member, number = thread / plan.teams, thread % plan.teams
        row = group.id / plan.splits * plan.teams + number
        self.has_row = below(row, plan.rows.pieces, plan.row_blocks * plan.teams)
        self.row = row if self.has_row is None else row.minimum(plan.rows.pieces - 1)
        self._first = group.id % plan.splits * plan.team + self.member
        self._located: dict[tuple[Shape, int, int], tuple[list[Linear], Scalar | None]] = {}

    @staticmethod
    def combine(op: linalg.GenericOp) -> Callable[[Scalar, Scalar], Scalar]:
        found = combiner(op)
        assert found
        return found.combine

    def reduce(self, op: linalg.GenericOp, position: Access) -> Scalar:
        """This workgroup's part of the total, without the initial value, in every member."""
        evaluator, plan, box = self.group.evaluator, self.plan, self.plan.reductions[op]
        found, depth = combiner(op), len(evaluator.kernel.loops[op].reduced)
        assert found

        def add(at: dict[int, Linear], inside: Scalar | None, totals: list[Scalar]) -> list[Scalar]:
            (total,) = evaluator.step(op, position + point(depth, at), totals)
            return [total if inside is None else select(inside, total, totals[0])]

        lanes = evaluator.lanes(*position, evaluator.lane(box.width))
        identity = constant(found.identity, op.result.type.element_type, lanes)
        (total,) = self.sweep(box, [identity], add)
        if box.width > 1:
            total = reduce(found.combine, (extract(total, lane) for lane in range(box.width)))
        stride = 1 if plan.members_adjacent else plan.teams
        return self.group.all_reduce(total, found.combine, plan.team, stride)

    def sweep(self, box: Box, carried: list[Scalar], visit: _Visit) -> list[Scalar]:
        """Visits this member's pieces, saying of each whether it exists."""
        step = self.plan.team * self.plan.splits
        rounds = ceil_div(box.pieces, step)

        def locate(piece: Scalar, reach: int) -> tuple[list[Linear], Scalar | None]:
            inside = below(piece, box.pieces, reach)
            piece = piece if inside is None else piece.minimum(box.pieces - 1)
            return list(box.locate(self.group.evaluator, piece).values()), inside

        def visit_round(number: int, values: list[Scalar]) -> list[Scalar]:
            # Equal boxes share variables, so that the evaluator sees that it has the elements.
            key = (box.extents, box.width, number)
            if key not in self._located:
                self._located[key] = locate(self._first + number * step, (number + 1) * step)
            position, inside = self._located[key]
            return list(visit(dict(zip(box.loops, position, strict=True)), inside, values))

        def visit_batch(counter: Scalar, values: list[Scalar]) -> list[Scalar]:
            for number in range(_UNROLLED_PIECES):
                piece = self._first + (counter * _UNROLLED_PIECES + number) * step
                position, _ = locate(piece, 0)
                values = list(visit(dict(zip(box.loops, position, strict=True)), None, values))
            return values

        # Several loads are in flight in each round of the loop.
        batches = box.pieces // (step * _UNROLLED_PIECES) if rounds > _UNROLLED_PIECES else 0
        if batches:
            carried = rolled_fold(batches, carried, visit_batch)
        for number in range(batches * _UNROLLED_PIECES, rounds):
            carried = visit_round(number, carried)
        return carried


def _ordered_box(
    loops: Sequence[int], extents: Sequence[int], port: Port, strides: dict[int, int]
) -> Box:
    """The loops in the order of a buffer's strides, with vectors if the last is contiguous."""
    order = sorted((n for n in loops if extents[n] > 1), key=lambda n: -(strides.get(n) or inf))
    if not order or strides.get(order[-1]) != 1:
        return Box.of(order, extents)
    return Box.of(order, extents, vector_width(extents[order[-1]], port.element))
