"""The attention kernel.

It computes both products transposed, `key * query'` and `value' * weights'`. A query is then a
column of every tile, so a lane meets only its own queries, and on most targets the weights that it
has computed are just those that it must feed to the second product.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import gcd, inf, prod
from typing import TypeVar

from mlir import ir

from ...._ir.control import fold
from ...._ir.layout import Shape
from ...._ir.scalar import Scalar, select
from ...._ir.types import f32, itemsize, shape_of
from ..base import AmdEmitter
from ..box import both, guarded
from ..cores import concatenate, core_for, split
from ..instructions import TILE
from ..lds_tile import LdsTile
from ..workgroup import Workgroup
from .operands import Axis, GlobalMatrix, SharedMatrix, Stage
from .softmax import Running, score
from .tiling import Sizes, Tiling, choose_tiling

# A lane's chunks of a factor, for a tile and a step of the product.
Fragments = Callable[[int, Scalar | int], Sequence[Scalar]]
Tiles = list[list[Scalar]]  # by tile of queries, then by tile of keys or of the values' elements

_Item = TypeVar("_Item")

_PART = 4  # floats in a chunk of a tile


class AttentionEmitter(AmdEmitter):
    name = "attention"

    @cached_property
    def element(self) -> ir.Type:
        """Of the products' factors."""
        op = self.site.kernel.root
        first, *others = (tensor.type.element_type for tensor in (op.query, op.key, op.value))
        is_narrow = itemsize(first) == 2 and all(other == first for other in others)
        return first if is_narrow and self.target.instruction(first) else f32()

    @cached_property
    def tiling(self) -> Tiling:
        *batch, queries, values = self.site.kernel.shape
        keys, depth = shape_of(self.site.kernel.root.key)[-2:]
        sizes = Sizes(prod(batch), queries, keys, depth, values)
        return choose_tiling(sizes, core_for(self.target, self.element), self.target)

    def result_order(self) -> Shape | None:
        """That of the queries, so that heads which were split off a row merge without a copy."""
        query, last = self.site.kernel.root.query, len(self.site.kernel.shape) - 1
        if not isinstance(query, ir.BlockArgument):
            return None
        order = self.site.arguments[query.arg_number].layout.order
        return (*(dim for dim in order if dim != last), last)

    def launch_size(self) -> tuple[int, int]:
        return self.tiling.workgroups, self.tiling.threads

    def emit_body(self, group: Workgroup) -> None:
        _Body(group, self.tiling, self.element).emit()


