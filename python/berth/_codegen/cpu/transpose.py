"""Copies that change which dimension is contiguous."""

from mlir.dialects import linalg

from ..._ir.generic import Linear
from ..._ir.kernel import payload, yielded
from ..._ir.types import itemsize
from ..._sizes import Size, ceil_div, minimum, typical
from ..backend import Site
from ..indexing import address
from .base import CpuEmitter, Thread, units_per_task
from .loops import position
from .machine import Machine
from .matrix import Matrix, copy_matrix
from .place import BitsPlace

_STRIP = 16  # rows of the result in a unit: a cache line of each row of the source


def transposed_dimensions(site: Site, lanes: int) -> tuple[int, int] | None:
    """If the kernel only copies: the contiguous dimensions of its input and of its result."""
    kernel = site.kernel
    if len(kernel.arguments) != 1 or len(kernel.results) != 1 or len(kernel.reads) != 2:
        return None
    op, (source, result) = kernel.results[0].owner, (site.arguments[0], site.results[0])
    if not isinstance(op, linalg.GenericOp) or not kernel.shape:
        return None
    if yielded(payload(op)) != [payload(op).arguments[0]] or kernel.reads[0].access != kernel.point:
        return None
    down, across = source.layout.order[-1], result.layout.order[-1]
    is_contiguous = source.layout.strides[down] == result.layout.strides[across] == 1
    is_large = min(typical(kernel.shape[down]), typical(kernel.shape[across])) >= lanes
    return (down, across) if is_contiguous and is_large and down != across else None


class TransposeEmitter(CpuEmitter):
    def __init__(self, site: Site, machine: Machine, down: int, across: int) -> None:
        super().__init__(site, machine)
        self.down, self.across, self.shape = down, across, site.kernel.shape
        self.outer = [dim for dim in site.results[0].layout.order if dim not in (down, across)]
        self.rows = minimum(self.shape[down], _STRIP)

    @property
    def units(self) -> list[Size]:
        return [*(self.shape[dim] for dim in self.outer), ceil_div(self.shape[self.down], _STRIP)]

    @property
    def grain(self) -> Size:
        return units_per_task(self.rows * self.shape[self.across])

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, site, down, across = thread.evaluator, self.site, self.down, self.across
        # A ragged last strip overlaps the one before it.
        first = evaluator.value(unit[-1] * _STRIP).minimum(self.shape[down] - self.rows)
        steps = dict(zip(self.outer, unit, strict=False)) | {down: evaluator.variable(first)}
        corner = position(site.kernel.point, steps)
        source, target = (
            Matrix(
                BitsPlace(buffer, address(layout, corner)),
                layout.strides[down],
                layout.strides[across],
            )
            for buffer, layout in (
                (evaluator.inputs[0], site.inputs[0].layout),
                (evaluator.results[0], site.results[0].layout),
            )
        )
        lanes = min(self.machine.vector_bytes // itemsize(site.results[0].element), _STRIP)
        copy_matrix(source, target, self.rows, self.shape[across], lanes)
