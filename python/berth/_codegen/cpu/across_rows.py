"""Generic code in which each lane has a row of its own, so reductions are serial loops."""

from collections.abc import Iterator
from math import prod

from mlir.dialects import tensor

from ..._ir.control import counted, when
from ..._ir.generic import Linear
from ..._ir.scalar import select
from ..._ir.types import shape_of
from ..._plan import Entry
from ..evaluator import Evaluator
from .evaluator import masked_address
from .lanes import UNROLL, LaneEmitter
from .loops import Steps, pieces, position
from .units import TASK_ELEMENTS

_RUN_VECTORS = 128  # a longer run along one dimension is split into units
_ROW_PER_BORDER = 32  # masking this many elements costs about as much as one scalar


class AcrossRowsEmitter(LaneEmitter):
    def emit(self, symbol: str) -> list[Entry]:
        across = self.best_loop(self.parallel)
        assert across is not None
        outer = {dim: size for dim, size in self.parallel.items() if dim != across}
        is_unrolled = self.site.kernel.rows.reductions and self.traffic.is_contiguous(across)
        lanes = self.width * UNROLL if is_unrolled else self.width
        interior = self._interior(across)
        vectors = len(interior) // lanes
        row_elements = self.traffic.elements // prod(self.parallel.values())
        per_run = max(1, min(_RUN_VECTORS, TASK_ELEMENTS // (lanes * row_elements)))
        runs = max(1, -(-vectors // per_run))
        unit_elements = row_elements * self.parallel[across] // runs
        with self.units(symbol, [*outer.values(), runs], unit_elements) as (tasks, unit):
            evaluator, steps = tasks.evaluator, dict(zip(outer, unit, strict=False))
            run = evaluator.value(unit[-1])
            if vectors:
                with counted(run * per_run, (run * per_run + per_run).minimum(vectors)) as vector:
                    first = evaluator.variable(vector, vectors) * lanes + interior.start
                    self._emit_rows(evaluator, steps | {across: first + evaluator.lane(lanes)})
            with when(run.eq(runs - 1)):
                for at in self._leftovers(evaluator, self.parallel[across], interior, lanes):
                    self._emit_rows(evaluator, steps | {across: at})
        return self.entries

    def _interior(self, across: int) -> range:
        """The steps of the loop at which no padding is read along it.

        All steps if there are none, or if the row is so short that masks beat scalar borders.
        """
        kernel = self.site.kernel
        extents = dict(enumerate(kernel.shape))
        for op in kernel.reductions:
            extents |= self.reduction_box(op)
        start, stop, can_mask = 0, extents[across], self.machine.has_masked_loads
        for read in kernel.reads:
            pad = read.tensor.owner
            if not isinstance(pad, tensor.PadOp) or read.access is None:
                continue
            walk = masked_address(self.site, pad, read.access)
            can_mask &= walk is not None and walk.coefficient(across) in (0, 1)
            for at, low, size in zip(
                read.access, pad.static_low, shape_of(pad.source), strict=True
            ):
                if (stride := at.coefficient(across)) > 0:
                    reaches = [c * (extents[n] - 1) for n, c in at.terms if n != across]
                    least = at.constant - low + sum(min(reach, 0) for reach in reaches)
                    most = least + sum(map(abs, reaches))
                    start = max(start, -(least // stride))
                    stop = min(stop, (size - 1 - most) // stride + 1)
        interior, row = range(start, stop), range(extents[across])
        is_short = len(row) < _ROW_PER_BORDER * (len(row) - len(interior))
        return row if not interior or (can_mask and is_short) else interior

    def _leftovers(
        self, evaluator: Evaluator, extent: int, interior: range, lanes: int
    ) -> Iterator[Linear]:
        """Yields the rest of the interior, and then in a loop of scalars the borders."""
        tail = len(interior) % lanes
        if tail and not self.site.kernel.reductions:
            yield evaluator.lane(tail) + (interior.stop - tail)
        else:
            yield from (piece + (interior.stop - tail) for piece in pieces(evaluator, tail))
        if len(interior) < extent:
            with counted(0, extent - len(interior)) as number:
                at = select(number < interior.start, number, number + len(interior))
                yield evaluator.variable(at, extent)

    def _emit_rows(self, evaluator: Evaluator, row: Steps) -> None:
        for op, access in self.site.kernel.rows.reductions:
            evaluator.element(op.results[0], position(access, row))
        with evaluator.loops(*self.inner.values()) as steps:
            evaluator.store_results(
                self.point({**row, **dict(zip(self.inner, steps, strict=True))})
            )
