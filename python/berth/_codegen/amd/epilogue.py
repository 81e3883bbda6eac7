"""Takes a product's totals from the lanes that hold them to the results.

They pass through LDS. That adds up the slices of `k`, lets neighbouring threads store neighbouring
elements whatever the core's layout, and needs the epilogue's code once, not once per register.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..._ir.control import as_index, when
from ..._ir.generic import Access, splat_value
from ..._ir.scalar import Scalar, select
from ..._ir.types import i
from ..._sizes import ceil_div
from ..indexing import Buffer
from . import atomics
from .base import dividing, has_long_math
from .box import LoopBox, below, both, guarded, position_in
from .cores import split
from .early_loads import final_reads, load_early
from .factors import FactorMatrix
from .instructions import TILE
from .statistics import Statistics
from .supplies import WavePlace
from .tiling import Tiling
from .workgroup import Workgroup, scheduled_apart

_LOADS_IN_FLIGHT = 4


@dataclass(frozen=True)
class _Piece:
    """A few neighbouring results, which one thread computes."""

    position: Access
    inside: Scalar | None
    line: Scalar  # of the exchange
    number: Scalar  # in that line
    width: int
    correction: Scalar | None  # of a sum of bytes


class Epilogue:
    def __init__(
        self,
        group: Workgroup,
        tiling: Tiling,
        place: WavePlace,
        matrices: Sequence[FactorMatrix],
        lds: Buffer,
        statistics: Statistics,
        scale: float,
    ) -> None:
        self._scale = scale  # of the totals
        self.group, self.tiling, self.place, self.lds = group, tiling, place, lds
        self.evaluator, self.core = group.evaluator, tiling.problem.core
        self.statistics, self.op = statistics, matrices[0].contraction.op
        self._bytes = next((matrix for matrix in matrices if matrix.is_packed_as(i(8))), None)
        across, self.down = (matrix.rows for matrix in matrices)
        kernel = self.evaluator.kernel
        # Atomics take one element each.
        is_scalar = tiling.splits > 1 or has_long_math(kernel)
        run = 1 if is_scalar or not across.loops else self.core.total_run
        # Columns that fill no vector, at the end of the only loop.
        columns, self.leftover = across.pieces, 0
        if len(across.loops) == 1 and isinstance(columns, int) and columns > run:
            self.leftover = columns % run
        extents = (columns - self.leftover,) if self.leftover else across.extents
        self.across = LoopBox(across.loops, extents, dividing(extents[-1], run) if extents else 1)
        self.lines = tiling.exchange.rows // tiling.slices  # in a round
        self.pieces_across = tiling.block(0).rows // self.across.width
        self.turns = ceil_div(self.lines * self.pieces_across, group.size)  # of a thread in a round
        waits = (final_reads(kernel) or self._bytes) and not is_scalar
        self.together = min(self.turns, _LOADS_IN_FLIGHT) if waits else 1
        self._pieces: list[_Piece] = []

    def start_loads(self) -> None:
        """If the epilogue has no loop, its inputs can arrive with the last factors."""
        if self.tiling.rounds == self.tiling.splits == 1 and self.turns == self.together:
            zero = as_index(0).unsigned()
            self._pieces = [self._locate(zero, zero + n) for n in range(self.together)]
            load_early(self.evaluator, [piece.position for piece in self._pieces])

    def emit(self, totals: Sequence[Scalar]) -> None:
        """`totals` has a vector for each of the wave's tiles, with side 0 varying fastest."""
        evaluator, rounds, together = self.evaluator, self.tiling.rounds, self.together
        per_round = len(totals) // rounds
        with evaluator.loops(rounds) as (round_,):
            number = evaluator.value(round_).unsigned()
            self.group.barrier()
            for n in range(rounds):
                with guarded(number.eq(n) if rounds > 1 else None):
                    self._hand_over(totals[n * per_round : (n + 1) * per_round])
            self.group.barrier()
            with evaluator.loops(self.turns // together) as (batch,):
                first = evaluator.value(batch).unsigned() * together
                self._finish(
                    self._pieces or [self._locate(number, first + n) for n in range(together)]
                )
            if self.leftover:
                self._finish_leftover(number)

    def _finish_leftover(self, round_: Scalar) -> None:
        evaluator, tiling, size = self.evaluator, self.tiling, self.group.size
        first, count = int(self.across.extents[0]), self.lines * self.leftover
        block, first_in_block = divmod(first, tiling.block(0).rows)
        turns = ceil_div(count, size)
        with when(self.place.block[0].eq(block)), evaluator.loops(turns) as (turn,):
            number = evaluator.value(turn).unsigned() * size + self.group.thread
            line, column = number / self.leftover, number % self.leftover
            row = self.place.block[1] * tiling.block(1).rows + round_ * self.lines + line
            with when((line < self.lines) & (row < self.down.pieces)):
                across = {self.across.loops[0]: evaluator.variable(column, self.leftover) + first}
                parts = self.place.batch, across, self.down.locate(evaluator, row)
                position = position_in(len(evaluator.kernel.shape), *parts)
                self._finish([self._piece(position, None, line, column + first_in_block, 1)])

    def _hand_over(self, totals: Sequence[Scalar]) -> None:
        tiling, place, run = self.tiling, self.place, self.core.total_run
        first_line = place.slice * self.lines + place.wave[1] * TILE
        first_chunk = place.wave[0] * (TILE // run)
        held = self.core.total_chunks(self.group.lane)
        for number, total in enumerate(totals):
            down, across = divmod(number, tiling.tiles[0])
            lines, chunks = down * tiling.waves[1] * TILE, across * tiling.waves[0] * TILE // run
            for (line, chunk), part in zip(held, split(total, run), strict=True):
                slot = tiling.exchange.slot_ahead(
                    self.evaluator, first_line + line, first_chunk + chunk, lines, chunks
                )
                self.lds.store(slot * run + self.evaluator.lane(run), part)

    def _locate(self, round_: Scalar, turn: Scalar) -> _Piece:
        evaluator, tiling, size = self.evaluator, self.tiling, self.group.size
        number = turn * size + self.group.thread
        line, piece = number / self.pieces_across % self.lines, number % self.pieces_across
        inside = below(number, self.lines * self.pieces_across, size)
        parts = [self.place.batch]
        for side, box, within, count in (
            (0, self.across, piece, self.pieces_across),
            (1, self.down, round_ * self.lines + line, tiling.block(1).rows),
        ):
            at = self.place.block[side] * count + within
            exists = below(at, box.pieces, tiling.blocks(side) * count)
            parts.append(
                box.locate(evaluator, at if exists is None else at.minimum(box.pieces - 1))
            )
            inside = both(inside, exists)
        position = position_in(len(evaluator.kernel.shape), *parts)
        return self._piece(position, inside, line, piece, self.across.width)

    def _piece(
        self, position: Access, inside: Scalar | None, line: Scalar, number: Scalar, width: int
    ) -> _Piece:
        correction = self._bytes.correction(self.evaluator, position) if self._bytes else None
        if correction is not None and self.tiling.splits > 1:
            correction = select(self.place.first_step.eq(0), correction, 0)
        return _Piece(position, inside, line, number, width, correction)

    def _total(self, piece: _Piece) -> Scalar:
        evaluator, run, width = self.evaluator, self.core.total_run, piece.width
        per_chunk = run // width
        within = evaluator.variable(piece.number % per_chunk, per_chunk) * width
        first = evaluator.variable(self.tiling.exchange.slot(piece.line, piece.number / per_chunk))
        slots = (first + number * self.lines for number in range(self.tiling.slices))
        parts = [self.lds.load(slot * run + within + evaluator.lane(width)) for slot in slots]
        parts += [] if piece.correction is None else [piece.correction]
        total = reduce(Scalar.__add__, parts).cast(self.op.result.type.element_type)
        return total if self._scale == 1 else total * self._scale

    def _finish(self, pieces: Sequence[_Piece]) -> None:
        evaluator = self.evaluator
        if self.tiling.splits > 1:
            for piece in pieces:
                with scheduled_apart():  # so that every lane reads LDS, not only those inside
                    total = self._total(piece)
                with guarded(piece.inside):
                    atomics.add_atomically(evaluator, piece.position, total)
            return
        initial = splat_value(self.op.outputs[0])
        for piece in pieces:
            total = self._total(piece)
            if initial is None or initial.value != 0:
                total = total + evaluator.element(self.op.outputs[0], piece.position)
            self.statistics.bind(piece.position)
            evaluator.bind(self.op.result, piece.position, total)
            # No load may pass a store, so all pieces load before any stores.
            for result in evaluator.kernel.results:
                evaluator.element(result, piece.position)
        for piece in pieces:
            with guarded(piece.inside):
                evaluator.store_results(piece.position)
