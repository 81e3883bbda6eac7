"""Copies that change which dimension is contiguous."""

from mlir.dialects import linalg

from ..._ir.kernel import payload, yielded
from ..._ir.types import f32
from ..._plan import Entry
from ..backend import Site
from ..indexing import address
from .loops import position
from .matrix import Matrix, copy_matrix
from .place import Place
from .units import UnitEmitter

_STRIP = 16  # rows of the result in a unit: a cache line of each row of the source


def transposed_dimensions(site: Site, lanes: int) -> tuple[int, int] | None:
    """If the kernel only copies f32: the contiguous dimensions of its input and of its result."""
    kernel = site.kernel
    if len(kernel.arguments) != 1 or len(kernel.results) != 1 or len(kernel.reads) != 2:
        return None
    op, (source, result) = kernel.results[0].owner, (site.arguments[0], site.results[0])
    if not isinstance(op, linalg.GenericOp) or result.element != f32() or not kernel.shape:
        return None
    if yielded(payload(op)) != [payload(op).arguments[0]] or kernel.reads[0].access != kernel.point:
        return None
    down, across = source.layout.order[-1], result.layout.order[-1]
    is_contiguous = source.layout.strides[down] == result.layout.strides[across] == 1
    is_large = min(kernel.shape[down], kernel.shape[across]) >= lanes
    return (down, across) if is_contiguous and is_large and down != across else None


class TransposeEmitter(UnitEmitter):
    def emit(self, symbol: str) -> list[Entry]:
        site, shape = self.site, self.site.kernel.shape
        dimensions = transposed_dimensions(site, self.machine.lanes)
        assert dimensions
        down, across = dimensions
        outer = [dim for dim in site.results[0].layout.order if dim not in dimensions]
        rows = min(_STRIP, shape[down])
        box = [*(shape[dim] for dim in outer), -(-shape[down] // rows)]
        with self.units(symbol, box, rows * shape[across]) as (tasks, unit):
            evaluator, steps = tasks.evaluator, dict(zip(outer, unit, strict=False))
            # A ragged last strip overlaps the one before it.
            first = evaluator.value(unit[-1] * rows).minimum(shape[down] - rows)
            corner = position(site.kernel.point, steps | {down: evaluator.variable(first)})
            source, target = (
                Matrix(
                    Place(buffer, address(layout, corner)), *(layout.strides[d] for d in dimensions)
                )
                for buffer, layout in (
                    (evaluator.inputs[0], site.inputs[0].layout),
                    (evaluator.results[0], site.results[0].layout),
                )
            )
            copy_matrix(source, target, rows, shape[across], self.machine.lanes)
        return self.entries