class _Body:
    def __init__(self, group: Workgroup, tiling: Tiling, element: ir.Type) -> None:
        self.group, self.tiling, self.element = group, tiling, element
        self.core, self.evaluator = tiling.core, group.evaluator
        self.op, sizes = self.evaluator.kernel.root, tiling.sizes
        self.queries = Axis(sizes.queries, tiling.query_blocks * tiling.block_queries)
        self.keys = Axis(sizes.keys, tiling.key_blocks * tiling.block_keys)
        self.values = Axis(sizes.values, tiling.value_blocks * tiling.block_values)
        self.depth = Axis(sizes.depth, tiling.depth_chunks * self.core.run)

        grid = [*self.evaluator.kernel.shape[:-2], tiling.query_blocks, tiling.value_blocks]
        *self.batch, query_block, value_block = self.evaluator.unflatten(group.id, grid)
        self.block_query = self.evaluator.value(query_block * tiling.block_queries).unsigned()
        self.block_value = self.evaluator.value(value_block * tiling.block_values).unsigned()
        wave = group.wave()
        self.key_wave = wave / tiling.query_waves
        # Within the block.
        self.wave_query = wave % tiling.query_waves * (tiling.query_tiles * TILE)
        self.wave_key = self.key_wave * (tiling.key_tiles * TILE)

        self.parts = self.core.total_chunks(group.lane)
        # How many of a tile's queries a lane works on.
        self.columns = len({column for column, _ in self.core.total_chunks(0)})
        self.in_wave = partial(
            group.all_reduce,
            count=self.core.wave_size * self.columns // TILE,
            stride=TILE // self.columns,
        )
        # Then a chunk of weights has a part from each of two tiles.
        self.pairs_tiles = self.core.step * self.core.run > TILE

    def emit(self) -> None:
        tiling = self.tiling
        key = self._matrix(self.op.key, self.keys, self.depth)
        value = self._matrix(self.op.value, self.values, self.keys, is_transposed=True)
        block_chunks = tiling.block_keys // self.core.run
        value_stage = Stage(self.group, value, LdsTile(tiling.block_values, block_chunks))
        key_tile = LdsTile(tiling.block_keys, tiling.depth_chunks)
        key_stage = Stage(self.group, key, key_tile, self._row) if tiling.stages_keys else None

        def fetch(block: Scalar | int) -> tuple[list[Scalar], list[Scalar]]:
            keys = key_stage.fetch(block * tiling.block_keys, 0) if key_stage else []
            return keys, value_stage.fetch(self.block_value, block * block_chunks)

        first_keys, first_values = fetch(0)
        queries = self._query_fragments()
        zeros = split(self.core.zeros(f32()), TILE * TILE // self.core.wave_size // self.columns)
        start = [Running.start(zeros[:1] * tiling.value_tiles)] * tiling.query_tiles * self.columns
        fetched_count = len(first_keys) + len(first_values)

        def take_block(block: Scalar, carried: list[Scalar]) -> list[Scalar]:
            block, fetched = block.unsigned(), carried[:fetched_count]
            if tiling.key_blocks > 1:
                self.group.barrier()
            if key_stage:
                key_stage.commit(fetched[: len(first_keys)], 0)
            value_stage.commit(fetched[len(first_keys) :], block * block_chunks)
            first_key = block * tiling.block_keys + self.wave_key
            # Loads return in order, so those that are needed first go first.
            bias = self._fetch_bias(first_key)
            keys, values = fetch((block + 1).minimum(tiling.key_blocks - 1))
            self.group.barrier()
            key_fragments = self._key_fragments(key_stage.shared if key_stage else key, first_key)
            scores = self._scores(key_fragments, queries, bias, first_key)
            states = self._add(self._unpack(carried[fetched_count:]), scores, value_stage.shared)
            return [*keys, *values, *_pack(states)]

        initial = [*first_keys, *first_values, *_pack(start)]
        self._store(self._unpack(fold(0, tiling.key_blocks, initial, take_block)[fetched_count:]))

    def _matrix(
        self, tensor: ir.Value, rows: Axis, columns: Axis, is_transposed: bool = False
    ) -> GlobalMatrix:
        batch = tuple(self.batch)
        return GlobalMatrix(
            self.evaluator, tensor, batch, rows, columns, self.element, is_transposed
        )

    def _unpack(self, values: Sequence[Scalar]) -> list[Running]:
        groups = _grouped(values, 2 + self.tiling.value_tiles)
        return [Running(peak, weight, totals) for peak, weight, *totals in groups]

    def _key_part(self, tile: int, chunk: Scalar) -> Scalar:
        """Which four of the wave's keys a chunk of a tile's rows stands for."""
        if self.pairs_tiles:
            return chunk * 2 + (tile // 2 * 8 + tile % 2)
        return chunk + tile * _PART

    def _row(self, key: Scalar) -> Scalar:
        """The row of the tiles that stands for a key; the inverse of `_key_part`."""
        if self.pairs_tiles:
            return (key & ~28) | (key & 24) >> 1 | (key & 4) << 2
        return key

    def _fragments(
        self,
        matrix: GlobalMatrix | SharedMatrix,
        places: Sequence[tuple[Scalar, Scalar]],
        first_row: Scalar | int = 0,
        first_chunk: Scalar | int = 0,
    ) -> Fragments:
        def read(tile: int, step: Scalar | int) -> list[Scalar]:
            ahead = step * self.core.step
            moving, fixed = (0, ahead) if isinstance(ahead, int) else (ahead, 0)
            return [
                matrix.read(row + first_row, chunk + first_chunk + moving, tile * TILE, fixed)
                for row, chunk in places
            ]

        return read

    def _query_fragments(self) -> Fragments:
        tiling, places = self.tiling, self.core.b_chunks(self.group.lane)
        query = self._matrix(self.op.query, self.queries, self.depth)
        if tiling.stages_queries:
            stage = Stage(self.group, query, LdsTile(tiling.block_queries, tiling.depth_chunks))
            stage.commit(stage.fetch(self.block_query, 0), 0)
            return self._fragments(stage.shared, places, self.wave_query)
        read = self._fragments(query, places, self.block_query + self.wave_query)
        if not tiling.holds_queries:
            return read
        steps = range(tiling.depth_steps)
        return _held([[read(tile, step) for step in steps] for tile in range(tiling.query_tiles)])

    def _key_fragments(self, keys: GlobalMatrix | SharedMatrix, first_key: Scalar) -> Fragments:
        places = self.core.a_chunks(self.group.lane)
        if isinstance(keys, SharedMatrix):
            return self._fragments(keys, places, self.wave_key)

        def read(tile: int, step: Scalar | int) -> Sequence[Scalar]:
            rows = [(self._key_part(tile, r / _PART) * _PART + r % _PART, c) for r, c in places]
            return self._fragments(keys, rows, first_key)(0, step)

        return read

    def _multiply(
        self, a: Fragments, b: Fragments, totals: Tiles, steps: int, is_b_held: bool
    ) -> Tiles:
        across = len(totals[0])

        def take_step(step: Scalar | int, flat: Sequence[Scalar]) -> list[Scalar]:
            step = step if isinstance(step, int) else step.unsigned()
            b_parts, updated = [b(tile, step) for tile in range(len(totals))], list(flat)
            for tile in range(across):
                a_part = a(tile, step)
                for n, b_part in zip(range(tile, len(flat), across), b_parts, strict=True):
                    updated[n] = self.core.multiply(a_part, b_part, flat[n])
            return updated

        flat = [total for row in totals for total in row]
        if is_b_held:
            for step in range(steps):
                flat = take_step(step, flat)
        else:
            flat = fold(0, steps, flat, take_step)
        return _grouped(flat, across)

    def _score_parts(self) -> list[tuple[Scalar, Scalar]]:
        """For each part of the lane's scores: its query in the block, and its part of the keys."""
        return [
            (self.wave_query + column + query_tile * TILE, self._key_part(key_tile, chunk))
            for query_tile in range(self.tiling.query_tiles)
            for key_tile in range(self.tiling.key_tiles)
            for column, chunk in self.parts
        ]

    @cached_property
    def _bias(self) -> GlobalMatrix | None:
        if self.op.bias is None:
            return None
        batch = tuple(self.batch)
        return GlobalMatrix(self.evaluator, self.op.bias, batch, self.queries, self.keys, f32())

    def _fetch_bias(self, first_key: Scalar) -> list[list[Scalar]]:
        return [
            self._bias.fetch(self.block_query + query, first_key / _PART + part)
            if self._bias
            else []
            for query, part in self._score_parts()
        ]

    def _scores(
        self, keys: Fragments, queries: Fragments, bias: list[list[Scalar]], first_key: Scalar
    ) -> Tiles:
        tiling = self.tiling
        zeros = [[self.core.zeros(f32())] * tiling.key_tiles] * tiling.query_tiles
        products = self._multiply(keys, queries, zeros, tiling.depth_steps, tiling.holds_queries)
        parts = [part for row in products for tile in row for part in split(tile, _PART)]
        length, scores = gcd(self.keys.size, _PART), []
        for product, pieces, (_, part) in zip(parts, bias, self._score_parts(), strict=True):
            added = concatenate(pieces).cast(f32()) if pieces else None
            runs = split(score(product, self.op.scale.value, added), length)
            for number, run in enumerate(runs):
                inside = self.keys.holds(first_key + part * _PART + number * length)
                runs[number] = run if inside is None else select(inside, run, -inf)
            scores.append(concatenate(runs))
        return _grouped(list(map(concatenate, _grouped(scores, len(self.parts)))), tiling.key_tiles)

    def _by_query(self, tiles: Tiles) -> list[list[Scalar]]:
        """Regroups the tiles' elements by the lane's query that they belong to."""
        cut = [[split(tile, (tile.lanes or 1) // self.columns) for tile in row] for row in tiles]
        return [list(column) for row in cut for column in zip(*row, strict=True)]

    def _by_tile(self, queries: Sequence[Sequence[Scalar]]) -> Tiles:
        rows = _grouped(queries, self.columns)
        return [[concatenate(parts) for parts in zip(*row, strict=True)] for row in rows]

    def _add(self, states: list[Running], scores: Tiles, values: SharedMatrix) -> list[Running]:
        """Adds the wave's keys of this block."""
        tiling, core = self.tiling, self.core
        by_query = zip(states, self._by_query(scores), strict=True)
        taken = [state.take(own, self.in_wave) for state, own in by_query]
        first_chunk = self.key_wave * tiling.wave_key_chunks
        totals = self._multiply(
            self._fragments(values, core.a_chunks(self.group.lane), 0, first_chunk),
            self._weight_fragments(self._by_tile([weights for _, weights in taken])),
            self._by_tile([state.totals for state, _ in taken]),
            tiling.wave_key_chunks // core.step,
            tiling.holds_weights,
        )
        return [
            Running(state.peak, state.weight, own)
            for (state, _), own in zip(taken, self._by_query(totals), strict=True)
        ]

    def _weight_fragments(self, weights: Tiles) -> Fragments:
        tiling, core = self.tiling, self.core
        narrow = [[tile.cast(self.element) for tile in row] for row in weights]
        if tiling.holds_weights:
            return _held(
                [[[chunk] for chunk in split(concatenate(row), core.run)] for row in narrow]
            )
        tile = LdsTile(tiling.block_queries, tiling.block_keys // core.run)
        shared = SharedMatrix(self.group, tile, self.element)
        parts = [part for row in narrow for tile in row for part in split(tile, _PART)]
        for value, (query, part) in zip(parts, self._score_parts(), strict=True):
            shared.write(query, self.wave_key / _PART + part, value)
        self.group.barrier()
        first_chunk = self.key_wave * tiling.wave_key_chunks
        return self._fragments(shared, core.b_chunks(self.group.lane), self.wave_query, first_chunk)

    def _store(self, states: list[Running]) -> None:
        tiling, is_writer = self.tiling, None
        if tiling.key_waves > 1:
            stride = tiling.query_waves * self.core.wave_size
            across_waves = partial(self.group.all_reduce, count=tiling.key_waves, stride=stride)
            states, is_writer = (
                [state.merged(across_waves) for state in states],
                self.key_wave.eq(0),
            )
        zero_if_masked = bool(self.op.zero_masked_rows)
        results = self._by_tile([state.results(self.in_wave, zero_if_masked) for state in states])
        for query_tile, row in enumerate(results):
            for value_tile, tile in enumerate(row):
                for (column, chunk), part in zip(self.parts, split(tile, _PART), strict=True):
                    query = self.block_query + self.wave_query + column + query_tile * TILE
                    first = self.block_value + chunk * _PART + value_tile * TILE
                    self._store_part(query, first, part, is_writer)

    def _store_part(
        self, query: Scalar, first: Scalar, part: Scalar, wanted: Scalar | None
    ) -> None:
        evaluator, length = self.evaluator, gcd(self.values.size, _PART)
        part = part.cast(evaluator.results[0].element)
        for number, run in enumerate(split(part, length)):
            at = first + number * length
            with guarded(both(wanted, both(self.queries.holds(query), self.values.holds(at)))):
                columns = evaluator.variable(at / length) * length + evaluator.lane(length)
                evaluator.store(0, [*self.batch, evaluator.variable(query), columns], run)


def _held(chunks: Sequence[Sequence[Sequence[Scalar]]]) -> Fragments:
    """Fragments in registers, by tile and step."""

    def read(tile: int, step: Scalar | int) -> Sequence[Scalar]:
        assert isinstance(step, int), "registers can't be indexed at run time"
        return chunks[tile][step]

    return read


def _pack(states: Sequence[Running]) -> list[Scalar]:
    return [value for state in states for value in state.values()]


def _grouped(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[first : first + size]) for first in range(0, len(items), size)]
