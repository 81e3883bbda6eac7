"""Vector code for any kernel: elementwise ops, gathers, reductions and windows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod

from mlir.dialects import linalg

from ..._ir.control import counted, fold, when
from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout, Packing
from ..._ir.scalar import Scalar, constant
from ..._ir.types import compute_type, itemsize
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import reduce_lanes
from ..kernel import combiner
from ..serial import serial_kernel
from ..traffic import Traffic
from .base import CpuEmitter

_TASK_ELEMENTS = 8192  # less work than this isn't worth another thread
_RUN_VECTORS = 128  # a longer run along one dimension is split into units
_UNROLL = 4  # independent totals, which hide the latency of a reduction's additions


class _UnitEmitter(CpuEmitter):
    """Splits a box of independent units of work into tasks."""

    @contextmanager
    def units(
        self, symbol: str, box: Sequence[int], unit_elements: int
    ) -> Iterator[tuple[Evaluator, list[Linear]]]:
        count, grain = prod(box), -(-_TASK_ELEMENTS // unit_elements)
        self.entries = [Entry(symbol, (-(-count // grain), 1, 1))]
        with (
            self.entry(symbol) as (evaluator, begin, end, _),
            counted(begin * grain, (end * grain).minimum(count)) as unit,
        ):
            yield evaluator, evaluator.unflatten(unit, box)


class SerialEmitter(_UnitEmitter):
    name = "serial"

    def emit(self, symbol: str) -> list[Entry]:
        body = serial_kernel(self.site.kernel)
        assert body
        with self.units(symbol, body.domain, prod(body.shape) // prod(body.domain)) as unit:
            body.emit(*unit)
        return self.entries


class GenericEmitter(_UnitEmitter):
    """Puts the lanes along whichever loop makes the most loads and stores contiguous."""

    name = "generic"

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.site)

    @cached_property
    def width(self) -> int:
        widest = max(itemsize(compute_type(port.element)) for port in self.site.results)
        return self.machine.vector_bytes // max(widest, 4)

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return dict(self.traffic.weight_layouts())

    def emit(self, symbol: str) -> list[Entry]:
        kernel = self.site.kernel
        rows = kernel.rows
        order = [dim for dim in self.site.results[0].layout.order if kernel.shape[dim] > 1]
        parallel = [dim for dim in order if dim in rows.dimensions or not rows.reductions]
        inner = [dim for dim in order if dim not in parallel]
        across = self._best(parallel, kernel.shape)
        if across is not None and not self._prefers_within(across):
            self._emit_across_rows(symbol, parallel, inner, across)
        else:
            self._emit_within_rows(symbol, parallel, inner)
        return self.entries

    def _best(self, loops: Sequence[int], extents: Sequence[int] | dict[int, int]) -> int | None:
        return min(reversed(loops), key=lambda n: self._cost(n, extents[n]), default=None)

    def _cost(self, loop: int, extent: int) -> float:
        return self.traffic.vector_cost(loop, min(extent, self.width))

    def _reduction_extents(self, op: linalg.GenericOp) -> dict[int, int]:
        kernel = self.site.kernel
        pairs = zip(kernel.reduction_loops(op), kernel.loops[op].reduced, strict=True)
        return {variable.loops[0]: extent for variable, extent in pairs if extent > 1}

    def _prefers_within(self, across: int) -> bool:
        kernel = self.site.kernel
        if not kernel.rows.reductions:
            return False
        op = max(
            (op for op, _ in kernel.rows.reductions), key=lambda o: prod(kernel.loops[o].extents)
        )
        extents = self._reduction_extents(op)
        within = self._best(list(extents), extents)
        if within is None or not combiner(op):
            return False
        own_cost = self.traffic.vector_cost(within, min(extents[within], self.width), op)
        return own_cost < self.traffic.vector_cost(
            across, min(kernel.shape[across], self.width), op
        )

    def _emit_across_rows(
        self, symbol: str, parallel: list[int], inner: list[int], across: int
    ) -> None:
        """Each lane has a row of its own, so reductions are serial loops over vectors."""
        kernel = self.site.kernel
        shape, outer = kernel.shape, [dim for dim in parallel if dim != across]
        lanes = self.width
        if kernel.rows.reductions and self.traffic.is_contiguous(across):
            lanes *= _UNROLL
        vectors, tail = divmod(shape[across], lanes)
        row_elements = self.traffic.elements // prod(shape[dim] for dim in parallel)
        per_run = max(1, min(_RUN_VECTORS, _TASK_ELEMENTS // (lanes * row_elements)))
        runs = max(1, -(-vectors // per_run))
        box = [*(shape[dim] for dim in outer), runs]
        with self.units(symbol, box, row_elements * shape[across] // runs) as (evaluator, unit):

            def emit_rows(position: Linear) -> None:
                row = dict(zip([*outer, across], [*unit[:-1], position], strict=True))
                for op, access in kernel.rows.reductions:
                    evaluator.element(op.results[0], _substitute(access, self._point(row)))
                with evaluator.loops(*(shape[dim] for dim in inner)) as steps:
                    evaluator.store_results(self._point(row | dict(zip(inner, steps, strict=True))))

            run = evaluator.value(unit[-1])
            if vectors:
                with counted(run * per_run, (run * per_run + per_run).minimum(vectors)) as vector:
                    emit_rows(evaluator.variable(vector, vectors) * lanes + evaluator.lane(lanes))
            if tail:
                with when(run.eq(runs - 1)):
                    emit_rows(evaluator.lane(tail) + vectors * lanes)

    def _emit_within_rows(self, symbol: str, parallel: list[int], inner: list[int]) -> None:
        kernel = self.site.kernel
        box = [kernel.shape[dim] for dim in parallel]
        with self.units(symbol, box, self.traffic.elements // prod(box)) as (evaluator, unit):
            row = dict(zip(parallel, unit, strict=True))
            for op, access in kernel.rows.reductions:
                self._reduce(evaluator, op, _substitute(access, self._point(row)))

            def store(steps: dict[int, Linear], _: list[Scalar]) -> list[Scalar]:
                evaluator.store_results(self._point(row | steps))
                return []

            extents = {dim: kernel.shape[dim] for dim in inner}
            self._sweep(evaluator, extents, self.width, lambda _: [], store)

    def _reduce(self, evaluator: Evaluator, op: linalg.GenericOp, position: Access) -> None:
        """Binds the reduction's total, which is summed in lanes if its order is free."""
        kernel, merge = self.site.kernel, combiner(op)
        if not merge:
            evaluator.element(op.results[0], position)
            return

        def identity(lanes: int) -> list[Scalar]:
            element = op.result.type.element_type
            return [constant(merge.identity, element, lanes if lanes > 1 else None)]

        def step(steps: dict[int, Linear], totals: list[Scalar]) -> list[Scalar]:
            own = (steps[v.loops[0]] if v.loops else v for v in kernel.reduction_loops(op))
            return evaluator.step(op, (*position, *own), totals)

        extents, total = self._reduction_extents(op), evaluator.element(op.outputs[0], position)
        for partial in self._sweep(evaluator, extents, self.width * _UNROLL, identity, step):
            total = merge.combine(total, reduce_lanes(partial, merge.combine))
        evaluator.bind(op.result, position, total)

    def _sweep(
        self,
        evaluator: Evaluator,
        extents: dict[int, int],
        lanes: int,
        initial: Callable[[int], list[Scalar]],
        body: Callable[[dict[int, Linear], list[Scalar]], list[Scalar]],
    ) -> list[Scalar]:
        """Runs `body` over a box, in vectors along its best loop and then a narrower tail.

        Returns the values that it carried, which start as `initial(lanes)`, for both widths.
        """
        along = self._best(list(extents), extents)
        if along is None:
            return body({}, initial(1))
        if not self.traffic.is_contiguous(along):
            lanes = self.width
        vectors, tail = divmod(extents[along], lanes)
        outer = [number for number in extents if number != along]
        whole = initial(lanes) if vectors else []

        def nest(steps: dict[int, Linear], carried: list[Scalar]) -> list[Scalar]:
            if len(steps) < len(outer):
                number = outer[len(steps)]
                extent = extents[number]
                return fold(
                    0,
                    extent,
                    carried,
                    lambda k, c: nest(steps | {number: evaluator.variable(k, extent)}, c),
                )

            def in_vector(vector: Scalar, totals: list[Scalar]) -> list[Scalar]:
                at = evaluator.variable(vector, vectors) * lanes + evaluator.lane(lanes)
                return body(steps | {along: at}, totals)

            totals, rest = carried[: len(whole)], carried[len(whole) :]
            if vectors:
                totals = fold(0, vectors, totals, in_vector)
            if tail:
                rest = body(steps | {along: evaluator.lane(tail) + vectors * lanes}, rest)
            return totals + rest

        return nest({}, whole + (initial(tail) if tail else []))

    def _point(self, steps: dict[int, Linear]) -> Access:
        return tuple(steps.get(dim, Linear()) for dim in range(len(self.site.kernel.shape)))


def _substitute(access: Access, point: Access) -> Access:
    return tuple(at.substitute(point) for at in access)
