"""What the two ways to vectorise a generic kernel share."""

from functools import cached_property

from mlir.dialects import linalg

from ..._ir.generic import Access
from ..._ir.types import compute_type, itemsize
from ..traffic import Traffic
from .loops import Box, Steps, position
from .units import UnitEmitter

UNROLL = 4  # independent totals, which hide the latency of a reduction's additions


class LaneEmitter(UnitEmitter):
    """Loops are numbered as in `KernelFunction.reads`, and boxes have the results' order."""

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.site)

    @cached_property
    def width(self) -> int:
        widest = max(itemsize(compute_type(port.element)) for port in self.site.results)
        return self.machine.vector_bytes // max(widest, 4)

    @cached_property
    def inner(self) -> dict[int, int]:
        """The loops over the elements of a row. Without reductions, a row has just one."""
        rows = self.site.kernel.rows
        return {d: n for d, n in self._moving.items() if rows.reductions and d in rows.inner}

    @cached_property
    def parallel(self) -> dict[int, int]:
        """The loops over the rows."""
        return {dim: size for dim, size in self._moving.items() if dim not in self.inner}

    @property
    def _moving(self) -> dict[int, int]:
        layout = self.site.results[0].layout
        return {dim: layout.shape[dim] for dim in layout.order if layout.shape[dim] > 1}

    def reduction_box(self, op: linalg.GenericOp) -> dict[int, int]:
        kernel = self.site.kernel
        pairs = zip(kernel.reduction_loops(op), kernel.loops[op].reduced, strict=True)
        return {variable.loops[0]: extent for variable, extent in pairs if extent > 1}

    def cost(self, box: Box, loop: int, within: linalg.GenericOp | None = None) -> float:
        return self.traffic.vector_cost(loop, min(box[loop], self.width), within)

    def best_loop(self, box: Box) -> int | None:
        return min(reversed([*box]), key=lambda loop: self.cost(box, loop), default=None)

    def point(self, steps: Steps) -> Access:
        return position(self.site.kernel.point, steps)
