"""What the emitters of products and convolutions share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

from mlir import ir

from ..._ir.generic import splat_value
from ..._ir.layout import Layout, Packing, Shape
from ..._ir.scalar import Scalar
from ..backend import Port, Site
from ..contraction import Contraction, Factor
from ..evaluator import Evaluator
from ..indexing import address
from .base import CpuEmitter
from .loops import Steps, position
from .machine import Machine
from .place import Place


class ContractionEmitter(CpuEmitter):
    """Its lanes run along the loop `column`, in the right-hand side and in the results."""

    def __init__(self, site: Site, machine: Machine, contraction: Contraction) -> None:
        super().__init__(site, machine)
        self.contraction = contraction
        self.column = (contraction.n or contraction.batch)[-1]
        self.columns = contraction.extents[self.column]

    @cached_property
    @abstractmethod
    def packing(self) -> Packing | None:
        """Of the right-hand side, if it is a weight that can be packed."""

    def port(self, factor: Factor) -> Port:
        return self.site.arguments[factor.argument]

    def box(self, loops: Iterable[int]) -> dict[int, int]:
        return {number: self.contraction.extents[number] for number in loops}

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return {self.contraction.rhs.argument: self.packing} if self.packing else {}

    def result_order(self) -> Shape:
        """A convolution's groups stay next to its channels, so that a view can merge them."""
        contraction, dimensions = self.contraction, range(len(self.site.kernel.shape))
        if all(row < self.column for row in contraction.m):
            return tuple(dimensions)
        channels = sorted(contraction.batch + contraction.n)
        return (*(dim for dim in dimensions if dim not in channels), *channels)

    def epilogue_places(self, evaluator: Evaluator) -> Iterator[Place]:
        """What the epilogue loads and stores, with addresses over the contraction's loops."""
        kernel = self.site.kernel
        for buffer, port in zip(evaluator.results, self.site.results, strict=True):
            yield Place(buffer, address(port.layout, kernel.point))
        for read in kernel.reads:
            if isinstance(read.tensor, ir.BlockArgument) and read.access and not read.reduction:
                number = read.tensor.arg_number
                layout = self.site.arguments[number].layout
                yield Place(evaluator.arguments[number], address(layout, read.access))

    def store_total(self, evaluator: Evaluator, steps: Steps, total: Scalar) -> None:
        """Runs the epilogue on the sum of the products at one position."""
        op = self.contraction.op
        point = position(self.site.kernel.point, steps)
        initial = splat_value(op.outputs[0])
        if initial is None or initial.value != 0:
            total += evaluator.element(op.outputs[0], point)
        evaluator.bind(op.result, point, total)
        evaluator.store_results(point)
