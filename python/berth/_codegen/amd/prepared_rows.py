"""A normalisation that a product has absorbed, computed once by an entry of its own.

At large sizes that launch costs less than the work which each workgroup would repeat. It leaves in
the workspace the first factor, if that is computed, and then a table of each statistic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mlir.dialects import linalg

from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize, shape_of
from ..._sizes import Size, ceil_div, typical
from ..backend import Port
from ..indexing import Buffer, address
from .base import Alternative
from .box import LoopBox, both, guarded, position_in
from .factors import FactorMatrix
from .statistics import UNROLLED_PIECES, Reductions, row_number
from .targets import ACCESS_BYTES, Target
from .team import RowsPlan, Team
from .workgroup import Workgroup

_TEAMS = 4  # in a workgroup, of a wave each


class _PreparedMatrix(FactorMatrix):
    @property
    def is_computed(self) -> bool:
        return False

    def buffer(self, group: Workgroup) -> Buffer:
        return group.workspace(self.port.element)


@dataclass(frozen=True)
class PreparedRows:
    lhs: FactorMatrix
    reductions: Reductions

    @cached_property
    def matrix(self) -> FactorMatrix:
        """What the product reads in place of `lhs`."""
        lhs, tensor = self.lhs, self.lhs.factor.tensor
        port = Port(Layout.dense(shape_of(tensor)), tensor.type.element_type)
        return (
            _PreparedMatrix(lhs.contraction, lhs.factor, port, lhs.rows) if lhs.is_computed else lhs
        )

    @cached_property
    def _offsets(self) -> list[Size]:
        """Of each table, and of the end, in chunks."""
        offsets = [ceil_div(self.matrix.port.nbytes, ACCESS_BYTES) * self.lhs.is_computed]
        for op, *_ in self.reductions:
            nbytes = self.lhs.rows.pieces * itemsize(op.result.type.element_type)
            offsets.append(offsets[-1] + ceil_div(nbytes, ACCESS_BYTES))
        return offsets

    @property
    def nbytes(self) -> Size:
        return self._offsets[-1] * ACCESS_BYTES

    def entry(self, target: Target, runs: Size) -> Alternative:
        boxes, none = {op: box for op, _, box in self.reductions}, LoopBox((), ())
        length = max(typical(box.pieces) for box in boxes.values())
        plan = RowsPlan(self.lhs.rows, boxes, none, True, length, target.wave_size, _TEAMS)
        return Alternative(
            plan.workgroups, plan.threads, lambda group: self._emit(plan, group), runs, "_rows"
        )

    def _tables(
        self, group: Workgroup, loops: Access
    ) -> Sequence[tuple[linalg.GenericOp, Access, Buffer, Linear]]:
        """For each statistic of a row: its op and position, and where it is kept."""
        tables = []
        for (op, access, _), offset in zip(self.reductions, self._offsets, strict=False):
            element = op.result.type.element_type
            at = row_number(self.lhs.rows, loops) + offset * (ACCESS_BYTES // itemsize(element))
            position = tuple(each.substitute(loops) for each in access)
            tables.append((op, position, group.workspace(element), at))
        return tables

    def _emit(self, plan: RowsPlan, group: Workgroup) -> None:
        evaluator, contraction, factor = group.evaluator, self.lhs.contraction, self.lhs.factor
        team, rank = Team(group, plan, group.id * _TEAMS, UNROLLED_PIECES), len(contraction.extents)
        row = plan.rows.locate(evaluator, team.row)
        found = []
        for op, position, table, at in self._tables(group, position_in(rank, row)):
            (total,) = team.totals(op, position)
            evaluator.bind(op.result, position, total)
            found.append((table, at, total))
        with guarded(both(team.has_row, team.member.eq(0))):
            for table, at, total in found:
                table.store(at, total)

        def store(depth: dict[int, Linear], inside: Scalar | None, _: list[Scalar]) -> list[Scalar]:
            position = tuple(at.substitute(position_in(rank, row, depth)) for at in factor.access)
            with guarded(both(team.has_row, inside)):
                element = evaluator.element(factor.tensor, position)
                self.matrix.buffer(group).store(address(self.matrix.port.layout, position), element)
            return []

        if self.lhs.is_computed:
            run = ACCESS_BYTES // itemsize(self.matrix.port.element)
            width = min(self.matrix.load_width(contraction.k, run), self.reductions[0][2].width)
            team.sweep(LoopBox.of(contraction.k, contraction.extents, width), [], store)

    def bind(self, group: Workgroup, loops: Access) -> None:
        for op, position, table, at in self._tables(group, loops):
            group.evaluator.bind(op.result, position, table.load(at))


@dataclass(frozen=True)
class PreparedStatistics:
    """Takes the place of `RowStatistics`."""

    group: Workgroup
    rows: PreparedRows

    def compute(self) -> None:
        pass

    def bind(self, loops: Access) -> None:
        self.rows.bind(self.group, loops)
