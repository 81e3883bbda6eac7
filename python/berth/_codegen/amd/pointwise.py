"""Kernels whose threads never meet: elementwise ones, and scatter, scan and top-k."""

from abc import abstractmethod
from functools import cached_property
from math import prod

from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..backend import Site
from ..serial import SerialKernel
from .base import AmdEmitter, ceil_div, vector_width
from .box import Box, below, guarded, point
from .targets import Target
from .workgroup import Workgroup


class _ThreadPerPiece(AmdEmitter):
    @property
    @abstractmethod
    def box(self) -> Box: ...

    def launch_size(self) -> tuple[int, int]:
        size = self.target.workgroup_size(self.box.pieces)
        return ceil_div(self.box.pieces, size), size

    def _piece(self, group: Workgroup) -> tuple[Scalar, Scalar | None]:
        """The thread's number in the grid, and whether there is work for it."""
        piece = group.id * group.size + group.thread
        return piece, below(piece, self.box.pieces, group.count * group.size)


class ElementwiseEmitter(_ThreadPerPiece):
    """Neighbouring threads write neighbouring vectors of the first result."""

    name = "elementwise"

    @cached_property
    def box(self) -> Box:
        shape, layout = self.site.kernel.shape, self.site.results[0].layout
        order = [dim for dim in layout.order if shape[dim] > 1]
        if not order:
            return Box((), ())
        full = (p for p in self.site.inputs + self.site.results if p.layout.count >= prod(shape))
        widest = max((port.element for port in full), key=itemsize)
        return Box.of(order, shape, vector_width(self.site.kernel, shape[order[-1]], widest))

    def emit_body(self, group: Workgroup) -> None:
        piece, has_work = self._piece(group)
        with guarded(has_work):
            position = self.box.locate(group.evaluator, piece)
            group.evaluator.store_results(point(len(self.site.kernel.shape), position))


class SerialEmitter(_ThreadPerPiece):
    """A thread for each independent part of a scatter, scan or top-k."""

    name = "serial"

    def __init__(self, site: Site, target: Target, serial: SerialKernel) -> None:
        super().__init__(site, target)
        self.serial = serial

    @cached_property
    def box(self) -> Box:
        domain = self.serial.domain
        return Box.of(range(len(domain)), domain)

    def emit_body(self, group: Workgroup) -> None:
        piece, has_work = self._piece(group)
        with guarded(has_work):
            position = point(len(self.box.loops), self.box.locate(group.evaluator, piece))
            self.serial.emit(group.evaluator, position)
