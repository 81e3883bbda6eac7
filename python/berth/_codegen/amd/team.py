"""The threads that share a row of a kernel with reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from mlir.dialects import linalg

from ..._ir.control import fold
from ..._ir.generic import Access, Linear
from ..._ir.kernel import combiner
from ..._ir.layout import Shape
from ..._ir.scalar import Scalar, constant, select
from ..indexing import reduce_lanes
from .base import ceil_div
from .box import Box, below, point
from .workgroup import Workgroup

# A member with no more pieces than this keeps them in registers from one pass to the next.
UNROLLED_PIECES = 4
# A thread that is alone starts up to this many loads before it waits for one.
_UNROLLED_ALONE = 12

_Visit = Callable[[dict[int, Linear], Scalar | None, list[Scalar]], Sequence[Scalar]]


@dataclass(frozen=True)
class RowsPlan:
    """`team` threads, a power of two, share each piece of `rows`."""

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


class Team:
    """Threads past the last row, or a row's last piece, repeat it and discard what they find."""

    def __init__(self, group: Workgroup, plan: RowsPlan) -> None:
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

    def totals(self, op: linalg.GenericOp, position: Access) -> list[Scalar]:
        """The results of a reduction, in every member."""
        evaluator = self.group.evaluator
        lanes = evaluator.lanes(*position)
        initial = [evaluator.element(value, position).spread(lanes) for value in op.outputs]
        found = combiner(op)
        if found is None or (self.plan.team == 1 and self.plan.reductions[op].width == 1):
            return self._accumulate(op, position, initial)
        return [found.combine(initial[0], self.partial_total(op, position))]

    def partial_total(self, op: linalg.GenericOp, position: Access) -> Scalar:
        """This workgroup's part of the total, without the initial value, in every member."""
        evaluator, plan, found = self.group.evaluator, self.plan, combiner(op)
        assert found
        width = plan.reductions[op].width
        lanes = evaluator.lanes(*position, evaluator.lane(width))
        identity = constant(found.identity, op.result.type.element_type, lanes)
        (total,) = self._accumulate(op, position, [identity])
        total = reduce_lanes(total, found.combine) if width > 1 else total
        stride = 1 if plan.members_adjacent else plan.teams
        return self.group.all_reduce(total, found.combine, plan.team, stride)

    def _accumulate(
        self, op: linalg.GenericOp, position: Access, initial: list[Scalar]
    ) -> list[Scalar]:
        evaluator = self.group.evaluator
        depth = len(evaluator.kernel.loops[op].reduced)

        def add(at: dict[int, Linear], inside: Scalar | None, totals: list[Scalar]) -> list[Scalar]:
            stepped = evaluator.step(op, position + point(depth, at), totals)
            pairs = zip(stepped, totals, strict=True)
            return [
                new.spread(old.lanes) if inside is None else select(inside, new, old)
                for new, old in pairs
            ]

        return self.sweep(self.plan.reductions[op], initial, add)

    def few_pieces(self, box: Box) -> list[dict[int, Linear]]:
        """The positions that `sweep` will visit, if it needs no loop for them; otherwise none."""
        positions: list[dict[int, Linear]] = []

        def note(at: dict[int, Linear], _: Scalar | None, nothing: list[Scalar]) -> list[Scalar]:
            positions.append(at)
            return nothing

        if box.pieces <= self.plan.team * UNROLLED_PIECES:
            self.sweep(box, [], note)
        return positions

    def sweep(self, box: Box, carried: list[Scalar], visit: _Visit) -> list[Scalar]:
        """Visits this member's pieces, saying of each whether it exists."""
        step = self.plan.team * self.plan.splits
        if step == 1 and box.width == 1:
            return self._walk(box, [], carried, visit)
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
            for number in range(UNROLLED_PIECES):
                piece = self._first + (counter.unsigned() * UNROLLED_PIECES + number) * step
                position, _ = locate(piece, 0)
                values = list(visit(dict(zip(box.loops, position, strict=True)), None, values))
            return values

        # Several loads are in flight in each round of the loop.
        batches = box.pieces // (step * UNROLLED_PIECES) if rounds > UNROLLED_PIECES else 0
        if batches:
            carried = fold(0, batches, carried, visit_batch)
        for number in range(batches * UNROLLED_PIECES, rounds):
            carried = visit_round(number, carried)
        return carried

    def _walk(
        self, box: Box, outer: list[Linear], carried: list[Scalar], visit: _Visit
    ) -> list[Scalar]:
        """Visits in order the positions that start with `outer`, without dividing an index."""
        evaluator, rest = self.group.evaluator, box.extents[len(outer) :]
        if prod(rest) <= _UNROLLED_ALONE:
            for inner in product(*map(range, rest)):
                position = [*outer, *(Linear((), at) for at in inner)]
                carried = list(visit(dict(zip(box.loops, position, strict=True)), None, carried))
            return carried
        together = max(_UNROLLED_ALONE // prod(rest[1:]), 1)
        batches = rest[0] // together

        def walk_from(first: Linear, count: int, values: list[Scalar]) -> list[Scalar]:
            for number in range(count):
                values = self._walk(box, [*outer, first + number], values, visit)
            return values

        def walk_batch(counter: Scalar, values: list[Scalar]) -> list[Scalar]:
            return walk_from(evaluator.variable(counter, batches) * together, together, values)

        carried = fold(0, batches, carried, walk_batch)
        return walk_from(Linear((), batches * together), rest[0] % together, carried)
