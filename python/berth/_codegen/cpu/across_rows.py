"""Generic code in which each lane has a row of its own, so reductions are serial loops."""

from collections.abc import Iterator
from functools import cached_property

from mlir.dialects import tensor

from ..._ir.control import counted, when
from ..._ir.generic import Linear
from ..._ir.padding import low_padding
from ..._ir.scalar import select
from ..._ir.types import shape_of
from ..._sizes import Size, ceil_div, maximum, minimum, typical
from ..evaluator import Evaluator
from .base import TASK_ELEMENTS, Thread, units_per_task
from .evaluator import masked_address
from .lanes import UNROLL, LaneEmitter, is_costly
from .loops import Steps, position
from .vectors import each_piece

_RUN_VECTORS = 128  # a longer run along one dimension is split into units
_LONG_ROW = 1024  # elements, beside which a wide tail costs little
_ROW_PER_BORDER = 32  # masking this many elements costs about as much as one scalar


class AcrossRowsEmitter(LaneEmitter):
    """A unit is a run of vectors along the loop `across`. The last run also takes what is left."""

    @cached_property
    def across(self) -> int:
        across = self.best_loop(self.parallel)
        assert across is not None
        return across

    @cached_property
    def lanes(self) -> int:
        """Several vectors hide the latency of a reduction's additions, or of a polynomial."""
        kernel, is_long = self.site.kernel, typical(self.parallel[self.across]) >= _LONG_ROW
        waits = kernel.rows.reductions or (is_long and any(map(is_costly, kernel.results)))
        return self.width * (UNROLL if waits and self.traffic.is_contiguous(self.across) else 1)

    @cached_property
    def run_vectors(self) -> Size:
        return maximum(minimum(TASK_ELEMENTS // (self.lanes * self.row_elements), _RUN_VECTORS), 1)

    @cached_property
    def units(self) -> list[Size]:
        runs = maximum(ceil_div(self.interior[1] // self.lanes, self.run_vectors), 1)
        return [*(size for dim, size in self.parallel.items() if dim != self.across), runs]

    @property
    def grain(self) -> Size:
        return units_per_task(self.row_elements * self.parallel[self.across] // self.units[-1])

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, across, lanes = thread.evaluator, self.across, self.lanes
        steps = dict(zip((dim for dim in self.parallel if dim != across), unit, strict=False))
        (start, length), run = self.interior, evaluator.value(unit[-1])
        if (vectors := maximum(length, 0) // lanes) != 0:
            first, count = run * (self.run_vectors * lanes), self.run_vectors * lanes
            with counted(first, (first + count).minimum(vectors * lanes), lanes) as offset:
                at = evaluator.variable(offset, length - lanes + 1) + evaluator.lane(lanes) + start
                self._emit_rows(evaluator, steps | {across: at})
        with when(run.eq(self.units[-1] - 1)):
            for at in self._leftovers(evaluator):
                self._emit_rows(evaluator, steps | {across: at})

    @cached_property
    def interior(self) -> tuple[Size, Size]:
        """The first of the steps that read no padding along `across`, and how many they are.

        Their number may be negative in a run. They are all steps if there typically are none, or
        if the row is so short that masks beat scalar borders.
        """
        kernel, across, extent = self.site.kernel, self.across, self.parallel[self.across]
        extents = dict(enumerate(kernel.shape))
        for op in kernel.reductions:
            extents |= self.reduction_box(op)
        start: Size = 0
        stop, can_mask = extent, self.machine.has_masked_loads
        for read in kernel.reads:
            pad = read.tensor.owner
            if not isinstance(pad, tensor.PadOp) or read.access is None:
                continue
            walk = masked_address(self.site, pad, read.access)
            can_mask &= walk is not None and walk.coefficient(across) in (0, 1)
            for at, low, size in zip(
                read.access, low_padding(pad), shape_of(pad.source), strict=True
            ):
                if (stride := at.coefficient(across)) > 0:
                    others = [(c, c * (extents[n] - 1)) for n, c in at.terms if n != across]
                    least = at.constant - low + sum(reach for c, reach in others if c < 0)
                    most = at.constant - low + sum(reach for c, reach in others if c > 0)
                    start = maximum(start, -(least // stride))
                    stop = minimum(stop, (size - 1 - most) // stride + 1)
        length, row = typical(stop - start), typical(extent)
        is_short = row < _ROW_PER_BORDER * (row - length)
        return (0, extent) if length <= 0 or (can_mask and is_short) else (start, stop - start)

    def _leftovers(self, evaluator: Evaluator) -> Iterator[Linear]:
        """Yields the rest of the interior, and then in a loop of scalars the borders."""
        (start, length), extent = self.interior, self.parallel[self.across]
        inside = maximum(length, 0)
        tail = inside % self.lanes
        first = start + length - tail
        if isinstance(tail, int) and tail and not self.site.kernel.reductions:
            yield evaluator.lane(tail) + first
        else:
            yield from (piece + first for piece in each_piece(evaluator, tail, self.lanes))
        if inside != extent:
            with counted(0, extent - inside) as number:
                yield evaluator.variable(select(number < start, number, number + inside), extent)

    def _emit_rows(self, evaluator: Evaluator, row: Steps) -> None:
        for op, access in self.site.kernel.rows.reductions:
            evaluator.element(op.results[0], position(access, row))
        with evaluator.loops(*self.inner.values()) as steps:
            evaluator.store_results(
                self.point({**row, **dict(zip(self.inner, steps, strict=True))})
            )
