"""Splits the rows of a product, which several loops may number, into blocks for tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

from ..._ir.control import as_index, counted, when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, select
from ..indexing import Variables
from .loops import Box, Steps
from .tile import Tile

_NO_LOOP = -1


@dataclass(frozen=True)
class Blocks:
    """A block has one step of each `outer` loop, `step` steps of loop `split`, and all `inner`.

    The last block along `split` may be shorter.
    """

    outer: Box
    split: int
    extent: int
    step: int
    inner: Box

    @classmethod
    def of(cls, rows: Box, limit: int) -> Self:
        """As few as possible with at most `limit` rows, and as equal as possible."""
        outer, inner = dict(rows) or {_NO_LOOP: 1}, dict[int, int]()
        split, extent = outer.popitem()
        while outer and extent * prod(inner.values()) <= limit:
            inner = {split: extent} | inner
            split, extent = outer.popitem()
        count = -(-extent // (limit // prod(inner.values())))
        return cls(outer, split, extent, -(-extent // count), inner)

    @property
    def box(self) -> dict[int, int]:
        return {self.split: self.step, **self.inner}

    @property
    def rows(self) -> int:
        return prod(self.box.values())

    @property
    def last_rows(self) -> int:
        return (self.extent - (self.grid[-1] - 1) * self.step) * prod(self.inner.values())

    @property
    def grid(self) -> tuple[int, ...]:
        return (*self.outer.values(), -(-self.extent // self.step))


class TileRows(NamedTuple):
    """The rows of a block that one tile covers."""

    number: Linear
    first: Linear
    height: Scalar
    possible_heights: set[int]

    def each_height(self) -> Iterator[int]:
        """Yields inside a branch for each height, since a tile's code is unrolled by rows."""
        for height in sorted(self.possible_heights):
            with when(self.height.eq(height)):
                yield height


class Block:
    """The block at a position of `Blocks.grid`, in the code of a task."""

    def __init__(self, blocks: Blocks, variables: Variables, position: list[Linear]) -> None:
        self.blocks, self.variables = blocks, variables
        *outer, number = position
        self.origin = dict(zip(blocks.outer, outer, strict=True))
        self.origin[blocks.split] = number * blocks.step
        is_last = variables.value(number).eq(blocks.grid[-1] - 1)
        self._rows = select(is_last, as_index(blocks.last_rows), blocks.rows).unsigned()

    @contextmanager
    def each_tile(self, tile: Tile) -> Iterator[TileRows]:
        """Builds a loop over the tiles, the taller ones first."""
        count = (self._rows + (tile.height - 1)) / tile.height
        low, taller = self._rows / count, self._rows % count
        heights = tile.heights(self.blocks.rows) | tile.heights(self.blocks.last_rows)
        with counted(0, count) as number:
            first, height = (
                number * low + number.minimum(taller),
                select(number < taller, low + 1, low),
            )
            variable = self.variables.variable
            yield TileRows(variable(number), variable(first), height, heights)

    @contextmanager
    def each_row(self, tile: TileRows | None = None) -> Iterator[tuple[Linear, Steps]]:
        """Builds a loop over the rows of the block or a tile; gives their number and position."""
        box, variables = self.blocks.box, self.variables
        with counted(0, tile.height if tile else self._rows) as index:
            number = variables.variable(index)
            in_block = variables.value(number + tile.first) if tile else index
            steps = dict(self.origin)
            for loop, step in zip(box, variables.unflatten(in_block, [*box.values()]), strict=True):
                steps[loop] = steps.get(loop, Linear()) + step
            yield number, steps
