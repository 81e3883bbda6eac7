"""What the CPU does its own way when it evaluates windows."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from mlir import ir
from mlir.dialects import linalg, tensor

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize, shape_of
from ..._sizes import Size, product
from ..backend import Site
from ..evaluator import Evaluator
from ..indexing import NestStep, address
from ..long_sums import BLOCK_TERMS, drifts, sum_nest
from .loops import unrolled_fold
from .machine import Machine

_UNROLLED_STEPS = 13
_FAR = 2**30


def masked_address(site: Site, pad: tensor.PadOp, position: Sequence[Linear]) -> Linear | None:
    """The address of a position in the pad's source, if that is a buffer which AVX can mask."""
    if not isinstance(pad.source, ir.BlockArgument):
        return None
    port = site.arguments[pad.source.arg_number]
    return address(port.layout, tuple(position)) if itemsize(port.element) >= 4 else None


def _is_small(extents: Sequence[Size]) -> bool:
    steps = product(extents)
    return isinstance(steps, int) and 0 < steps <= _UNROLLED_STEPS


class CpuEvaluator(Evaluator):
    def __init__(self, site: Site, parameters: Sequence[ir.Value], machine: Machine) -> None:
        super().__init__(site, parameters)
        self.machine, self.has_gathers = machine, machine.has_fast_gathers

    def reduce(self, op: linalg.GenericOp, totals: list[Scalar], step: NestStep) -> list[Scalar]:
        """Unrolled, a small window's tests of its bounds move out of the loops, or vanish."""
        extents = self.kernel.loops[op].reduced
        split = len(extents)
        while split and _is_small(extents[split - 1 :]):
            split -= 1

        def unrolled(steps: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            if len(steps) == len(extents):
                return step(steps, totals)
            if (extent := int(extents[len(steps)])) == 1:
                return unrolled((*steps, Linear()), totals)
            return unrolled_fold(
                extent, totals, lambda k, t: unrolled((*steps, self.variable(k, extent)), t)
            )

        if drifts(op, product(extents)):
            block = BLOCK_TERMS // int(product(extents[split:]))
            return sum_nest(self, extents[:split], totals, unrolled, block)
        return self.fold(extents[:split], totals, unrolled)

    def padded(self, op: tensor.PadOp, position: Sequence[Linear]) -> Scalar:
        """Crosses a border with one masked load, in place of a load per lane."""
        sizes = zip(position, shape_of(op.source), strict=True)
        borders = [(at, size) for at, size in sizes if self.may_leave(at, size)]
        start = masked_address(self.site, op, position)
        can_mask = self.machine.has_masked_loads and self.lanes(*(at for at, _ in borders))
        if not can_mask or start is None or self.lane_step(start) != 1:
            return super().padded(op, position)
        inside = reduce(and_, (self._is_inside(at, size) for at, size in borders))
        return self.arguments[op.source.arg_number].masked_load(start, inside, self.padding(op))

    def _is_inside(self, at: Linear, size: Size) -> Scalar:
        """Compares the lanes' distances from the first as i32, of which a vector holds more."""
        step, lanes = self.lane_step(at), self.lanes(at)
        if not lanes or not isinstance(step, int) or abs(step) * lanes >= _FAR:
            return self.value(at).unsigned() < size
        first = self.value(self.in_lane(at, 0))
        start, stop = (
            (-first + edge).maximum(-_FAR).minimum(_FAR).cast(i(32)) for edge in (0, size)
        )
        distances = self.value(self.lane(lanes) * step).cast(i(32))
        return (distances >= start) & (distances < stop)
