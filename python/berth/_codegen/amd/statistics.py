"""The reductions of a normalisation that a product has absorbed, for one workgroup's rows."""

from collections.abc import Sequence
from typing import Protocol

from mlir.dialects import linalg

from ..._ir.control import when
from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from .box import LoopBox, position_in
from .team import RowsPlan, Team
from .workgroup import Workgroup

UNROLLED_PIECES = 12  # of a thread: so many loads start at once

Reductions = Sequence[tuple[linalg.GenericOp, Access, LoopBox]]


def row_number(rows: LoopBox, loops: Access) -> Linear:
    number = Linear()
    for loop, extent in zip(rows.loops, rows.extents, strict=True):
        number = number * extent + loops[loop]
    return number


class Statistics(Protocol):
    def compute(self) -> None: ...

    def bind(self, loops: Access) -> None:
        """Lets the evaluator find the totals for a position of the product in this block."""


class RowStatistics:
    """The block has `count` of the `rows`, from number `first` on."""

    def __init__(
        self,
        group: Workgroup,
        reductions: Reductions,
        rows: LoopBox,
        first: Scalar,
        count: int,
    ) -> None:
        self._group, self._reductions, self._rows = group, reductions, rows
        self._first, self._count = first, count
        self._start = group.evaluator.variable(first)
        self._tables = [group.shared(count, op.result.type.element_type) for op, *_ in reductions]

    def compute(self) -> None:
        """A team of neighbouring threads takes each row, and leaves its totals in LDS."""
        if not self._reductions:
            return
        group, evaluator = self._group, self._group.evaluator
        teams, boxes = min(self._count, group.size), {op: box for op, _, box in self._reductions}
        size, rounds = group.size // teams, self._count // teams
        plan = RowsPlan(
            self._rows, boxes, LoopBox((), ()), True, size * UNROLLED_PIECES, size, teams, rounds
        )
        for done in range(0, self._count, teams):
            team = Team(group, plan, self._first + done, UNROLLED_PIECES)
            row = position_in(len(evaluator.kernel.shape), self._rows.locate(evaluator, team.row))
            for (op, access, _), table in zip(self._reductions, self._tables, strict=True):
                position = tuple(at.substitute(row) for at in access)
                (total,) = team.totals(op, position)
                evaluator.bind(op.result, position, total)
                with when(team.member.eq(0)):
                    table.store(evaluator.variable(group.thread / size) + done, total)
        group.barrier()

    def bind(self, loops: Access) -> None:
        number = row_number(self._rows, loops)
        for (op, access, _), table in zip(self._reductions, self._tables, strict=True):
            total = table.load(number + self._start * -1)
            self._group.evaluator.bind(op.result, [at.substitute(loops) for at in access], total)
