"""Vector code for any kernel: elementwise ops, gathers, reductions and windows."""

from functools import cached_property

from ..._ir.kernel import combiner
from ..._ir.layout import Layout, Packing
from ..._plan import Entry
from ..._sizes import Size, product, typical
from .across_rows import AcrossRowsEmitter
from .base import CpuEmitter
from .lanes import LaneEmitter
from .transpose import TransposeEmitter, transposed_dimensions
from .within_rows import WithinRowsEmitter

_FOLD_COST = 8  # of combining a vector's lanes, counted in loads


class GenericEmitter(LaneEmitter):
    """Puts the lanes along whichever loop makes the most loads and stores contiguous."""

    name = "generic"

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return dict(self.traffic.weight_layouts())

    def scratch_bytes(self) -> Size:
        return self._chosen.scratch_bytes()

    def emit(self, symbol: str) -> list[Entry]:
        self._chosen.sizes = self.sizes
        return self._chosen.emit(symbol)

    @cached_property
    def _chosen(self) -> CpuEmitter:
        if dimensions := transposed_dimensions(self.site, self.machine.lanes):
            return TransposeEmitter(self.site, self.machine, *dimensions)
        kind = WithinRowsEmitter if self._prefers_within() else AcrossRowsEmitter
        return kind(self.site, self.machine)

    def _prefers_within(self) -> bool:
        kernel, across = self.site.kernel, self.best_loop(self.parallel)
        if across is None:
            return True
        if not kernel.rows.reductions:
            return False
        reductions = (op for op, _ in kernel.rows.reductions)
        op = max(reductions, key=lambda each: typical(product(kernel.loops[each].extents)))
        box = self.walks.merged(self.reduction_box(op))
        within = self.best_loop(box)
        if within is None or not combiner(op):
            return False
        folds = _FOLD_COST * typical(product(self.parallel.values()))
        return self.cost(box, within, op) + folds < self.cost(self.parallel, across, op)
