"""What the two ways to vectorise a generic kernel share."""

from functools import cached_property

from mlir import ir
from mlir.dialects import linalg

from ..._ir.generic import Access
from ..._ir.kernel import payload
from ..._ir.types import compute_type, f32, itemsize
from ..._sizes import Size, product, typical
from ..traffic import Traffic
from ..walks import Walks
from .base import CpuEmitter
from .loops import Box, Steps, position

UNROLL = 4  # independent totals, which hide the latency of a reduction's additions
_CHEAP_MATH = ("math.absf", "math.copysign", "math.fma")


class LaneEmitter(CpuEmitter):
    """Loops are numbered as in `KernelFunction.reads`, and boxes have the results' order."""

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.site)

    @cached_property
    def walks(self) -> Walks:
        return Walks.of_results(self.site)

    @cached_property
    def width(self) -> int:
        widest = max(itemsize(compute_type(port.element)) for port in self.site.results)
        return self.machine.vector_bytes // max(widest, 4)

    @cached_property
    def inner(self) -> Box:
        """The loops over the elements of a row. Without reductions, a row has just one."""
        return self._box(is_inner=True)

    @cached_property
    def parallel(self) -> Box:
        """The loops over the rows."""
        return self._box(is_inner=False)

    def _box(self, is_inner: bool) -> Box:
        rows, layout = self.site.kernel.rows, self.site.results[0].layout
        inner = rows.inner if rows.reductions else ()
        dims = (dim for dim in layout.order if (dim in inner) == is_inner)
        return self.walks.merged({d: layout.shape[d] for d in dims if layout.shape[d] != 1})

    @property
    def row_elements(self) -> Size:
        """The steps of the innermost loops in one row."""
        kernel = self.site.kernel
        steps = product(kernel.shape) + sum(
            product(kernel.loops[op].extents) for op in kernel.reductions
        )
        return steps // product(self.parallel.values())

    def reduction_box(self, op: linalg.GenericOp) -> dict[int, Size]:
        kernel = self.site.kernel
        pairs = zip(kernel.reduction_loops(op), kernel.loops[op].reduced, strict=True)
        return {variable.loops[0]: extent for variable, extent in pairs if extent != 1}

    def cost(self, box: Box, loop: int, within: linalg.GenericOp | None = None) -> float:
        return self.traffic.vector_cost(loop, max(min(typical(box[loop]), self.width), 1), within)

    def best_loop(self, box: Box) -> int | None:
        return min(reversed([*box]), key=lambda loop: self.cost(box, loop), default=None)

    def point(self, steps: Steps) -> Access:
        return position(self.site.kernel.point, steps)


def is_costly(value: ir.Value) -> bool:
    op = value.owner
    if not isinstance(op, linalg.GenericOp) or value.type.element_type != f32():
        return False
    names = (inner.operation.name for inner in payload(op))
    return any(name.startswith("math.") and name not in _CHEAP_MATH for name in names)
