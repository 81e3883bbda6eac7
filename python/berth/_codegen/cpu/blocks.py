"""Splits the rows of a product, which several loops may number, into blocks for tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Self

from ..._ir.control import Bound, as_index, counted
from ..._ir.generic import Linear
from ..._ir.scalar import select
from ..indexing import Variables
from .loops import Box, Steps, row_major
from .tile import Tile, each_tile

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
    def grid(self) -> tuple[int, ...]:
        return (*self.outer.values(), -(-self.extent // self.step))


class Block:
    """The block at a position of `Blocks.grid`, in the code of a task."""

    def __init__(self, blocks: Blocks, variables: Variables, position: list[Linear]) -> None:
        self.blocks, self.variables = blocks, variables
        *outer, self._number = position
        self.origin = dict(zip(blocks.outer, outer, strict=True))
        self.origin[blocks.split] = self._number * blocks.step
        self._last_step = blocks.extent - (blocks.grid[-1] - 1) * blocks.step

    def tiles(self, tile: Tile) -> Iterator[tuple[Linear, Linear, int]]:
        """See `each_tile`."""
        usual = tile.heights(self.blocks.rows)
        last = tile.heights(self.blocks.rows // self.blocks.step * self._last_step)
        counts = {height: self._unless_last(usual[height], last[height]) for height in usual | last}
        return each_tile(counts, self.variables)

    @contextmanager
    def each_row(self) -> Iterator[tuple[Linear, Steps]]:
        """Builds loops over the rows; gives a row's number in the block and its place in all."""
        blocks = self.blocks
        with (
            counted(0, self._unless_last(blocks.step, self._last_step)) as index,
            self.variables.loops(*blocks.inner.values()) as inner,
        ):
            step = self.variables.variable(index, blocks.step)
            steps = self.origin | dict(zip(blocks.inner, inner, strict=True))
            steps[blocks.split] += step
            yield row_major([step, *inner], list(blocks.box.values())), steps

    def _unless_last(self, usual: int, last: int) -> Bound:
        if usual == last:
            return usual
        is_last = self.variables.value(self._number).eq(self.blocks.grid[-1] - 1)
        return select(is_last, as_index(last), usual)
