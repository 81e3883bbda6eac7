"""The two ways in which a wave multiplies a 16 x 16 tile: a matrix instruction, or FMAs.

`total[row, column] += sum(a[row, k] * b[column, k])`. Factors arrive, and totals leave, in chunks
of 16 bytes: neighbours in `k`, and in `row`. The functions that place chunks take a lane's number
as an `int` as well, so that tests can count bank conflicts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

from mlir import ir
from mlir.dialects import vector

from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import f32, i, itemsize
from ..backend import Site
from ..indexing import assemble, extract
from ..precision import may_round_to_bf16
from .instructions import TILE, MatrixInstruction
from .lds_tile import Index
from .targets import ACCESS_BYTES, Target

_BYTE_TYPES: dict[str, Callable[[], ir.Type]] = {
    "i8": partial(i, 8),
    "f8E4M3FN": ir.Float8E4M3FNType.get,
    "f8E4M3FNUZ": ir.Float8E4M3FNUZType.get,
}


class Core(ABC):
    name: ClassVar[str]
    # Whether the lanes read different chunks, so that loading them from global memory is no waste.
    reads_once: ClassVar[bool]

    wave_size: int
    run: int  # elements in a chunk of a factor
    total_run: int  # and of the total
    step: int  # chunks of k that one `multiply` takes
    cycles: int  # that it keeps a SIMD busy
    instructions: int  # that it takes

    @abstractmethod
    def a_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        """The row and chunk of each part of `a` that the lane needs."""

    @abstractmethod
    def b_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        """The column and chunk of each part of `b` that the lane needs."""

    @abstractmethod
    def total_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        """The column and chunk of each part of the total that the lane holds."""

    @abstractmethod
    def multiply(self, a: Sequence[Scalar], b: Sequence[Scalar], total: Scalar) -> Scalar:
        """`total` is one vector, with the lane's chunks one after the other."""

    @cached_property
    def chunk_counts(self) -> tuple[int, int]:
        """How many parts of `a` and of `b` a lane needs."""
        return len(self.a_chunks(0)), len(self.b_chunks(0))

    def zeros(self, element: ir.Type) -> Scalar:
        return constant(0, element, TILE * TILE // self.wave_size)


@dataclass(unsafe_hash=True)
class MatrixCore(Core):
    """A lane takes whole chunks, and feeds them to as many instructions as that needs."""

    name = "matrix"
    reads_once = True

    instruction: MatrixInstruction
    run: int
    # Builds the type of factors that are held as words. Cores outlive contexts, and so their types.
    byte_type: Callable[[], ir.Type] | None = None

    def __post_init__(self) -> None:
        instruction = self.instruction
        self.wave_size, self.total_run = TILE * instruction.groups, 4
        self._per_lane = max(instruction.inputs // self.run, 1)
        self.step = self._per_lane * instruction.input_groups
        self.instructions = self.step * self.run // instruction.depth
        self.cycles = self.instructions * instruction.cycles

    def a_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        row = lane % TILE
        if self.instruction.interleaves_rows:
            # Feeding it the rows in this order leaves each lane with runs of four.
            row = (row & 8) | (row & 1) << 2 | (row & 6) >> 1
        return [(row, chunk) for _, chunk in self.b_chunks(lane)]

    def b_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        first = (lane >> 4) % self.instruction.input_groups * self._per_lane
        return [(lane % TILE, first + number) for number in range(self._per_lane)]

    def total_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        group, count = lane >> 4, self.instruction.results // self.total_run
        if self.instruction.interleaves_rows:
            return [(lane % TILE, group + n * self.instruction.groups) for n in range(count)]
        return [(lane % TILE, group * count + n) for n in range(count)]

    def multiply(self, a: Sequence[Scalar], b: Sequence[Scalar], total: Scalar) -> Scalar:
        element = self.byte_type() if self.byte_type else a[0].element
        lanes = self.instruction.inputs * (a[0].lanes or 1) // self.run
        parts = (split(concatenate(chunks), lanes) for chunks in (a, b))
        for a_part, b_part in zip(*parts, strict=True):
            total = self.instruction.multiply(a_part, b_part, total, element)
        return total


@dataclass(unsafe_hash=True)
class FmaCore(Core):
    """A lane holds one chunk of rows in each of a few columns."""

    name = "fma"
    reads_once = False

    wave_size: int
    run: int
    cycles: int

    def __post_init__(self) -> None:
        self.total_run, self.step = self.run, 1
        self.instructions = TILE * TILE * self.run // self.wave_size
        self._lanes_across = self.wave_size * self.run // TILE

    def _row_chunk(self, lane: Index) -> Index:
        number = lane >> self._lanes_across.bit_length() - 1
        # LDS serves lanes 16 apart in one cycle; swapping two bits gives those different banks.
        return number >> 2 << 2 | (number & 1) << 1 | (number & 2) >> 1

    def a_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        first = self._row_chunk(lane) * self.run
        return [(first + number, lane * 0) for number in range(self.run)]

    def b_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        across = self._lanes_across
        return [(lane % across + first, lane * 0) for first in range(0, TILE, across)]

    def total_chunks(self, lane: Index) -> list[tuple[Index, Index]]:
        return [(column, self._row_chunk(lane)) for column, _ in self.b_chunks(lane)]

    def multiply(self, a: Sequence[Scalar], b: Sequence[Scalar], total: Scalar) -> Scalar:
        totals = split(total, self.run)
        for step in range(self.run):
            # With a different k for each row, neighbouring FMAs read different register banks,
            # and RDNA issues them in pairs.
            ks = [(step + row) % self.run for row in range(self.run)]
            rows = assemble([extract(row, k) for row, k in zip(a, ks, strict=True)])
            columns = (assemble([extract(column, k) for k in ks]) for column in b)
            totals = [fma(rows, column, t) for column, t in zip(columns, totals, strict=True)]
        return concatenate(totals)


def factor_type(site: Site, target: Target, stored: ir.Type, total: ir.Type) -> ir.Type:
    """In which to multiply two factors that are stored as floats of one type."""
    if total != f32():
        return total
    bfloat = ir.BF16Type.get()
    wanted = bfloat if stored == f32() and may_round_to_bf16(site) else stored
    return wanted if target.instruction(wanted) else total


def held_as(element: ir.Type) -> ir.Type:
    """A chunk of bytes is moved as words, since LLVM would give each byte a register."""
    return i(32) if itemsize(element) == 1 else element


def core_for(target: Target, element: ir.Type) -> Core:
    """For factors of this type; without a matrix instruction, that must be the total's type."""
    run = ACCESS_BYTES // itemsize(element)
    if instruction := target.instruction(element):
        return MatrixCore(instruction, run, _BYTE_TYPES.get(str(element)))
    return FmaCore(target.wave_size, run, 2 * TILE * TILE * run // target.vector_flops)


def split(whole: Scalar, size: int) -> list[Scalar]:
    """A vector's parts of `size` lanes; parts of one lane are scalars."""
    count = whole.lanes or 1
    if size == count:
        return [whole]
    if size == 1:
        return [extract(whole, lane) for lane in range(count)]
    masks = (list(range(first, first + size)) for first in range(0, count, size))
    return [Scalar(vector.shuffle(whole.value, whole.value, mask)) for mask in masks]


def concatenate(parts: Sequence[Scalar]) -> Scalar:
    """Undoes `split`, for a number of parts that is a power of two."""
    if parts[0].lanes is None:
        return assemble(parts)
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = concatenate(parts[:half]), concatenate(parts[half:])
    return Scalar(vector.shuffle(low.value, high.value, list(range(len(parts) * parts[0].lanes))))
