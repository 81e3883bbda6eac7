"""A decoding step's products with weights that are packed for AMX, on the vector units.

So few rows only wait for memory, and loads of several streams draw more from it than AMX's do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..._ir.generic import Linear
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar, fma
from ..._ir.types import f32, i, itemsize
from ..._sizes import HELD, Size, active_dims, indicator, product
from ..backend import Emitter
from ..indexing import Variables, address
from .amx_product import MatrixEmitter
from .base import Thread, units_per_task
from .choice import either
from .contraction import ContractionEmitter
from .dots import reinterpret
from .loops import Stretch, at_steps
from .place import Place
from .prefetch import stream_prefetch
from .tile import Tile, multiply

_MOST_ROWS = 3  # each reads the panel again, from the cache
_MOST_STREAMS, _PAGE_BYTES = 8, 4096
_TASK_WEIGHTS = 1 << 15  # fewer products than this aren't worth another thread


@dataclass(frozen=True)
class _PairTile(Tile):
    """A step takes two neighbours of a row, and a word with two bf16s for each column."""

    neighbour: Size  # how far the second is from the first
    panel_bytes: int  # of the elements in which the panel's addresses count

    @property
    def row_size(self) -> int:
        return self.width * 4 // self.panel_bytes

    def pieces(self, variables: Variables) -> list[Linear]:
        return [variables.lane(self.width)]

    def add_products(
        self, totals: Sequence[Scalar], rows: Sequence[Place], panel_row: Place
    ) -> list[Scalar]:
        buffer, (total,), (row,) = panel_row.buffer, totals, rows
        stored = buffer.load(panel_row.address + buffer.variables.lane(self.row_size))
        words, (even, odd) = reinterpret(stored, i(32)), row.load_every(self.neighbour, 2)
        total = fma((words << 16).bitcast(f32()), even, total)
        return [fma((words & -(1 << 16)).bitcast(f32()), odd, total)]


class FewRowsEmitter(ContractionEmitter):
    """A unit is a panel."""

    name = "few-rows-product"

    def __init__(self, matrices: MatrixEmitter) -> None:
        super().__init__(matrices.site, matrices.machine, matrices.contraction)
        self._matrices, self._group = matrices, 2 if matrices.factors.rhs_parts == 1 else 1

    def applies(self) -> bool:
        """To a plain product of floats, in a program that keeps state."""
        lhs, has_floats = self.contraction.lhs, self._matrices.factors.nbytes == 2
        is_plain = not lhs.is_padded and all(len(at.terms) <= 1 for at in lhs.access)
        has_state = any(each.source == HELD for each in active_dims().dimensions.values())
        is_even = len(self.steps) == 1 and self.depth % self._group == 0
        return has_floats and is_plain and has_state and is_even and not self.batch

    @cached_property
    def walk(self) -> Linear:
        return address(self.port(self.contraction.lhs).layout, self.contraction.lhs.access)

    @cached_property
    def tile(self) -> Tile:
        own = Tile.of(self.machine, self._matrices.tile.vectors)
        if self._group == 1:
            return own
        size = itemsize(self.port(self.contraction.rhs).element)
        return _PairTile(
            **vars(own), neighbour=self.walk.coefficient(*self.steps), panel_bytes=size
        )

    @cached_property
    def packing(self) -> Packing | None:
        return self._matrices.packing

    @property
    def panel_size(self) -> Size:
        return self._matrices.panel_size

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"sums": self.tile.width}

    @property
    def units(self) -> list[Size]:
        return [self.panels]

    @property
    def grain(self) -> Size:
        return units_per_task(self.depth * self.tile.width, _TASK_WEIGHTS)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (panel,) = thread, unit
        weights, rows = self.rhs_panel(thread, {}, panel), self.box(self.contraction.m)
        depth = Stretch(self.depth // self._group, self.walk.coefficient(*self.steps) * self._group)
        pages = max(self.panel_size * itemsize(weights.buffer.element) // _PAGE_BYTES, 1)
        streams = max(n for n in range(1, _MOST_STREAMS + 1) if n <= pages and not depth.extent % n)
        ahead = None if streams > 1 else stream_prefetch(weights, self.tile.row_size)
        with evaluator.loops(*rows.values()) as position:
            row = dict(zip(rows, position, strict=True))
            lhs = Place(
                evaluator.arguments[self.contraction.lhs.argument], at_steps(self.walk, row)
            )
            for at, total in multiply(self.tile, [lhs], [depth], weights, ahead, streams).items():
                (scratch["sums"] + at).store(total)
            for lane in self.each_lanes(evaluator, panel):
                steps = {**row, self.column: panel * self.tile.width + lane}
                self.store_total(evaluator, steps, (scratch["sums"] + lane).load())


def with_few_rows(matrices: MatrixEmitter) -> Emitter:
    few = FewRowsEmitter(matrices)
    if not few.applies():
        return matrices
    return either(indicator(product(matrices.rows.values()) <= _MOST_ROWS), few, matrices)
