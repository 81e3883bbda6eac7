"""What all AMD emitters share: the kernel function around their code."""

from abc import abstractmethod
from math import gcd, prod

from mlir import ir
from mlir.dialects import gpu

from ..._ir.kernel import KernelFunction, payload
from ..._ir.layout import Layout, Packing
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize
from ..._plan import Entry
from ..backend import Emitter, Site
from ..evaluator import Evaluator
from ..traffic import Traffic
from .box import below, guarded
from .targets import ACCESS_BYTES, Target
from .workgroup import Workgroup

INDEX_BITS = "berth.index_bits"  # a device module's attribute

# Leaves room for the threads of a last workgroup that lie past the end.
_NARROW_INDEX_LIMIT = 1 << 30
# A dispatch counts the threads of each dimension in 32 bits.
_MOST_THREADS_ACROSS = 1 << 31
# These expand to many steps in 64 bits.
_LONG_MATH = {"math.powf", "math.sin", "math.cos", "math.tan", "arith.remf"}


class AmdEmitter(Emitter):
    """One entry. A subclass says how many threads it wants, and builds what each of them does."""

    def __init__(self, site: Site, target: Target) -> None:
        super().__init__(site)
        self.target = target

    @abstractmethod
    def launch_size(self) -> tuple[int, int]:
        """The number of workgroups, and of threads in each: a multiple of the wave size."""

    @abstractmethod
    def emit_body(self, group: Workgroup) -> None: ...

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return dict(Traffic(self.site).weight_layouts())

    def wants_split(self) -> bool:
        """Whether the result, if it accumulated, would be worth summing across workgroups."""
        return False

    def emit(self, symbol: str) -> list[Entry]:
        count, size = self.launch_size()
        down = ceil_div(count * size, _MOST_THREADS_ACROSS)
        across = ceil_div(count, down)
        module = ir.InsertionPoint.current.block.owner
        module.attributes[INDEX_BITS] = ir.IntegerAttr.get(i(32), self._index_bits())
        types = self.parameter_types()
        function = gpu.GPUFuncOp(
            ir.FunctionType.get(types, []),
            symbol,
            kernel=True,
            known_block_size=[size, 1, 1],
        )
        with ir.InsertionPoint(function.add_entry_block()):
            evaluator = Evaluator(self.site, list(function.entry_block.arguments))
            number = Scalar(gpu.block_id(gpu.Dimension.x, upper_bound=across), signed=False)
            if down > 1:
                number += Scalar(gpu.block_id(gpu.Dimension.y, upper_bound=down)) * across
            with guarded(below(number, count, across * down)):
                self.emit_body(Workgroup(self.target, function, evaluator, number, count, size))
            gpu.ReturnOp([])
        return [Entry(symbol, (across, down, 1), (size, 1, 1))]

    def _index_bits(self) -> int:
        """The ALUs have 32 bits, so wider indices cost twice the registers and instructions."""
        kernel = self.site.kernel
        sizes = [port.nbytes for port in self.site.inputs + self.site.results]
        sizes += [prod(port.layout.shape) for port in self.site.inputs + self.site.results]
        for loops in kernel.loops.values():
            sizes += [prod(loops.extents[: loops.rank]), prod(loops.reduced)]
        sizes.append(prod(self.launch_size()))
        return 32 if max(sizes) < _NARROW_INDEX_LIMIT else 64


def has_long_math(kernel: KernelFunction) -> bool:
    """Such a kernel waits for the ALUs, not for memory, and would spill if it took vectors."""
    return any(op.operation.name in _LONG_MATH for each in kernel.loops for op in payload(each))


def vector_width(kernel: KernelFunction, extent: int, element: ir.Type) -> int:
    """How many neighbouring elements, of a run of `extent`, a thread should take at once."""
    return 1 if has_long_math(kernel) else gcd(extent, min(ACCESS_BYTES // itemsize(element), 8))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
