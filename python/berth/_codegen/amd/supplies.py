"""How a factor gets from global memory to the lanes that multiply it.

A supply `fetch`es a step's block, which only starts the loads, and `land`s it once the step
before has been multiplied. `chunks` then hands out what a core needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

from mlir import ir
from mlir.dialects import arith

from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..._sizes import Size, fixed, multiple_of
from ..indexing import Buffer, address, extract
from .box import LoopBox, below, both, position_in
from .checked_loads import load_or_zeros
from .cores import concatenate, held_as
from .factors import FactorMatrix
from .float8 import encoded, is_float8
from .instructions import TILE, reinterpreted
from .packing import BYTE_OFFSET, Numbers
from .statistics import Statistics
from .targets import ACCESS_BYTES
from .tiling import Tiling
from .workgroup import Workgroup

_SIGN_BITS = int.from_bytes([BYTE_OFFSET] * 4, signed=True)  # flipping them takes the offset off


@dataclass(frozen=True)
class WavePlace:
    """Which part of the product a wave works on. Pairs have an entry for each side."""

    batch: dict[int, Linear]
    block: tuple[Scalar, Scalar]
    first_step: Scalar
    wave: tuple[Scalar, Scalar]  # waves take a block's tiles in turn
    slice: Scalar


@dataclass(frozen=True)
class Load:
    """Masks wait until the value lands, because using it any earlier would stall the wave."""

    value: Scalar
    inside_depth: Scalar | None
    inside_padding: Scalar | None = None
    loops: Access = ()  # where a computed factor is to be evaluated


class Supply(ABC):
    def __init__(
        self,
        group: Workgroup,
        tiling: Tiling,
        place: WavePlace,
        side: int,
        matrix: FactorMatrix,
        element: ir.Type,
    ) -> None:
        self.element = element  # in which the core multiplies
        self.group, self.tiling, self.place = group, tiling, place
        self.side, self.matrix = side, matrix
        self.evaluator, self.core = group.evaluator, tiling.problem.core
        self.block = tiling.block(side)
        self.source = matrix.buffer(group)
        self.needed = (self.core.a_chunks, self.core.b_chunks)[side](group.lane)

    @abstractmethod
    def fetch(self, step: Scalar) -> list[Load]: ...

    @abstractmethod
    def land(self, loads: Sequence[Load], stage: Scalar) -> list[Scalar]:
        """Returns what stays in registers."""

    @abstractmethod
    def chunks(
        self, held: Sequence[Scalar], stage: Scalar, first: Scalar | int, tile: int
    ) -> list[Scalar]:
        """For the step of the core that starts at this chunk of the wave's slice."""


