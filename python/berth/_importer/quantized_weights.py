"""Weights that stay quantised: a product or a gather unpacks their codes as it reads them."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from mlir import ir

from .._ir.generic import identity
from .._ir.quantized import MAY_QUANTIZE
from .._sizes import ceil_div, equals, fixed
from . import structure
from .constants import uniform_value
from .dtypes import FLOAT32, UINT8, bits, finite_bounds, is_float
from .element import Element
from .exact_halves import halved
from .integer_products import Decoded
from .operands import Position, Read
from .primitives import SUM, accumulate, compute
from .sizing import require
from .tensor import Tensor, constant, from_ssa, replaced

_WORD_BITS = 32  # kernels read a block by whole words


@dataclass(frozen=True)
class QuantizedMatrix:
    """The right-hand side `[depth, columns]` of a product, in the form of `_ir/quantized.py`."""

    codes: Tensor  # [columns, blocks, bytes]
    scales: Tensor  # [columns, blocks]
    zeros: Tensor  # [columns, blocks]
    bits: int
    depth: int  # the last block may reach past it

    @classmethod
    def pack(cls, values: np.ndarray, scales: np.ndarray, zeros: np.ndarray, block: int) -> Self:
        """From integers `[columns, depth]`. Signed ones are raised, and their zero points too."""
        width, low = bits(values.dtype), finite_bounds(values.dtype)[0]
        (columns, depth), per_word = values.shape, _WORD_BITS // width
        block = block if block < depth else ceil_div(depth, per_word) * per_word
        shape = columns, ceil_div(depth, block)
        codes = np.zeros((columns, shape[1] * block), UINT8)
        codes[:, :depth] = values.astype(np.int16) - low
        raised = np.broadcast_to((zeros.astype(np.int16) - low).astype(UINT8), shape)
        parts = pack_codes(codes, width).reshape(*shape, -1), np.broadcast_to(scales, shape), raised
        packed, scale, zero = (constant(np.ascontiguousarray(part)) for part in parts)
        return cls(packed, scale, zero, width, depth)

    def dequantized(self) -> Tensor:
        """`[columns, blocks, bytes, parts]` in f32. It is never folded."""
        shape, (n, block, byte, part) = (*self.codes.shape, 8 // self.bits), identity(4)

        def weight(byte: Element, part: Element, scale: Element, zero: Element) -> Element:
            code = code_in(byte, part, self.bits).to(FLOAT32)
            shared = self.zeros.uniform
            return (code - (zero.to(FLOAT32) if shared is None else shared)) * scale.to(FLOAT32)

        codes = Read(from_ssa(self.codes.materialize(), UINT8), (n, block, byte))
        per_block = (Read(halved(values), (n, block)) for values in (self.scales, self.zeros))
        return compute(shape, FLOAT32, weight, codes, Position(part), *per_block)

    def multiplied(self, x: Tensor, *, may_quantize: bool = False) -> Tensor:
        """`x` times the matrix, in f32."""
        message = f"{list(x.shape)} can't be multiplied with a weight of {self.depth} rows"
        require(x.rank and equals(x.shape[-1], self.depth), message)
        weights, rows, none = self.dequantized(), x.shape[:-1], [0] * x.rank
        columns, *steps = weights.shape
        spare = prod(fixed(steps)) - self.depth
        x = structure.pad(x.conformed((*rows, self.depth)), none, replaced(none, x.rank - 1, spare))
        loops = identity(x.rank + 3)
        lhs = Read(x.reshape((*rows, *steps)), replaced(loops, len(rows)))

        def product(a: Element, b: Element) -> Element:
            term = a.to(FLOAT32) * b
            if may_quantize:
                term.raw.value.owner.attributes[MAY_QUANTIZE] = ir.UnitAttr.get()
            return term

        rhs = Read(weights, loops[len(rows) :])
        return accumulate((*rows, columns), steps, FLOAT32, SUM, product, lhs, rhs)


@dataclass(eq=False)
class Dequantized(Decoded):
    """A `DequantizeLinear` of a constant matrix. A product reads the codes in its place."""

    arrays: tuple[np.ndarray, ...] = ()  # codes, scales and zero points, of rank 2
    block: int = 0  # along the axis on which there are fewer scales than codes

    @classmethod
    def of(
        cls, plain: Tensor, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int
    ) -> Tensor:
        """Gives `plain` where the weight has no such form."""
        zero = zero or constant(np.zeros((), x.dtype))
        if x.array is None or scale.array is None or zero.array is None or x.rank != 2:
            return plain
        if is_float(x.dtype) or bits(x.dtype) > 8 or x.is_empty or scale.dtype != plain.dtype:
            return plain
        vector = (-1, 1) if axis in (0, -2) else (1, -1)
        shaped = (a if a.ndim == 2 else a.reshape(vector) for a in (scale.array, zero.array))
        return cls(**vars(plain), arrays=(x.array, *np.broadcast_arrays(*shaped)), block=block)

    def transpose(self, *order: int) -> Tensor:
        plain, arrays = super().transpose(*order), (a.transpose(order) for a in self.arrays)
        return Dequantized(**vars(plain), arrays=tuple(arrays), block=self.block)

    def as_matrix(self) -> QuantizedMatrix | None:
        """None unless each column has its own scales, or one, and the blocks are whole words."""
        codes, scales, zeros = (array.T for array in self.arrays)
        block = codes.shape[1] if scales.shape[1] == 1 else self.block
        is_whole = scales.shape[1] == 1 or (block and block * bits(codes.dtype) % _WORD_BITS == 0)
        fits = is_whole and scales.shape[1] == ceil_div(codes.shape[1], block)
        if not fits or len(scales) not in (1, len(codes)) or uniform_value(codes) is not None:
            return None
        return QuantizedMatrix.pack(codes, scales, zeros, block)


def code_in(byte: Element, part: Element, width: int) -> Element:
    """One of the codes of `width` bits that a byte holds, the first in its lowest bits."""
    return byte >> part.to(UINT8) * width & (1 << width) - 1


def pack_codes(codes: np.ndarray, width: int) -> np.ndarray:
    """Along the last axis, which must fill whole bytes."""
    parts = 8 // width
    return np.bitwise_or.reduce([codes[..., n::parts] << n * width for n in range(parts)])


def unpack_codes(packed: Tensor, width: int) -> Tensor:
    """Undoes `pack_codes`."""
    *leading, size = packed.shape
    *outer, part = identity(packed.rank + 1)
    codes = compute(
        (*packed.shape, 8 // width),
        UINT8,
        lambda byte, part: code_in(byte, part, width),
        Read(packed, tuple(outer)),
        Position(part),
    )
    return codes.reshape((*leading, size * (8 // width)))
