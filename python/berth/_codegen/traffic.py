"""How a kernel walks through memory, which decides where lanes go and how results are laid out."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from .._ir.generic import Linear
from .._ir.kernel import TensorRead
from .._ir.layout import Layout, Order
from .._sizes import product, typical
from .backend import Site
from .gathers import gather_addresses
from .indexing import WIDEST_SHUFFLED_STEP, address


@dataclass(frozen=True)
class _Stream:
    address: Linear
    elements: int  # loaded or stored in all
    reduction: linalg.GenericOp | None = None
    is_stored: bool = False

    def accesses(self, loop: int, lanes: int) -> float:
        step = self.address.coefficient(loop)
        if step in (0, 1):
            return self.elements / lanes
        is_shuffled = step in range(2, WIDEST_SHUFFLED_STEP + 1) and not self.is_stored
        return self.elements * (min(2 * int(step) / lanes, 1) if is_shuffled else 1)


class Traffic:
    """Loops are numbered as in `KernelFunction.reads`. Counts are typical."""

    def __init__(self, site: Site) -> None:
        self.site = site
        kernel = site.kernel
        self._reads = [
            (read.tensor.arg_number, read)
            for read in kernel.reads
            if isinstance(read.tensor, ir.BlockArgument) and read.access is not None
        ]
        self._streams = [
            _Stream(self._address(number, read), self._count(read.reduction), read.reduction)
            for number, read in self._reads
        ]
        self._streams += [
            _Stream(address(port.layout, kernel.point), self._count(None), is_stored=True)
            for port in site.results
        ]
        for read in kernel.reads:
            op = read.tensor.owner
            is_reduction = isinstance(op, linalg.GenericOp) and kernel.loops[op].reduced
            within = op if is_reduction else read.reduction
            count = self._count(within)
            self._streams += [_Stream(at, count, within) for at in gather_addresses(site, read)]

    def _address(self, number: int, read: TensorRead) -> Linear:
        return address(self.site.arguments[number].layout, read.access or ())

    def _count(self, reduction: linalg.GenericOp | None) -> int:
        kernel = self.site.kernel
        return typical(product(kernel.loops[reduction].extents if reduction else kernel.shape))

    def is_contiguous(self, loop: int) -> bool:
        return all(stream.address.coefficient(loop) in (0, 1) for stream in self._streams)

    def vector_cost(self, loop: int, lanes: int, within: linalg.GenericOp | None = None) -> float:
        """The loads and stores needed with `lanes` along `loop`, perhaps only in one reduction."""
        return sum(
            stream.accesses(loop, lanes)
            for stream in self._streams
            if within is None or (stream.reduction is not None and stream.reduction == within)
        )

    def input_order(self) -> Order | None:
        """The result's dimensions in the order of the largest input that varies along all."""
        shape = self.site.kernel.shape
        best: Layout | None = None
        most = -1
        for number, read in self._reads:
            port, at = self.site.arguments[number], self._address(number, read)
            strides = tuple(at.coefficient(dim) for dim in range(len(shape)))
            covers = all(stride or size == 1 for stride, size in zip(strides, shape, strict=True))
            if covers and not port.is_weight and (count := typical(port.layout.count)) > most:
                best, most = Layout(shape, strides), count
        return best.order if best else None

    def weight_layouts(self) -> dict[int, Layout]:
        """Orders each weight so that it is contiguous along the results' innermost dimension."""
        order = self.site.results[0].layout.order
        layouts = {}
        for number, read in self._reads if order else ():
            port = self.site.arguments[number]
            along = [d for d, at in enumerate(read.access or ()) if at.coefficient(order[-1])]
            if port.is_weight and port.layout.span >= port.layout.count and len(along) == 1:
                others = [dim for dim in port.layout.order if dim != along[0]]
                layouts[number] = Layout.dense(port.layout.shape, [*others, *along])
        return layouts
