"""Copies that change which dimension is contiguous."""

from mlir.dialects import linalg

from ..._ir.generic import Linear
from ..._ir.kernel import payload, yielded
from ..._ir.types import itemsize
from ..._sizes import Size, ceil_div, known, minimum, typical
from ..backend import Site
from ..indexing import address
from .base import CpuEmitter, Thread, units_per_task
from .loops import position
from .machine import Machine
from .matrix import Matrix, copy_matrix, copy_squares
from .place import BitsPlace

_STRIP = 16  # rows of the result in a unit: a cache line of each row of the source


def transposed_dimensions(site: Site, lanes: int) -> tuple[int, ...] | None:
    """If the kernel only copies: the contiguous dimensions of its input and of its result."""
    kernel = site.kernel
    if len(kernel.arguments) != 1 or len(kernel.results) != 1 or len(kernel.reads) != 2:
        return None
    op, (source, result) = kernel.results[0].owner, (site.arguments[0], site.results[0])
    if not isinstance(op, linalg.GenericOp) or not kernel.shape:
        return None
    if yielded(payload(op)) != [payload(op).arguments[0]] or kernel.reads[0].access != kernel.point:
        return None
    (*outer, across), down, shape = result.layout.order, source.layout.order[-1], kernel.shape
    is_contiguous = source.layout.strides[down] == result.layout.strides[across] == 1
    if not is_contiguous or down == across or typical(shape[down]) < lanes:
        return None
    if typical(shape[across]) >= lanes:
        return down, across
    # A few phases, as a transposed convolution's, fill a square together with the next dimension.
    along = outer[-1]
    is_joined = along != down and result.layout.strides[along] == shape[across]
    fits = known(shape[down] >= _STRIP) and known(shape[along] * shape[across] >= _STRIP)
    return (
        (down, along, across)
        if is_joined and fits and shape[across] in (2, 4) and itemsize(result.element) <= 4
        else None
    )


class TransposeEmitter(CpuEmitter):
    def __init__(
        self, site: Site, machine: Machine, down: int, across: int, phase: int | None = None
    ) -> None:
        super().__init__(site, machine)
        self.down, self.across, self.phase, self.shape = down, across, phase, site.kernel.shape
        order = site.results[0].layout.order
        self.outer = [dim for dim in order if dim not in (down, across, phase)]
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
        if self.phase is None:
            copy_matrix(source, target, self.rows, self.shape[across], lanes)
            return
        step, count = site.inputs[0].layout.strides[self.phase], int(self.shape[self.phase])
        phases = [source._replace(corner=source.corner + n * step) for n in range(count)]
        target = target._replace(column_stride=1)
        copy_squares(phases, target, self.rows, self.shape[across], lanes)
