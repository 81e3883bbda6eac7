"""The threads that share a row of a kernel with reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod

from mlir.dialects import linalg

from ..._ir.control import fold
from ..._ir.generic import Access, Linear
from ..._ir.kernel import combiner
from ..._ir.scalar import Scalar, constant, select
from ..._sizes import Shape, Size, ceil_div, maximum
from ..indexing import reduce_lanes
from ..long_sums import drifts, f64
from .box import LoopBox, below, position_in
from .workgroup import Workgroup

# A member with no more pieces than this keeps them in registers from one pass to the next.
UNROLLED_PIECES = 4
# A thread that is alone starts up to this many loads before it waits for one.
_UNROLLED_ALONE = 12

_Visit = Callable[[dict[int, Linear], Scalar | None, list[Scalar]], Sequence[Scalar]]
_Settle = Callable[[list[Scalar]], list[Scalar]]


@dataclass(frozen=True)
class RowsPlan:
    """`team` threads, a power of two, share each piece of `rows`."""

    rows: LoopBox
    reductions: dict[linalg.GenericOp, LoopBox]  # over each op's own loops
    inner: LoopBox
    members_adjacent: bool
    length: int = 1  # what `longest` was taken to be
    team: int = 1
    teams: int = 1  # in a workgroup
    rounds: int = 1  # in which a workgroup takes the next rows
    splits: int = 1  # workgroups that share a row

    @property
    def row_blocks(self) -> Size:
        return ceil_div(self.rows.pieces, self.teams)

    @property
    def reach(self) -> Size:
        """No team's row lies at or past this."""
        block = self.teams * self.rounds
        return ceil_div(self.rows.pieces, block) * block

    @property
    def workgroups(self) -> Size:
        return self.row_blocks * self.splits

    @property
    def threads(self) -> int:
        return self.team * self.teams

    @property
    def longest(self) -> Size:
        return maximum(*(box.pieces for box in (self.inner, *self.reductions.values())))


class Team:
    """Threads past the last row, or a row's last piece, repeat it and discard what they find."""

    def __init__(
        self,
        group: Workgroup,
        plan: RowsPlan,
        first_row: Scalar,
        unrolled: int = UNROLLED_PIECES,
    ) -> None:
        self.group, self.plan, self._unrolled = group, plan, unrolled
        thread = group.thread
        if plan.members_adjacent:
            self.member, number = thread % plan.team, thread / plan.team
        else:
            self.member, number = thread / plan.teams, thread % plan.teams
        row = first_row + number
        self.has_row = below(row, plan.rows.pieces, plan.reach)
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
            stepped = evaluator.step(op, position + position_in(depth, at), totals)
            pairs = zip(stepped, totals, strict=True)
            return [
                new.spread(old.lanes) if inside is None else select(inside, new, old)
                for new, old in pairs
            ]

        box = self.plan.reductions[op]
        if not drifts(op, ceil_div(box.pieces, self.plan.team * self.plan.splits)):
            return self.sweep(box, initial, add)

        def add_to_block(
            at: dict[int, Linear], inside: Scalar | None, sums: list[Scalar]
        ) -> list[Scalar]:
            return [*add(at, inside, sums[:1]), sums[1]]

        def end_block(sums: list[Scalar]) -> list[Scalar]:
            return [sums[0].like(0), sums[1] + sums[0].cast(sums[1].element)]

        (start,) = initial
        sums = self.sweep(box, [start.like(0), start.cast(f64())], add_to_block, end_block)
        return [end_block(sums)[1].cast(start.element)]

    def few_pieces(self, box: LoopBox) -> list[dict[int, Linear]]:
        """The positions that `sweep` will visit, if it needs no loop for them; otherwise none."""
        positions: list[dict[int, Linear]] = []

        def note(at: dict[int, Linear], _: Scalar | None, nothing: list[Scalar]) -> list[Scalar]:
            positions.append(at)
            return nothing

        if isinstance(box.pieces, int) and box.pieces <= self.plan.team * self._unrolled:
            self.sweep(box, [], note)
        return positions

    def sweep(
        self, box: LoopBox, carried: list[Scalar], visit: _Visit, settle: _Settle = list
    ) -> list[Scalar]:
        """Visits this member's pieces, saying of each whether it exists.

        `settle` ends each round of a loop, and so comes after every few pieces.
        """
        step = self.plan.team * self.plan.splits
        if step == 1 and box.width == 1:
            return self._walk(box, [], carried, visit, settle)
        rounds, together = ceil_div(box.pieces, step), self._unrolled

        def locate(piece: Scalar, reach: Size) -> tuple[list[Linear], Scalar | None]:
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

        def visit_batch(reach: Size, counter: Scalar, values: list[Scalar]) -> list[Scalar]:
            """Several loads are in flight in each round of the loop."""
            for number in range(together):
                piece = self._first + (counter.unsigned() * together + number) * step
                position, inside = locate(piece, reach)
                values = list(visit(dict(zip(box.loops, position, strict=True)), inside, values))
            return settle(values)

        if not isinstance(rounds, int):
            together = min(together, ceil_div(self.plan.length, step))
            batches = ceil_div(box.pieces, step * together)
            return fold(0, batches, carried, partial(visit_batch, batches * together * step))
        batches = box.pieces // (step * together) if rounds > together else 0
        if batches:
            carried = fold(0, batches, carried, partial(visit_batch, 0))
        for number in range(batches * together, rounds):
            carried = visit_round(number, carried)
        return carried

    def _walk(
        self,
        box: LoopBox,
        outer: list[Linear],
        carried: list[Scalar],
        visit: _Visit,
        settle: _Settle,
    ) -> list[Scalar]:
        """Visits in order the positions that start with `outer`, without dividing an index."""
        evaluator, rest = self.group.evaluator, box.extents[len(outer) :]
        if isinstance(count := prod(rest), int) and count <= _UNROLLED_ALONE:
            for inner in product(*map(range, map(int, rest))):
                position = [*outer, *(Linear((), at) for at in inner)]
                carried = list(visit(dict(zip(box.loops, position, strict=True)), None, carried))
            return carried
        each = prod(rest[1:])
        together = max(_UNROLLED_ALONE // each, 1) if isinstance(each, int) else 1
        batches, left = rest[0] // together, rest[0] % together

        def walk_from(first: Linear, count: int, values: list[Scalar]) -> list[Scalar]:
            for number in range(count):
                values = self._walk(box, [*outer, first + number], values, visit, settle)
            return values

        def walk_batch(counter: Scalar, values: list[Scalar]) -> list[Scalar]:
            first = evaluator.variable(counter, batches) * together
            return settle(walk_from(first, together, values))

        def walk_one(at: Scalar, values: list[Scalar]) -> list[Scalar]:
            return walk_from(evaluator.variable(at, rest[0]), 1, values)

        carried = fold(0, batches, carried, walk_batch)
        if isinstance(left, int):
            return walk_from(Linear((), batches * together), left, carried)
        return fold(batches * together, rest[0], carried, walk_one)
