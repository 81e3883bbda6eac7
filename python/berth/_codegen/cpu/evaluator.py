"""What the CPU does its own way when it evaluates windows."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_

from mlir import ir
from mlir.dialects import tensor

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize, shape_of
from ..backend import Site
from ..evaluator import Evaluator, ReductionStep
from ..indexing import address
from .loops import unrolled_fold
from .machine import Machine

_UNROLLED_STEPS = 13


def masked_address(site: Site, pad: tensor.PadOp, position: Sequence[Linear]) -> Linear | None:
    """The address of a position in the pad's source, if that is a buffer which AVX can mask."""
    if not isinstance(pad.source, ir.BlockArgument):
        return None
    port = site.arguments[pad.source.arg_number]
    # Positions are compared as i32, of which a vector holds twice as many.
    if itemsize(port.element) < 4 or max(shape_of(pad.result)) >= 2**31:
        return None
    return address(port.layout, tuple(position))


class CpuEvaluator(Evaluator):
    def __init__(self, site: Site, parameters: Sequence[ir.Value], machine: Machine) -> None:
        super().__init__(site, parameters)
        self.machine = machine

    def reduction_loop(
        self, extents: Sequence[int], totals: list[Scalar], body: ReductionStep
    ) -> list[Scalar]:
        """Unrolled, a small window's tests of its bounds move out of the loops, or vanish."""
        if prod(extents) <= _UNROLLED_STEPS:
            return unrolled_fold(extents[0], totals, body)
        return super().reduction_loop(extents, totals, body)

    def padded(self, op: tensor.PadOp, position: Sequence[Linear]) -> Scalar:
        """Crosses a border with one masked load, in place of a load per lane."""
        sizes = zip(position, shape_of(op.source), strict=True)
        borders = [(at, size) for at, size in sizes if self.may_leave(at, size)]
        start = masked_address(self.site, op, position)
        can_mask = self.machine.has_masked_loads and self.lanes(*(at for at, _ in borders))
        if not can_mask or start is None or self.lane_step(start) != 1:
            return super().padded(op, position)
        inside = reduce(and_, (self.value(at).cast(i(32)).unsigned() < n for at, n in borders))
        return self.arguments[op.source.arg_number].masked_load(start, inside, self.padding(op))
