"""The factors of attention's two products, from wherever the tiling keeps them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from ...._ir.control import Bound, fold
from ...._ir.scalar import Scalar
from ...._sizes import Size
from ..cores import Core, concatenate, split
from ..instructions import TILE
from ..lds_tile import LdsTile
from .operands import GlobalMatrix, SharedMatrix, TileCopier
from .share import PART, Share, Tiles, grouped, parts_of

_Places = Sequence[tuple[Scalar, Scalar]]  # the row and chunk of each of a lane's parts of a tile


@dataclass(frozen=True)
class ChunkSource:
    """`read(tile, step)` gives the lane's chunks. Registers can't be indexed at run time."""

    read: Callable[..., Sequence[Scalar]]
    is_in_registers: bool = False

    @classmethod
    def in_registers(cls, chunks: Sequence[Sequence[Sequence[Scalar]]]) -> "ChunkSource":
        return cls(lambda tile, step: chunks[tile][step], is_in_registers=True)

    @classmethod
    def in_memory(
        cls,
        core: Core,
        matrix: GlobalMatrix | SharedMatrix,
        places: _Places,
        first_row: Bound = 0,
        first_chunk: Bound = 0,
    ) -> "ChunkSource":
        def read(tile: int, step: Bound) -> list[Scalar]:
            ahead = step * core.step
            moving, fixed = (0, ahead) if isinstance(ahead, int) else (ahead, 0)
            return [
                matrix.read(row + first_row, chunk + first_chunk + moving, tile * TILE, fixed)
                for row, chunk in places
            ]

        return cls(read)


def multiply(core: Core, a: ChunkSource, b: ChunkSource, totals: Tiles, steps: Size) -> Tiles:
    """`totals[j][i] += a[i] * b[j]`. A loop where it can be, or LLVM loads all steps at once."""
    across = len(totals[0])

    def take_step(step: Bound, flat: Sequence[Scalar]) -> list[Scalar]:
        b_parts, updated = [b.read(tile, step) for tile in range(len(totals))], list(flat)
        for tile in range(across):
            a_part = a.read(tile, step)
            for n, b_part in zip(range(tile, len(flat), across), b_parts, strict=True):
                updated[n] = core.multiply(a_part, b_part, flat[n])
        return updated

    flat = [total for row in totals for total in row]
    if b.is_in_registers:
        for step in range(int(steps)):
            flat = take_step(step, flat)
    else:
        flat = fold(0, steps, flat, lambda step, values: take_step(step.unsigned(), values))
    return grouped(flat, across)


def query_factor(share: Share, element: ir.Type) -> ChunkSource:
    """If this stages the queries, a barrier must come before they are read."""
    tiling, core, group = share.tiling, share.core, share.group
    queries = share.by_queries(share.op.query, share.depth, element)
    places = core.b_chunks(group.lane)
    if tiling.stages_queries:
        stage = TileCopier(group, queries, LdsTile(tiling.block_queries, int(tiling.depth_chunks)))
        stage.commit(stage.fetch(share.block_query, 0), 0)
        return ChunkSource.in_memory(core, stage.shared, places, share.wave_query)
    factor = ChunkSource.in_memory(core, queries, places, share.block_query + share.wave_query)
    if not tiling.holds_queries:
        return factor
    tiles, steps = range(tiling.query_tiles), range(tiling.depth_steps)
    return ChunkSource.in_registers([[factor.read(tile, step) for step in steps] for tile in tiles])


def key_factor(share: Share, keys: GlobalMatrix | SharedMatrix, first_key: Scalar) -> ChunkSource:
    """In LDS the keys already lie in the order of the tiles' rows."""
    core, places = share.core, share.core.a_chunks(share.group.lane)
    if isinstance(keys, SharedMatrix):
        return ChunkSource.in_memory(core, keys, places, share.wave_key)

    def read(tile: int, step: Bound) -> Sequence[Scalar]:
        own = [(share.key_part(tile, row / PART) * PART + row % PART, at) for row, at in places]
        return ChunkSource.in_memory(core, keys, own, first_key).read(0, step)

    return ChunkSource(read)


def value_factor(share: Share, values: SharedMatrix) -> ChunkSource:
    places = share.core.a_chunks(share.group.lane)
    return ChunkSource.in_memory(share.core, values, places, 0, share.wave_key_chunk)


def weight_factor(share: Share, weights: Tiles, element: ir.Type) -> ChunkSource:
    """Lanes that need one another's weights exchange them through LDS."""
    tiling, core, group = share.tiling, share.core, share.group
    narrow = [[tile.cast(element) for tile in row] for row in weights]
    if tiling.holds_weights:
        return ChunkSource.in_registers(
            [grouped(split(concatenate(r), core.run), 1) for r in narrow]
        )
    tile = LdsTile(tiling.block_queries, tiling.block_keys // core.run)
    shared = SharedMatrix(group, tile, element)
    for value, (query, part) in zip(parts_of(narrow), share.score_parts(), strict=True):
        shared.write(query, share.wave_key / PART + part, value)
    group.barrier()
    places = core.b_chunks(group.lane)
    return ChunkSource.in_memory(core, shared, places, share.wave_query, share.wave_key_chunk)
