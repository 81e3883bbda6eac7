"""Kernels whose threads never meet: elementwise ones, and scatter, scan and top-k."""

from abc import abstractmethod
from functools import cached_property
from math import prod

from ..._ir.generic import Linear
from ..._ir.types import itemsize
from ..._sizes import ceil_div, typical
from ..backend import Site
from ..serial import SerialKernel
from .base import Alternative, AmdEmitter, vector_width
from .box import LoopBox, below, guarded, position_in
from .targets import Target
from .workgroup import Workgroup


class _ThreadPerPiece(AmdEmitter):
    @property
    @abstractmethod
    def box(self) -> LoopBox: ...

    @abstractmethod
    def emit_piece(self, group: Workgroup, position: dict[int, Linear]) -> None: ...

    def alternatives(self) -> list[Alternative]:
        size = self.target.workgroup_size(self.box.pieces)
        return [Alternative(ceil_div(self.box.pieces, size), size, self._emit)]

    def _emit(self, group: Workgroup) -> None:
        piece = group.id * group.size + group.thread
        with guarded(below(piece, self.box.pieces, group.count * group.size)):
            self.emit_piece(group, self.box.locate(group.evaluator, piece))


class ElementwiseEmitter(_ThreadPerPiece):
    """Neighbouring threads write neighbouring vectors of the first result."""

    name = "elementwise"

    @cached_property
    def box(self) -> LoopBox:
        shape, layout = self.site.kernel.shape, self.site.results[0].layout
        order = [dim for dim in layout.order if shape[dim] != 1]
        if not order:
            return LoopBox((), ())
        ports, count = self.site.inputs + self.site.results, typical(prod(shape))
        full = (port for port in ports if typical(port.layout.count) >= count)
        widest = max((port.element for port in full), key=itemsize)
        return LoopBox.of(order, shape, vector_width(self.site.kernel, shape[order[-1]], widest))

    def emit_piece(self, group: Workgroup, position: dict[int, Linear]) -> None:
        group.evaluator.store_results(position_in(len(self.site.kernel.shape), position))


class AmdSerialEmitter(_ThreadPerPiece):
    """A thread for each line of a scatter, scan or top-k, if those are short or many."""

    name = "serial"

    def __init__(self, site: Site, target: Target, serial: SerialKernel) -> None:
        super().__init__(site, target)
        self.serial = serial

    @cached_property
    def box(self) -> LoopBox:
        domain = self.serial.domain
        return LoopBox.of(range(len(domain)), domain)

    def emit_piece(self, group: Workgroup, position: dict[int, Linear]) -> None:
        self.serial.emit(group.evaluator, position_in(len(position), position))
