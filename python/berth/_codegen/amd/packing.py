"""Stores a product's weight in the order in which the lanes of a wave load it."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from math import ceil, prod
from typing import Self

import numpy as np
from ml_dtypes import bfloat16
from mlir import ir

from ..._ir.layout import Packing
from ..._tiles import Digit
from ..._weights import RECIPES, Recipe
from .float8 import as_e4m3, as_halved_fnuz
from .instructions import TILE
from .targets import ACCESS_BYTES

Numbers = tuple[int, ...]

# The matrix instructions take signed bytes, so this is taken off unsigned ones. After the
# fragments of a weight of bytes comes, for each of its rows, the i32 that makes up for it.
BYTE_OFFSET = 128

_CHUNK_MULTIPLE = 4  # no core takes more at once


def recipe_for(element: ir.Type | str | None) -> str:
    """Which converts a weight's elements to this type; with None, which keeps them."""
    return "amd_fragments" if element is None else f"amd_fragments_{element}"


@dataclass(frozen=True)
class Fragments:
    """The weight as `[batch, tile of rows, chunk of k, row in the tile, k in the chunk]`.

    Each field lists dimensions of the weight, outermost first. The padding is zero.
    """

    batch: Numbers
    rows: Numbers
    depth: Numbers

    def packing(self, recipe: str) -> Packing:
        return Packing(recipe, (len(self.batch), len(self.rows), *sum(astuple(self), ())))

    @classmethod
    def from_parameters(cls, batch: int, rows: int, *order: int) -> Self:
        return cls(order[:batch], order[batch : batch + rows], order[batch + rows :])

    def matrices(self, shape: Numbers) -> Numbers:
        """How many matrices there are, and their rows and depth."""
        return tuple(prod(shape[dim] for dim in dims) for dims in astuple(self))

    def packed_shape(self, shape: Numbers, itemsize: int) -> Numbers:
        batch, rows, depth = self.matrices(shape)
        run = ACCESS_BYTES // itemsize
        chunks = ceil(depth / (run * _CHUNK_MULTIPLE)) * _CHUNK_MULTIPLE
        return batch, ceil(rows / TILE), chunks, TILE, run


def _pack(array: np.ndarray, *parameters: int) -> np.ndarray:
    fragments, bits = Fragments.from_parameters(*parameters), array.view(f"u{array.itemsize}")
    order = parameters[2:]
    units = [dim for dim in range(array.ndim) if dim not in order]
    matrices = bits.transpose(*units, *order).reshape(fragments.matrices(array.shape))
    batch, tiles, chunks, _, run = fragments.packed_shape(array.shape, array.itemsize)
    missing = (0, tiles * TILE - matrices.shape[1], chunks * run - matrices.shape[2])
    if any(missing):
        matrices = np.pad(matrices, [(0, count) for count in missing])
    return matrices.reshape(batch, tiles, TILE, chunks, run).swapaxes(2, 3).view(array.dtype)


def _nbytes(shape: Numbers, itemsize: int, *parameters: int) -> int:
    return prod(Fragments.from_parameters(*parameters).packed_shape(shape, itemsize)) * itemsize


def _digits(shape: Numbers, itemsize: int, *parameters: int) -> list[Digit] | None:
    fragments = Fragments.from_parameters(*parameters)
    if [len(dims) for dims in astuple(fragments)] != [0, 1, 1]:
        return None
    (row,), (k,) = fragments.rows, fragments.depth
    _, tiles, chunks, _, run = fragments.packed_shape(shape, itemsize)
    return [Digit(row, TILE, tiles), Digit(k, run, chunks), Digit(row, 1, TILE), Digit(k, 1, run)]


def _converting(convert: Callable[[np.ndarray], np.ndarray], itemsize: int) -> Recipe:
    return Recipe(
        lambda array, *parameters: _pack(convert(array), *parameters),
        lambda shape, _, *parameters: _nbytes(shape, itemsize, *parameters),
    )


def _pack_bytes(array: np.ndarray, *parameters: int) -> np.ndarray:
    fragments = _pack(array.astype(np.int8), *parameters)
    corrections = BYTE_OFFSET * fragments.sum((2, 4), np.int32)
    return np.concatenate([fragments.ravel(), corrections.ravel().view(np.int8)])


def _nbytes_of_bytes(shape: Numbers, _: int, *parameters: int) -> int:
    batch, tiles, chunks, rows, run = Fragments.from_parameters(*parameters).packed_shape(shape, 1)
    return batch * tiles * rows * (chunks * run + 4)


RECIPES[recipe_for(None)] = Recipe(_pack, _nbytes, _digits)
RECIPES[recipe_for("i8")] = Recipe(_pack_bytes, _nbytes_of_bytes)
RECIPES[recipe_for("bf16")] = _converting(lambda array: array.astype(bfloat16), 2)
RECIPES[recipe_for("f8E4M3FN")] = _converting(as_e4m3, 1)
RECIPES[recipe_for("f8E4M3FNUZ")] = _converting(as_halved_fnuz, 1)
