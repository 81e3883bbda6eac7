"""Generic code that takes one row at a time, with the lanes along its reductions and elements."""

from collections.abc import Sequence
from functools import cached_property

from mlir.dialects import linalg

from ..._ir.generic import Access, Linear, identity, loop
from ..._ir.kernel import TensorRead, combiner
from ..._ir.scalar import Scalar, constant
from ..._sizes import Size, typical
from .base import Thread, units_per_task
from .lanes import UNROLL, LaneEmitter, is_costly
from .loops import Box, Steps, position
from .vectors import each_vector, reduce_vectors


class WithinRowsEmitter(LaneEmitter):
    @cached_property
    def kept(self) -> TensorRead | None:
        """A costly term of a reduction that the results need again, such as a softmax's `exp`.

        The reduction leaves a row of it in scratch.
        """
        kernel = self.site.kernel
        if len(self.inner) != 1:
            return None
        ((dim, size),) = self.inner.items()
        if size != kernel.shape[dim] or 4 * typical(size) > self.machine.l2_bytes:
            return None
        needed = {read.tensor for read in kernel.reads if read.access == kernel.point}
        for op, _ in reversed(kernel.rows.reductions):
            box = self.reduction_box(op)
            if [*box.values()] != [size] or not combiner(op):
                continue
            along_row = self.point(dict(enumerate(identity(len(kernel.shape)))) | {dim: loop(*box)})
            for read in reversed(kernel.reads):
                is_term = read.access == along_row and read.reduction and read.reduction == op
                if is_term and read.tensor in needed and is_costly(read.tensor):
                    return read
        return None

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"row": next(iter(self.inner.values()))} if self.kept else {}

    @property
    def units(self) -> list[Size]:
        return [*self.parallel.values()]

    @property
    def grain(self) -> Size:
        return units_per_task(self.row_elements)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, row = thread.evaluator, dict(zip(self.parallel, unit, strict=True))
        for op, access in self.site.kernel.rows.reductions:
            self._reduce(thread, op, position(access, row), row)
        if not self.inner:
            evaluator.store_results(self.point(row))
            return
        box = self._best_last(self.inner)
        *outer, extent = box.values()
        with evaluator.loops(*outer) as steps:
            for at in each_vector(evaluator, extent, self.width):
                point = self.point(row | dict(zip(box, (*steps, at), strict=True)))
                if self.kept:
                    evaluator.bind(self.kept.tensor, point, (thread.scratch["row"] + at).load())
                evaluator.store_results(point)

    def _reduce(self, thread: Thread, op: linalg.GenericOp, place: Access, row: Steps) -> None:
        """Binds the reduction's total, which is summed in lanes if its order is free."""
        evaluator, merge, kept = thread.evaluator, combiner(op), self.kept
        if not merge or not self.reduction_box(op):
            evaluator.element(op.results[0], place)
            return
        box = self._best_last(self.walks.merged(self.reduction_box(op)))

        def step(steps: Sequence[Linear], total: Scalar) -> Scalar:
            if kept and kept.reduction == op:
                point = self.point({**row, **dict.fromkeys(self.inner, *steps)})
                (thread.scratch["row"] + steps[0]).store(evaluator.element(kept.tensor, point))
            own = position(self.site.kernel.reduction_loops(op), dict(zip(box, steps, strict=True)))
            return evaluator.step(op, (*place, *own), [total])[0]

        lanes = self.width * (UNROLL if self.traffic.is_contiguous([*box][-1]) else 1)
        start = constant(merge.identity, op.result.type.element_type)
        total = reduce_vectors(evaluator, [*box.values()], lanes, start, merge.combine, step)
        evaluator.bind(
            op.result, place, merge.combine(evaluator.element(op.outputs[0], place), total)
        )

    def _best_last(self, box: Box) -> Box:
        along = self.best_loop(box)
        return dict(sorted(box.items(), key=lambda item: item[0] == along))
