"""Generic code that takes one row at a time, with the lanes along its reductions and elements."""

from collections.abc import Callable
from functools import cached_property
from math import prod

from mlir import ir
from mlir.dialects import linalg

from ..._ir.control import fold
from ..._ir.generic import Access, Linear, loop
from ..._ir.kernel import Read, combiner, payload
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import reduce_lanes
from .lanes import UNROLL, LaneEmitter
from .loops import Box, Steps, pieces, position
from .scratch import Scratch

_CHEAP_MATH = ("math.absf", "math.copysign", "math.fma")


class WithinRowsEmitter(LaneEmitter):
    @cached_property
    def kept(self) -> Read | None:
        """A costly term of a reduction that the results need again, such as a softmax's `exp`.

        The reduction leaves a row of it in scratch.
        """
        kernel = self.site.kernel
        if len(self.inner) != 1 or 4 * prod(self.inner.values()) > self.machine.l2_bytes:
            return None
        ((dim, size),) = self.inner.items()
        needed = {read.tensor for read in kernel.reads if read.access == kernel.point}
        for op, _ in reversed(kernel.rows.reductions):
            box = self.reduction_box(op)
            if [*box.values()] != [size] or not combiner(op):
                continue
            along_row = self.point({n: loop(n) for n in self.parallel} | {dim: loop(*box)})
            for read in reversed(kernel.reads):
                is_term = read.access == along_row and read.reduction and read.reduction == op
                if is_term and read.tensor in needed and _is_costly(read.tensor):
                    return read
        return None

    @property
    def scratch_sizes(self) -> dict[str, int]:
        return {"row": prod(self.inner.values())} if self.kept else {}

    def emit(self, symbol: str) -> list[Entry]:
        box = list(self.parallel.values())
        with self.units(symbol, box, self.traffic.elements // prod(box)) as (tasks, unit):
            evaluator, row = tasks.evaluator, dict(zip(self.parallel, unit, strict=True))
            for op, access in self.site.kernel.rows.reductions:
                self._reduce(evaluator, op, position(access, row), row, tasks.scratch)

            def store(steps: Steps, _: list[Scalar]) -> list[Scalar]:
                point = self.point({**row, **steps})
                if self.kept:
                    (at,) = steps.values()
                    evaluator.bind(self.kept.tensor, point, (tasks.scratch["row"] + at).load())
                evaluator.store_results(point)
                return []

            self._sweep(evaluator, self.inner, self.width, lambda _: [], store)
        return self.entries

    def _reduce(
        self,
        evaluator: Evaluator,
        op: linalg.GenericOp,
        place: Access,
        row: Steps,
        scratch: Scratch,
    ) -> None:
        """Binds the reduction's total, which is summed in lanes if its order is free."""
        kernel, merge, box, kept = self.site.kernel, combiner(op), self.reduction_box(op), self.kept
        if not merge:
            evaluator.element(op.results[0], place)
            return

        def identity(lanes: int | None) -> list[Scalar]:
            return [constant(merge.identity, op.result.type.element_type, lanes)]

        def step(steps: Steps, totals: list[Scalar]) -> list[Scalar]:
            if kept and kept.reduction == op:
                (at,) = steps.values()
                point = self.point({**row, **dict.fromkeys(self.inner, at)})
                (scratch["row"] + at).store(evaluator.element(kept.tensor, point))
            own = position(kernel.reduction_loops(op), steps)
            return evaluator.step(op, (*place, *own), totals)

        total = evaluator.element(op.outputs[0], place)
        for partial in self._sweep(evaluator, box, self.width * UNROLL, identity, step):
            total = merge.combine(total, reduce_lanes(partial, merge.combine))
        evaluator.bind(op.result, place, total)

    def _sweep(
        self,
        evaluator: Evaluator,
        box: Box,
        lanes: int,
        initial: Callable[[int | None], list[Scalar]],
        body: Callable[[Steps, list[Scalar]], list[Scalar]],
    ) -> list[Scalar]:
        """Runs `body` over a box, in vectors along its best loop and then narrower tails.

        Returns the values that it carried, which start as `initial(lanes)`, for all widths.
        """
        along = self.best_loop(box)
        if along is None:
            return body({}, initial(None))
        if not self.traffic.is_contiguous(along):
            lanes = self.width
        vectors, rest = divmod(box[along], lanes)
        outer = [number for number in box if number != along]
        whole = initial(lanes) if vectors else []
        tails = list(pieces(evaluator, rest))

        def nest(steps: dict[int, Linear], carried: list[Scalar]) -> list[Scalar]:
            if len(steps) < len(outer):
                number = outer[len(steps)]
                extent = box[number]
                return fold(
                    0,
                    extent,
                    carried,
                    lambda k, c: nest(steps | {number: evaluator.variable(k, extent)}, c),
                )

            def in_vector(vector: Scalar, totals: list[Scalar]) -> list[Scalar]:
                at = evaluator.variable(vector, vectors) * lanes + evaluator.lane(lanes)
                return body(steps | {along: at}, totals)

            totals = fold(0, vectors, carried[: len(whole)], in_vector) if vectors else []
            for slot, tail in enumerate(tails, len(whole)):
                totals += body(steps | {along: tail + vectors * lanes}, carried[slot : slot + 1])
            return totals

        return nest({}, whole + [v for tail in tails for v in initial(evaluator.lanes(tail))])


def _is_costly(value: ir.Value) -> bool:
    op = value.owner
    if not isinstance(op, linalg.GenericOp) or value.type.element_type != f32():
        return False
    names = (inner.operation.name for inner in payload(op))
    return any(name.startswith("math.") and name not in _CHEAP_MATH for name in names)