class PackedSupply(Supply):
    """Each wave loads its own fragments, 16 contiguous bytes a lane, and needs no LDS."""

    def fetch(self, step: Scalar) -> list[Load]:
        tiling, evaluator = self.tiling, self.evaluator
        run = ACCESS_BYTES // itemsize(self.source.element)  # in the type that the buffer claims
        fragments, shape = self.matrix.fragments, fixed(self.matrix.port.layout.shape)
        assert fragments
        _, tiles, chunks, _, _ = fragments.packed_shape(shape, ACCESS_BYTES // self.core.run)
        batch = self.matrix.number_in(fragments.batch, self.place.batch)
        starts = [(batch * tiles + tile) * chunks for tile in self._tiles(tiles)]
        in_fragment = [evaluator.variable(chunk * TILE + row) for row, chunk in self.needed]
        base = step * self.block.chunks + self.place.slice * tiling.depth
        reach = tiling.steps * tiling.splits * self.block.chunks

        loads = []
        for ahead in range(0, tiling.depth, self.core.step):
            inside = below(base + ahead, chunks, reach - tiling.depth + ahead + 1)
            if inside is None:
                chunk = evaluator.variable(base) + ahead
            else:
                chunk = evaluator.variable((base + ahead).minimum(chunks - self.core.step))
            for start in starts:
                for part in in_fragment:
                    at = ((start + chunk) * TILE + part) * run + evaluator.lane(run)
                    loads.append(
                        Load(reinterpreted(self.source.load(at), held_as(self.element)), inside)
                    )
        return loads

    def _tiles(self, count: int) -> list[Linear]:
        """The wave's tiles; one that lies past the last is the last again."""
        side, per_block = self.side, self.block.rows // TILE
        first = self.place.block[side] * per_block + self.place.wave[side]
        ahead = range(0, per_block, self.tiling.waves[side])
        if count % per_block == 0:
            shared = self.evaluator.variable(first)
            return [shared + number for number in ahead]
        return [self.evaluator.variable((first + number).minimum(count - 1)) for number in ahead]

    def land(self, loads: Sequence[Load], stage: Scalar) -> list[Scalar]:
        return [_masked(load.value, load.inside_depth, load.value.like(0)) for load in loads]

    def chunks(
        self, held: Sequence[Scalar], stage: Scalar, first: Scalar | int, tile: int
    ) -> list[Scalar]:
        assert isinstance(first, int), "registers can't be indexed"
        count = len(self.needed)
        start = (first // self.core.step * self.tiling.tiles[self.side] + tile) * count
        return list(held[start : start + count])


class StagedSupply(Supply):
    """The threads load a block together, in the order in which it lies in memory, into LDS.

    This is where a convolution becomes a product: a thread works out the address of each window
    element that it loads, and whether that is padding.
    """

    def __init__(
        self,
        group: Workgroup,
        tiling: Tiling,
        place: WavePlace,
        side: int,
        matrix: FactorMatrix,
        element: ir.Type,
        depth: Numbers,
        lds: Buffer,
        statistics: Statistics,
    ) -> None:
        super().__init__(group, tiling, place, side, matrix, element)
        self.lds, self.statistics = lds, statistics
        width = matrix.load_width(depth, self.core.run)
        self.depth = LoopBox.of(depth, matrix.contraction.extents, width)
        self.rows = replace(matrix.rows, width=tiling.row_run(side))
        # A thread takes the chunk at (row, chunk), and those `ahead` of it. Rows count in pieces.
        thread, rows, chunks = group.thread, self.block.rows // self.rows.width, self.block.chunks
        numbers = range(0, rows * chunks, group.size)
        if matrix.lies_along_rows(depth):
            self.row, self.chunk = thread % rows, thread / rows
            self.ahead = [(number % rows, number // rows) for number in numbers]
        else:
            self.row, self.chunk = thread / chunks, thread % chunks
            self.ahead = [divmod(number, chunks) for number in numbers]
        self.row_positions = {rows: self._locate_row(rows) for rows, _ in self.ahead}
        self.chunk_position = self.evaluator.variable(self.chunk, self.block.chunks)

    def _locate_row(self, ahead: int) -> dict[int, Linear]:
        """A row past the last is the last again; nobody stores its totals."""
        count, per_block = self.rows.pieces, self.block.rows // self.rows.width
        row = self.place.block[self.side] * per_block + self.row + ahead
        return self.rows.locate(
            self.evaluator, row.minimum(count - 1) if count % per_block != 0 else row
        )

    def _locate_depth(self, step: Scalar, ahead: int) -> tuple[dict[int, Linear], Scalar | None]:
        """The thread's `k` that lies `ahead` elements from its first, and whether it exists."""
        evaluator, depth, run = self.evaluator, self.depth, self.core.run
        span = self.block.chunks * run
        steps = self.tiling.steps * self.tiling.splits
        if depth.extents[-1] % span == 0:
            # The block lies within one run of the last loop, so scalar code finds the others.
            blocks = LoopBox(depth.loops, depth.extents, span)
            within = self.chunk_position * run + evaluator.lane(depth.width) + ahead
            return self._locate(blocks, step, steps, within)
        piece = (step * self.block.chunks + self.chunk) * (
            run // depth.width
        ) + ahead // depth.width
        return self._locate(depth, piece, steps * span // depth.width)

    def _locate(
        self, box: LoopBox, piece: Scalar, reach: Size, within: Linear | None = None
    ) -> tuple[dict[int, Linear], Scalar | None]:
        inside = below(piece, box.pieces, reach)
        if inside is not None and self.matrix.is_computed:
            piece = piece.minimum(box.pieces - 1)  # the evaluator takes no position outside
        return box.locate(self.evaluator, piece, within), inside

    def fetch(self, step: Scalar) -> list[Load]:
        run, located = self.core.run, {}
        loads = []
        for rows, chunks in self.ahead:
            for ahead in range(chunks * run, (chunks + 1) * run, self.depth.width):
                if ahead not in located:
                    located[ahead] = self._locate_depth(step, ahead)
                loads.append(self._load(self.row_positions[rows], *located[ahead]))
        return loads

    def _load(
        self, row: dict[int, Linear], depth: dict[int, Linear], inside_depth: Scalar | None
    ) -> Load:
        evaluator, matrix, factor = self.evaluator, self.matrix, self.matrix.factor
        loops = position_in(len(matrix.contraction.extents), self.place.batch, row, depth)
        if matrix.is_computed:
            reads = matrix.reads(evaluator.kernel)
            loaded = [evaluator.element(t, [at.substitute(loops) for at in a]) for t, a in reads]
            return Load(loaded[0], inside_depth, loops=loops)
        position = tuple(
            at.substitute(loops) + -low for at, low in zip(factor.access, factor.low, strict=True)
        )
        inside_padding = None
        for dim in matrix.padded_dimensions():
            fits = evaluator.value(position[dim]).unsigned() < matrix.port.layout.shape[dim]
            inside_padding = both(inside_padding, fits)
        at = address(matrix.port.layout, position)
        if (inside := both(inside_depth, inside_padding)) is None:
            return Load(self.source.load(at), None)
        start, width = evaluator.in_lane(at, 0), max(self.depth.width, self.rows.width)
        unit = gcd(width, *map(multiple_of, (start.constant, *dict(start.terms).values())))
        if self._may_check_range(unit):
            return Load(load_or_zeros(self.source, start, width, inside), None)
        # An address in the buffer, as aligned as before: a wasted load is cheaper than a branch.
        units = Linear(tuple((n, step // unit) for n, step in start.terms), start.constant // unit)
        last = (matrix.port.layout.span - width) // unit
        clamped = evaluator.variable(evaluator.value(units).unsigned().minimum(last))
        value = self.source.load(clamped * unit + evaluator.lane(width))
        return Load(value, inside_depth, inside_padding)

    def _may_check_range(self, unit: int) -> bool:
        """`unit` elements divide the address. Only whole, aligned chunks are loaded that way."""
        is_aligned = unit * itemsize(self.source.element) == self.source.alignment == ACCESS_BYTES
        is_offered = self.group.target.uses_buffer_loads and self.evaluator.index_bits == 32
        return is_aligned and is_offered and self.matrix.is_padded_with_zeros

    def land(self, loads: Sequence[Load], stage: Scalar) -> list[Scalar]:
        parts = [self._element(load).unsigned() for load in loads]
        if not is_float8(self.element):
            parts = [part.cast(self.element) for part in parts]
        count, run = len(parts) // len(self.ahead), self.rows.width
        for number, (rows, chunks) in enumerate(self.ahead):
            own = parts[number * count : (number + 1) * count]
            for row in range(run):
                chunk = concatenate([extract(part, row) for part in own] if run > 1 else own)
                if is_float8(self.element):
                    chunk = encoded(chunk, self.element)
                elif not chunk.is_float:
                    chunk = reinterpreted(chunk, self.lds.element) ^ _SIGN_BITS
                slot = self.block.slot_ahead(
                    self.evaluator, self.row * run, self.chunk, rows * run + row, chunks
                )
                self.lds.store(self._address(slot, stage), chunk)
        return []

    def _element(self, load: Load) -> Scalar:
        value, factor = load.value, self.matrix.factor
        if self.matrix.is_computed:
            self.statistics.bind(load.loops)
            position = [at.substitute(load.loops) for at in factor.access]
            value = self.evaluator.element(factor.tensor, position)
        if load.inside_padding is not None:
            padding = self.evaluator.padding(factor.tensor.owner)
            value = _masked(value, load.inside_padding, padding.spread(value.lanes))
        return _masked(value, load.inside_depth, value.like(0))

    def chunks(
        self, held: Sequence[Scalar], stage: Scalar, first: Scalar | int, tile: int
    ) -> list[Scalar]:
        side, base = self.side, self.place.slice * self.tiling.depth
        base, ahead = (base, first) if isinstance(first, int) else (base + first, 0)
        rows = tile * self.tiling.waves[side] * TILE
        slots = (
            self.block.slot_ahead(
                self.evaluator, self.place.wave[side] * TILE + row, base + chunk, rows, ahead
            )
            for row, chunk in self.needed
        )
        return [self.lds.load(self._address(slot, stage)) for slot in slots]

    def _address(self, slot: Linear, stage: Scalar) -> Linear:
        evaluator, run = self.evaluator, ACCESS_BYTES // itemsize(self.lds.element)
        start = evaluator.variable(stage) * (self.block.rows * self.block.chunks)
        return (start + slot) * run + evaluator.lane(run)


def _masked(value: Scalar, condition: Scalar | None, otherwise: Scalar) -> Scalar:
    """One condition for a whole vector, which takes a select per register and not per element."""
    if condition is None:
        return value
    held = held_as(value.element) if (value.lanes or 1) % 4 == 0 else value.element
    pair = (reinterpreted(each, held).value for each in (value, otherwise))
    return reinterpreted(Scalar(arith.select(condition.value, *pair)), value.element)
