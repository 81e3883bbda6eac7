"""What the code of a kernel sees of the GPU: its ids, LDS, barriers and shuffles.

Every lane of a wave must reach a shuffle, and every thread of a workgroup a barrier.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

from mlir import ir
from mlir.dialects import amdgpu, arith, gpu, memref, rocdl

from ..._ir.control import as_index, when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import i, index, itemsize
from ..._sizes import Size
from ..indexing import Buffer
from .evaluator import GpuEvaluator
from .targets import ACCESS_BYTES, Target

Combine = Callable[[Scalar, Scalar], Scalar]

_LDS_ADDRESS_SPACE = 3
# Each gives a lane a partner in the other half of its 2, 4, 8 or 16 lanes, without a trip to
# LDS: quad_perm [1, 0, 3, 2], quad_perm [2, 3, 0, 1], row_half_mirror and row_mirror.
_DPP_PARTNERS = (0xB1, 0x4E, 0x141, 0x140)


class Workgroup:
    """Number `id` of `count`, with `size` threads. All ids are unsigned index values."""

    def __init__(
        self,
        target: Target,
        function: gpu.GPUFuncOp,
        evaluator: GpuEvaluator,
        number: Scalar,
        count: Size,
        size: int,
    ) -> None:
        self.target, self.evaluator, self.count, self.size = target, evaluator, count, size
        self._function, self._allocations = function, 0
        self.id = number.unsigned()
        self.thread = Scalar(gpu.thread_id(gpu.Dimension.x, upper_bound=size), signed=False)
        self.lane = self.thread % target.wave_size

    def wave(self) -> Scalar:
        """The wave's number, in a scalar register, so that what follows from it is scalar too."""
        waves = self.size // self.target.wave_size
        if waves == 1:
            return as_index(0).unsigned()
        number = self.uniform((self.thread / self.target.wave_size).cast(i(32)))
        # The remainder only tells LLVM the range.
        return (number % waves).cast(index(), signed=False)

    def uniform(self, word: Scalar) -> Scalar:
        """A number that all lanes have, in a scalar register."""
        return Scalar(rocdl.readfirstlane(i(32), word.value), signed=False)

    def workspace(self, element: ir.Type) -> Buffer:
        """The global memory that the emitter has asked for."""
        site = self.evaluator.site
        memory = self.evaluator.parameters[len(site.inputs) + len(site.results)]
        flat = ir.MemRefType.get([memory.type.shape[0] // itemsize(element)], element)
        view = memref.view(flat, memory, as_index(0).value, [])
        return Buffer(self.evaluator, view, ACCESS_BYTES)

    def shared(self, count: int, element: ir.Type) -> Buffer:
        """A buffer in LDS, with undefined contents."""
        return self.shared_view(self.shared_bytes(count * itemsize(element)), 0, count, element)

    def shared_bytes(self, nbytes: int) -> ir.Value:
        """LDS for `shared_view`s, which may overlap if a barrier separates their uses."""
        name = f"{self._function.name.value}_lds{self._allocations}"
        self._allocations += 1
        memory = _lds_type(nbytes, i(8))
        with ir.InsertionPoint(self._function):
            memref.GlobalOp(
                name,
                memory,
                sym_visibility="private",
                initial_value=ir.UnitAttr.get(),
                alignment=ACCESS_BYTES,
            )
        return memref.get_global(memory, name)

    def shared_view(self, memory: ir.Value, offset: int, count: int, element: ir.Type) -> Buffer:
        assert offset % ACCESS_BYTES == 0
        view = memref.view(_lds_type(count, element), memory, as_index(offset).value, [])
        return Buffer(self.evaluator, view, ACCESS_BYTES)

    def update_shared(
        self, kind: arith.AtomicRMWKind, buffer: Buffer, at: Linear, value: Scalar
    ) -> None:
        memref.atomic_rmw(kind, value.value, buffer.flat, [self.evaluator.value(at).value])

    def barrier(self) -> None:
        """Orders accesses to LDS. On most targets, global loads stay in flight across it."""
        if self.target.barriers_wait_for_loads:
            self.global_barrier()
        else:
            amdgpu.lds_barrier()

    def global_barrier(self) -> None:
        """Also orders the workgroup's accesses to global memory."""
        gpu.barrier()

    def shuffle_xor(self, value: Scalar, mask: int) -> Scalar:
        """The value, of any type, that lane `lane ^ mask` has."""
        offset, width = (constant(n, i(32)).value for n in (mask, self.target.wave_size))
        shuffled, _ = gpu.shuffle(value.value, offset, width, gpu.ShuffleMode.XOR)
        return Scalar(shuffled, value.signed)

    def all_reduce(self, value: Scalar, combine: Combine, count: int, stride: int = 1) -> Scalar:
        """Combines the values of each `count` threads that lie `stride` apart, for all of them.

        Both are powers of two. If the threads span waves, a loop around this needs a barrier.
        """
        if stride == 1 and value.lanes is None and itemsize(value.element) == 4:
            for pattern in _DPP_PARTNERS[: count.bit_length() - 1]:
                value = combine(value, _dpp(value, pattern))
                count, stride = count // 2, stride * 2
        while count > 1 and stride < self.target.wave_size:
            value = combine(value, self.shuffle_xor(value, stride))
            count, stride = count // 2, stride * 2
        if count == 1:
            return value
        evaluator, width = self.evaluator, value.lanes or 1
        exchange = self.shared(self.size * width, value.element)
        lanes = evaluator.lane(width)
        exchange.store(evaluator.variable(self.thread) * width + lanes, value)
        self.barrier()
        first = evaluator.variable(self.thread & ~((count - 1) * stride))
        slots: list[Linear] = [(first + n * stride) * width + lanes for n in range(count)]
        return reduce(combine, map(exchange.load, slots))

    def scan(self, value: Scalar, combine: Combine, identity: Scalar) -> tuple[Scalar, Scalar]:
        """Combines the values of the threads before this one, and those of all threads."""
        before, total, wave_size = identity, value, self.target.wave_size
        for bit in range(wave_size.bit_length() - 1):
            other = self.shuffle_xor(total, 1 << bit)
            before = select((self.lane & 1 << bit).ne(0), combine(other, before), before)
            total = combine(total, other)
        if (waves := self.size // wave_size) == 1:
            return before, total
        own, exchange = self.thread / wave_size, self.shared(waves, value.element)
        with when(self.lane.eq(0)):
            exchange.store(self.evaluator.variable(own), total)
        self.barrier()
        earlier = total = identity
        for wave in range(waves):
            earlier = select(own.eq(wave), total, earlier)
            total = combine(total, exchange.load(Linear((), wave)))
        self.barrier()
        return combine(earlier, before), total


@contextmanager
def scheduled_apart() -> Iterator[None]:
    """Keeps LLVM's scheduler from moving instructions into or out of the code built within."""
    rocdl.sched_barrier(0)
    yield
    rocdl.sched_barrier(0)


def _dpp(value: Scalar, pattern: int) -> Scalar:
    """Every lane has a partner, so none gets `unused`.

    As that is no op's identity, LLVM leaves the move apart from the op that uses it. The fused
    form would save an instruction, but the ISA emulator could not check it.
    """
    everywhere, unused = 0xF, value.like(2).value
    moved = rocdl.update_dpp(
        unused.type, unused, value.value, pattern, everywhere, everywhere, False
    )
    return Scalar(moved, value.signed)


def _lds_type(count: int, element: ir.Type) -> ir.Type:
    space = ir.IntegerAttr.get(i(64), _LDS_ADDRESS_SPACE)
    return ir.MemRefType.get([count], element, memory_space=space)
