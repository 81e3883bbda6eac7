"""x86's instructions that multiply a *group* of narrow numbers in each lane, and add them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.dialects import arith, llvm, vector
from mlir.rewrite import PatternRewriter, RewritePatternSet, walk_and_apply_patterns

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, shaped
from ..._ir.types import f32, i, itemsize
from ..._sizes import ceil_div
from ..indexing import Variables, extract
from .machine import BF16, VNNI, Machine
from .place import Place
from .tile import Tile

# Without VNNI, by the lanes of i32 in the result.
_MULTIPLY_PAIRS = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}
_LANES = 16  # of the instructions that need an extension


@dataclass(frozen=True)
class Dot:
    """A lane holds 32 bits of each factor. Without an `extension` it takes two instructions."""

    factor: ir.Type
    total: ir.Type
    extension: str | None = None
    intrinsic: str = ""

    @classmethod
    def of_bfloats(cls) -> Self:
        return cls(ir.BF16Type.get(), f32(), BF16, "llvm.x86.avx512bf16.dpbf16ps.512")

    @classmethod
    def of_bytes(cls) -> Self:
        """The left factor is unsigned and the right one signed."""
        return cls(i(8), i(32), VNNI, "llvm.x86.avx512.vpdpbusd.512")

    @classmethod
    def of_words(cls, machine: Machine) -> Self:
        if VNNI in machine.extensions:
            return cls(i(16), i(32), VNNI, "llvm.x86.avx512.vpdpwssd.512")
        return cls(i(16), i(32))

    @property
    def group(self) -> int:
        return 4 // itemsize(self.factor)

    def add(self, total: Scalar, left: Scalar, right: Scalar) -> Scalar:
        factors = [reinterpret(factor, self.factor) for factor in (left, right)]
        if self.extension:
            return _call(self.intrinsic, total.value.type, total, *factors)
        return total + _call(_MULTIPLY_PAIRS[total.lanes or 1], total.value.type, *factors)


@dataclass(frozen=True)
class DotTile(Tile):
    """A step takes a group of neighbours from each row, and a group of weights for each column."""

    dot: Dot
    weight_bytes: int  # of each weight in the panel, which a load may widen
    panel_bytes: int  # of the elements in which the panel's addresses count

    @property
    def row_size(self) -> int:
        return self.width * self.dot.group * self.weight_bytes // self.panel_bytes

    def pieces(self, variables: Variables) -> list[Linear]:
        return [variables.lane(self.lanes) + first for first in range(0, self.width, self.lanes)]

    def load_row(self, panel_row: Place, element: ir.Type) -> list[Scalar]:
        size = self.row_size // self.vectors
        starts = range(0, self.row_size, size)
        return [reinterpret(_load(panel_row + first, size), element) for first in starts]

    def add_products(
        self, totals: Sequence[Scalar], rows: Sequence[Place], panel_row: Place
    ) -> list[Scalar]:
        stored = self.load_row(panel_row, i(8 * self.weight_bytes))
        columns = [column.cast(i(self.dot.factor.width)) for column in stored]
        factors = ((group, column) for group in map(self._broadcast, rows) for column in columns)
        return [self.dot.add(total, *pair) for pair, total in zip(factors, totals, strict=True)]

    def _broadcast(self, row: Place) -> Scalar:
        group = reinterpret(_load(row, 4 // itemsize(row.buffer.element)), i(32))
        return extract(group, 0).spread(self.lanes)


def reinterpret(value: Scalar, element: ir.Type) -> Scalar:
    """The same bits, as a vector of any other element."""
    lanes = (value.lanes or 1) * value.element.width // element.width
    value = value.spread(1)
    bits = Scalar(vector.bitcast(shaped(i(element.width), lanes), value.value))
    return bits.bitcast(element)


def rounded_to_bfloats(value: Scalar) -> Scalar:
    """The bits of f32s as bf16s, by one instruction. Like a `Dot`, it takes subnormals for 0."""
    lanes = value.lanes
    if lanes is None:
        return extract(rounded_to_bfloats(value.spread(_LANES)), 0)
    if lanes > 2 * _LANES:
        half = ceil_div(lanes, 2)
        low, high = (rounded_to_bfloats(_part(value, first, lanes, half)) for first in (0, half))
        return Scalar(vector.shuffle(low.value, high.value, list(range(lanes))))
    if lanes > _LANES:
        name, parts = "cvtne2ps2bf16", [_part(value, first, lanes) for first in (_LANES, 0)]
    else:
        name, parts = "cvtneps2bf16", [_part(value, 0, lanes)]
    result = shaped(ir.BF16Type.get(), _LANES * len(parts))
    bits = _call(f"llvm.x86.avx512bf16.{name}.512", result, *parts).bitcast(i(16))
    return Scalar(vector.shuffle(bits.value, bits.value, list(range(lanes))))


def round_by_instruction(function: ir.OpView) -> None:
    """Its conversions from f32 to bf16, which would each take several integer instructions."""

    def replace(op: ir.OpView, rewriter: PatternRewriter) -> None:
        source, result = Scalar(op.operands[0]), Scalar(op.result)
        if source.element == f32() and isinstance(result.element, ir.BF16Type):
            with rewriter.ip, op.location:
                rewriter.replace_op(op, [rounded_to_bfloats(source).bitcast(result.element).value])

    patterns = RewritePatternSet()
    patterns.add(arith.TruncFOp, replace)
    walk_and_apply_patterns(function, patterns.freeze())


def _part(value: Scalar, first: int, lanes: int, count: int = _LANES) -> Scalar:
    chosen = [min(first + lane, lanes - 1) for lane in range(count)]
    return Scalar(vector.shuffle(value.value, value.value, chosen))


def _call(intrinsic: str, result: ir.Type, *operands: Scalar) -> Scalar:
    values = [operand.value for operand in operands]
    return Scalar(llvm.CallIntrinsicOp(result, intrinsic, values, [], []).result)


def _load(place: Place, count: int) -> Scalar:
    return place.buffer.load(place.address + place.buffer.variables.lane(count))
