"""Products of quantised tensors, as integers. x86 multiplies two pairs of i16 in one lane."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from mlir.dialects import arith, llvm, vector

from ..._ir.contraction import Contraction, Factor
from ..._ir.generic import Linear, loop
from ..._ir.kernel import payload
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar, shaped
from ..._ir.types import i
from ..._sizes import Shape, Size
from ..._weights import RECIPES, Recipe
from ..indexing import Variables
from .blocks import Blocks
from .loops import Run
from .patch import Patch
from .place import Place
from .product import ProductEmitter
from .scratch import Scratch
from .tile import Tile

# By the lanes of i32 in the result.
_MULTIPLY_PAIRS = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}


def integer_bits(contraction: Contraction, factor: Factor) -> int | None:
    """The size of the signed integers that the factor's floats are promised to be."""
    for op in payload(contraction.op):
        if isinstance(op, arith.ExtFOp) and "berth.integer_bits" in op.attributes:
            source = contraction.op.inputs[op.operands[0].arg_number]
            if source == factor.tensor:
                return int(op.attributes["berth.integer_bits"].value)
    return None


def _pack(array: np.ndarray, size: int, width: int, *parameters: int) -> np.ndarray:
    """Panels of integers of `size` bytes, in which each column has two steps side by side."""
    panels = RECIPES["panels"].pack(array.astype(f"i{size}"), width, *parameters)
    return panels.reshape(-1, 2, width).swapaxes(1, 2)


def _nbytes(shape: Shape, _: int, size: int, *parameters: int) -> int:
    return RECIPES["panels"].nbytes(shape, size, *parameters)


RECIPES["pairs"] = Recipe(_pack, _nbytes)


def _reinterpret(value: Scalar, bits: int) -> Scalar:
    lanes = (value.lanes or 1) * value.element.width // bits
    return Scalar(vector.bitcast(shaped(i(bits), lanes), value.value))


@dataclass(frozen=True)
class PairTile(Tile):
    """A step takes two neighbouring i16 of each row, and a pair of weights for each column."""

    weight_bytes: int

    @property
    def row_size(self) -> int:
        """The weights' buffer keeps its 16-bit element type."""
        return self.width * self.weight_bytes

    def pieces(self, variables: Variables) -> list[Linear]:
        return [variables.lane(self.lanes) + first for first in range(0, self.width, self.lanes)]

    def add_products(
        self, totals: Sequence[Scalar], rows: Sequence[Place], panel_row: Place
    ) -> list[Scalar]:
        size = self.row_size // self.vectors
        columns = [
            _reinterpret(_load(panel_row + first, size), 8 * self.weight_bytes).cast(i(16))
            for first in range(0, self.row_size, size)
        ]
        factors = ((pair, column) for pair in map(self._broadcast, rows) for column in columns)
        return [total + self._multiply(*f) for f, total in zip(factors, totals, strict=True)]

    def _broadcast(self, row: Place) -> Scalar:
        pair = _reinterpret(_load(row, 2), 32).value
        return _reinterpret(Scalar(vector.shuffle(pair, pair, [0] * self.lanes)), 16)

    def _multiply(self, left: Scalar, right: Scalar) -> Scalar:
        sums, name = shaped(i(32), self.lanes), _MULTIPLY_PAIRS[self.lanes]
        return Scalar(llvm.CallIntrinsicOp(sums, name, [left.value, right.value], [], []).result)


def _load(place: Place, count: int) -> Scalar:
    return place.buffer.load(place.address + place.buffer.variables.lane(count))


class QuantizedEmitter(ProductEmitter):
    """The patch holds i16, with the innermost summed loop contiguous."""

    name = "quantized"

    def applies(self) -> bool:
        contraction, (*_, paired) = self.contraction, self.steps
        left, right = (integer_bits(contraction, f) for f in (contraction.lhs, contraction.rhs))
        if not (left and right and self.machine.is_x86 and self.packing):
            return False
        fits = contraction.size(contraction.k) << (left + right - 2) < 2**31
        has_pairs = self.steps[paired] % 2 == 0 and loop(paired) in contraction.lhs.access
        return fits and has_pairs

    @cached_property
    def tile(self) -> PairTile:
        # Like SSE's floats, a product needs a register of its own.
        tile = Tile.for_columns(replace(self.machine, has_fma=False), self.columns)
        bits = integer_bits(self.contraction, self.contraction.rhs)
        size = 1 if bits and bits <= 8 else 2
        unroll = 2 if self.machine.has_fma else 1  # more slows a tall tile down
        return PairTile(tile.height, tile.vectors, tile.lanes, unroll, i(32), size)

    @property
    def depth(self) -> Size:
        return super().depth // 2

    @cached_property
    def packing(self) -> Packing | None:
        panels = super().packing
        return panels and Packing("pairs", (self.tile.weight_bytes, *panels.parameters))

    def patch_for(self, blocks: Blocks) -> Patch:
        lhs, (*_, paired) = self.contraction.lhs, self.steps
        box, lanes = {**blocks.box, **self.steps}, 2 * self.machine.lanes
        return Patch(lhs, self.lhs_layout, box, lanes, innermost=paired)

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        sizes = super().scratch_sizes
        return sizes | {"patch": sizes["patch"] // 2}

    def patch_place(self, scratch: Scratch) -> Place:
        return scratch.as_type("patch", i(16))

    def depth_runs(self, walk: Linear) -> list[Run]:
        *outer, innermost = super().depth_runs(walk)
        return [*outer, Run(innermost.extent // 2, 2)]
