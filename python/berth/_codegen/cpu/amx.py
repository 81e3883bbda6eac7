"""AMX: eight registers that each hold a matrix of 16 rows of 64 bytes, and their products."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

from mlir import ir
from mlir.dialects import llvm, vector

from ..._ir.control import when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i, itemsize
from ..._sizes import Size
from ..indexing import assemble
from .dots import reinterpret, rounded_to_bfloats
from .machine import AMX_BF16, AMX_INT8
from .place import Place
from .scratch import pointer_to

SIDE, ROW_BYTES = 16, 64  # a matrix of sums is SIDE x SIDE
_SUMS, _LEFT, _RIGHT = 0, 4, 6  # the first register of each kind
# Which parts of two floats meet; the other products are too small for f32 to notice. Neighbours
# share an operand, and small terms come first.
_PAIRS = ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0))
_UPPER_HALF = -(1 << 16)


class Rows(NamedTuple):
    """A matrix in memory, whose rows lie `stride` elements apart."""

    first: Place
    stride: Size
    is_streamed: bool = False  # it would leave the first-level cache before its next use

    def moved(self, rows: int = 0, nbytes: int = 0) -> "Rows":
        shift = rows * self.stride + nbytes // itemsize(self.first.buffer.element)
        return self._replace(first=self.first + shift)


@dataclass(frozen=True)
class Factors:
    """What AMX multiplies: unsigned with signed bytes, or floats as sums of bf16 *parts*."""

    nbytes: int
    lhs_parts: int = 1
    rhs_parts: int = 1

    @classmethod
    def of_floats(cls, lhs: ir.Type, rhs: ir.Type) -> Self:
        """With parts enough to hold every bit."""
        parts = {ir.BF16Type.get(): 1, ir.F16Type.get(): 2, f32(): 3}
        return cls(2, parts[lhs], parts[rhs])

    @property
    def extension(self) -> str:
        return AMX_INT8 if self.nbytes == 1 else AMX_BF16

    @property
    def element(self) -> ir.Type:
        """That holds a part's bits."""
        return i(8 * self.nbytes)

    @property
    def total(self) -> ir.Type:
        return i(32) if self.nbytes == 1 else f32()

    @property
    def group(self) -> int:
        """So many steps of a column lie side by side in a row of the right-hand side."""
        return 4 // self.nbytes

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(a, b) for a, b in _PAIRS if a < self.lhs_parts and b < self.rhs_parts]

    def left_parts(self, value: Scalar) -> list[Scalar]:
        """The bits of each part of a vector."""
        if not value.is_float:
            return [value]
        if self.lhs_parts == 1:
            return [rounded_to_bfloats(value)]
        halves = (reinterpret(part, i(16)).value for part in _parts(value, self.lhs_parts))
        upper = list(range(1, 2 * (value.lanes or 1), 2))
        return [Scalar(vector.shuffle(each, each, upper)) for each in halves]

    def right_parts(self, even: Scalar, odd: Scalar) -> list[Scalar]:
        """For each part, a row of words that hold two steps each."""
        pairs = zip(_parts(even, self.rhs_parts), _parts(odd, self.rhs_parts), strict=True)
        return [low.unsigned() >> 16 | high & _UPPER_HALF for low, high in pairs]


def _parts(value: Scalar, count: int) -> Iterator[Scalar]:
    """Words whose upper halves are bf16s that add up to the f32s. An infinity gives a NaN."""
    for _ in range(count):
        yield (bits := value.bitcast(i(32)))
        value -= (bits & _UPPER_HALF).bitcast(f32())


@contextmanager
def configured(memory: Place, step_bytes: int = ROW_BYTES) -> Iterator[None]:
    """In this block, a step takes that much of each left-hand row. `memory` has 64 bytes."""
    widths = [ROW_BYTES] * 4 + [step_bytes] * 2 + [ROW_BYTES] * 2
    heights = [SIDE] * 6 + [step_bytes // 4] * 2
    fields = [1, *[0] * 15, *(b for width in widths for b in (width, 0)), *[0] * 16, *heights]
    fields += [0] * (64 - len(fields))
    everywhere = memory + memory.buffer.variables.lane(len(fields))
    everywhere.store(assemble([constant(field, i(8)) for field in fields]))
    _call("ldtilecfg", pointer_to(memory))
    yield
    _call("tilerelease")


@dataclass(frozen=True)
class MatrixTile:
    """Sums in registers: two matrices down, of which the lower may be left out, and `across`."""

    factors: Factors
    across: int
    has_lower: Scalar

    def clear(self) -> None:
        for down, across in product(range(2), range(self.across)):
            _call("tilezero", _sums(down, across))

    def load(self, sums: Rows) -> None:
        self._move("tileloadd64", sums)

    def store(self, sums: Rows) -> None:
        self._move("tilestored64", sums)

    def _move(self, instruction: str, sums: Rows) -> None:
        for down, across in product(range(2), range(self.across)):
            with self._if_present(down):
                _move(instruction, _sums(down, across), sums.moved(down * SIDE, across * ROW_BYTES))

    def add_products(
        self, left: Sequence[Rows], right: Sequence[Rows], turn: Linear | None = None
    ) -> None:
        """One step, or of its pairs of parts only number `turn`. Other work can hide between turns.

        Each matrix is loaded as late as it can be, since the load waits for its register.
        """
        name, held = "tdpbusd" if self.factors.nbytes == 1 else "tdpbf16ps", dict[int, int]()

        def hold(register: int, part: int, rows: Rows) -> None:
            if held.get(register) != part:
                held[register] = part
                _move("tileloaddt164" if rows.is_streamed else "tileloadd64", register, rows)

        for number, (a, b) in enumerate(self.factors.pairs):
            places = list(product(range(2), range(self.across)))
            if held.get(_LEFT) == a:
                places.sort(key=lambda place: place[1])
            is_turn = left[0].first.buffer.variables.value(turn).eq(number) if turn else None
            with nullcontext() if is_turn is None else when(is_turn):
                for down, across in places:
                    with self._if_present(down):
                        hold(_LEFT + down, a, left[a].moved(down * SIDE))
                        hold(_RIGHT + across, b, right[b].moved(0, across * ROW_BYTES))
                        _call(name, _sums(down, across), _LEFT + down, _RIGHT + across)

    def _if_present(self, down: int) -> AbstractContextManager[None]:
        return when(self.has_lower) if down else nullcontext()


def _sums(down: int, across: int) -> int:
    return _SUMS + 2 * down + across


def _move(instruction: str, register: int, rows: Rows) -> None:
    stride = constant(rows.stride * itemsize(rows.first.buffer.element), i(64))
    _call(instruction, register, pointer_to(rows.first), stride.value)


def _call(instruction: str, *operands: int | ir.Value) -> None:
    """An int names a register."""
    values = [constant(n, i(8)).value if isinstance(n, int) else n for n in operands]
    llvm.CallIntrinsicOp(None, f"llvm.x86.{instruction}", values, [], [])
