"""What all AMD emitters share: the kernel functions around their code."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from mlir import ir
from mlir.dialects import gpu

from ..._ir.kernel import KernelFunction, payload
from ..._ir.layout import Layout, Packing
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize
from ..._plan import Entry
from ..._sizes import (
    Claim,
    Size,
    active_dims,
    ceil_div,
    evident,
    maximum,
    most,
    multiple_of,
    substitute,
    typical,
)
from ..backend import Emitter, Site
from ..serial import serial_kernel
from ..traffic import Traffic
from .box import below, guarded
from .evaluator import GpuEvaluator
from .targets import ACCESS_BYTES, Target
from .workgroup import Workgroup

INDEX_BITS = "berth.index_bits"  # a device module's attribute

# Leaves room for the threads of a last workgroup that lie past the end.
_NARROW_INDEX_LIMIT = 1 << 30
# A dispatch counts the threads of each dimension in 32 bits.
_MOST_THREADS_ACROSS = 1 << 31
# These expand to many steps in 64 bits.
_LONG_MATH = {"math.powf", "math.sin", "math.cos", "math.tan", "arith.remf"}


@dataclass(frozen=True)
class Alternative:
    """One entry of a kernel. `runs` is 1 at the sizes that it serves, and 0 at all others.

    Entries that serve the same sizes are launched one after the other.
    """

    workgroups: Size
    threads: int  # in each: a multiple of the wave size
    emit: Callable[[Workgroup], None]  # builds what each thread does
    runs: Size = 1
    label: str = ""  # the end of its symbol


class AmdEmitter(Emitter):
    def __init__(self, site: Site, target: Target) -> None:
        super().__init__(site)
        self.target = target

    @abstractmethod
    def alternatives(self) -> list[Alternative]: ...

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return dict(Traffic(self.site).weight_layouts())

    def wants_split(self) -> bool:
        """Whether the result, if it accumulated, would be worth summing across workgroups."""
        return False

    def further_counts(self) -> list[Size]:
        """Sizes that must be below 2**30 if its code is to have 32-bit indices."""
        return []

    def conditions(self) -> list[Claim]:
        if self._index_bits > 32:
            return []
        needed: list[Size] = []
        for count in sorted(self._counts, key=typical, reverse=True):
            if not any(evident(count <= other) for other in needed):
                needed.append(count)
        return [count < _NARROW_INDEX_LIMIT for count in needed if not isinstance(count, int)]

    def emit(self, symbol: str) -> list[Entry]:
        module = ir.InsertionPoint.current.block.owner
        module.attributes[INDEX_BITS] = ir.IntegerAttr.get(i(32), self._index_bits)
        return [
            self._emit_entry(symbol + (f"_{number}" if number else "") + each.label, each)
            for number, each in enumerate(self._alternatives)
        ]

    def _emit_entry(self, symbol: str, alternative: Alternative) -> Entry:
        count, size = alternative.workgroups, alternative.threads
        is_flat = not isinstance(count, int) and self._index_bits == 32
        down = 1 if is_flat else maximum(ceil_div(count * size, _MOST_THREADS_ACROSS), 1)
        across = ceil_div(count, down)
        function = gpu.GPUFuncOp(
            ir.FunctionType.get(self.parameter_types(), []),
            symbol,
            kernel=True,
            known_block_size=[size, 1, 1],
        )
        block = function.add_entry_block()
        parameters = list(block.arguments)
        with ir.InsertionPoint(block), self.reading_sizes(parameters[-1]):
            evaluator = GpuEvaluator(self.site, parameters, self._index_bits)
            number = _block_id(gpu.Dimension.x, across)
            if down != 1:
                number += _block_id(gpu.Dimension.y, down) * across
            with guarded(below(number, count, across * down)):
                alternative.emit(Workgroup(self.target, function, evaluator, number, count, size))
            gpu.ReturnOp([])
        return Entry(symbol, (across * alternative.runs, down, 1), (size, 1, 1))

    @cached_property
    def _alternatives(self) -> list[Alternative]:
        return [each for each in self.alternatives() if each.runs != 0]

    @cached_property
    def _counts(self) -> list[Size]:
        """All that an index may have to count."""
        kernel, ports = self.site.kernel, self.site.inputs + self.site.results
        counts = [port.nbytes // itemsize(port.element) for port in ports]
        counts += [self.workspace_bytes(), *self.further_counts()]
        for loops in kernel.loops.values():
            counts += [*loops.extents, prod(loops.reduced)]
        if serial := serial_kernel(kernel):
            counts.append(serial.length)
        counts += [size for port in ports for size in port.layout.shape]
        counts += [each.workgroups * each.threads * each.runs for each in self._alternatives]
        return list(dict.fromkeys(counts))

    @cached_property
    def _index_bits(self) -> int:
        """The ALUs have 32 bits, so wider indices cost twice the registers and instructions."""
        return 32 if max(map(_expected, self._counts)) < _NARROW_INDEX_LIMIT else 64


def _expected(count: Size) -> int:
    """Its value at the top of the dims' ranges if they have one, and else at the typical sizes."""
    if isinstance(count, int):
        return count
    dimensions = active_dims().dimensions.values()
    largest = substitute(count, {d.name: d.max for d in dimensions if d.max is not None})
    return max(typical(count), largest if isinstance(largest, int) else 0)


def _block_id(dimension: gpu.Dimension, count: Size) -> Scalar:
    bound = min(most(count) or _NARROW_INDEX_LIMIT, _NARROW_INDEX_LIMIT)
    return Scalar(gpu.block_id(dimension, upper_bound=bound), signed=False)


def has_long_math(kernel: KernelFunction) -> bool:
    """Such a kernel waits for the ALUs, not for memory, and would spill if it took vectors."""
    return any(op.operation.name in _LONG_MATH for each in kernel.loops for op in payload(each))


def vector_width(kernel: KernelFunction, extent: Size, element: ir.Type) -> int:
    """How many neighbouring elements, of a run of `extent`, a thread should take at once."""
    return 1 if has_long_math(kernel) else dividing(extent, ACCESS_BYTES // itemsize(element), 8)


def dividing(size: Size, *numbers: int) -> int:
    """The largest number that divides all these, whatever value the size has."""
    return gcd(multiple_of(size), *numbers)


def at_least(size: Size, if_open: int) -> int:
    """For heuristics that must not take an open size for a small one."""
    return size if isinstance(size, int) else max(typical(size), if_open)


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
