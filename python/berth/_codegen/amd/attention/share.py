"""The share of an attention that falls to one workgroup, wave and lane.

Both products are computed transposed, `key * query'` and `value' * weights'`. A query is then a
column of every tile, so a lane meets only its own queries, and on most targets the weights that it
has computed are just those that it must feed to the second product.
"""

from collections.abc import Sequence
from typing import TypeVar

from mlir import ir

from ...._ir.generic import Linear
from ...._ir.scalar import Scalar
from ..cores import concatenate, split
from ..instructions import TILE
from ..workgroup import Combine, Workgroup
from .operands import GlobalMatrix, PaddedAxis
from .tiling import AttentionTiling

PART = 4  # floats in a chunk of a tile

Tiles = list[list[Scalar]]  # by tile of queries, then by tile of keys or of the values' elements

_Item = TypeVar("_Item")


class Share:
    def __init__(self, group: Workgroup, tiling: AttentionTiling) -> None:
        self.group, self.tiling, self.core = group, tiling, tiling.core
        evaluator, sizes = group.evaluator, tiling.sizes
        self.op = evaluator.kernel.root
        self.queries = PaddedAxis(sizes.queries, tiling.query_blocks * tiling.block_queries)
        self.keys = PaddedAxis(sizes.keys, tiling.key_blocks * tiling.block_keys)
        self.values = PaddedAxis(sizes.values, tiling.value_blocks * tiling.block_values)
        self.depth = PaddedAxis(sizes.depth, tiling.depth_chunks * self.core.run)

        grid = [sizes.batches, tiling.query_blocks, sizes.splits, tiling.value_blocks]
        batch, query_block, part, value_block = evaluator.unflatten(group.id, grid)
        self.batch_number, self.split = (evaluator.value(at).unsigned() for at in (batch, part))
        self.batch = evaluator.unflatten(self.batch_number, sizes.batch_of(evaluator.kernel.shape))
        self.block_query = evaluator.value(query_block * tiling.block_queries).unsigned()
        self.block_value = evaluator.value(value_block * tiling.block_values).unsigned()

        # Where the wave starts, within the blocks.
        wave = group.wave()
        self.key_wave = wave / tiling.query_waves
        self.wave_query = wave % tiling.query_waves * (tiling.query_tiles * TILE)
        self.wave_key = self.key_wave * (tiling.key_tiles * TILE)
        self.wave_key_chunk = self.key_wave * tiling.wave_key_chunks

        # The lane's parts of a tile, and how many queries those belong to.
        self.parts = self.core.total_chunks(group.lane)
        self.lane_queries = len({column for column, _ in self.core.total_chunks(0)})
        # Then a chunk of weights has a part from each of two tiles.
        self._pairs_tiles = self.core.step * self.core.run > TILE

    def by_queries(self, tensor: ir.Value, columns: PaddedAxis, element: ir.Type) -> GlobalMatrix:
        """The queries or the bias."""
        evaluator, batch = self.group.evaluator, tuple(self.batch)
        members = self.tiling.sizes.members
        return GlobalMatrix(
            evaluator, tensor, batch, self.queries, columns, element, False, members
        )

    def by_keys(
        self,
        tensor: ir.Value,
        rows: PaddedAxis,
        columns: PaddedAxis,
        element: ir.Type,
        turned: bool = False,
    ) -> GlobalMatrix:
        """The keys or the values, which are the same for all members of a group of heads."""
        batch = (*self.batch, *[Linear()] * (self.tiling.sizes.members > 1))
        return GlobalMatrix(self.group.evaluator, tensor, batch, rows, columns, element, turned)

    def in_wave(self, value: Scalar, combine: Combine) -> Scalar:
        """Combines the values of the lanes that have the same queries."""
        stride = TILE // self.lane_queries
        return self.group.all_reduce(value, combine, self.core.wave_size // stride, stride)

    def across_waves(self, value: Scalar, combine: Combine) -> Scalar:
        """Combines the values of this lane in the waves that have the same queries."""
        stride = self.tiling.query_waves * self.core.wave_size
        return self.group.all_reduce(value, combine, self.tiling.key_waves, stride)

    def key_part(self, tile: int, chunk: Scalar) -> Scalar:
        """Which four of the wave's keys a chunk of a tile's rows stands for."""
        if self._pairs_tiles:
            return chunk * 2 + (tile // 2 * 8 + tile % 2)
        return chunk + tile * PART

    def key_row(self, key: Scalar) -> Scalar:
        """The row of the tiles that stands for a key; the inverse of `key_part`."""
        if self._pairs_tiles:
            return (key & ~0b11100) | (key & 0b11000) >> 1 | (key & 0b00100) << 2
        return key

    def score_parts(self) -> list[tuple[Scalar, Scalar]]:
        """For each of `parts_of` the scores: its query in the block, and its `key_part`."""
        return [
            (self.wave_query + column + query_tile * TILE, self.key_part(key_tile, chunk))
            for query_tile in range(self.tiling.query_tiles)
            for key_tile in range(self.tiling.key_tiles)
            for column, chunk in self.parts
        ]

    def by_query(self, tiles: Tiles) -> list[list[Scalar]]:
        """Regroups the tiles' elements by the lane's query that they belong to."""
        length = len(self.parts) * PART // self.lane_queries
        cut = [[split(tile, length) for tile in row] for row in tiles]
        return [list(own) for row in cut for own in zip(*row, strict=True)]

    def by_tile(self, queries: Sequence[Sequence[Scalar]]) -> Tiles:
        """Undoes `by_query`."""
        rows = grouped(queries, self.lane_queries)
        return [[concatenate(parts) for parts in zip(*row, strict=True)] for row in rows]


def parts_of(tiles: Tiles) -> list[Scalar]:
    return [part for row in tiles for tile in row for part in split(tile, PART)]


def grouped(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[first : first + size]) for first in range(0, len(items), size)]
