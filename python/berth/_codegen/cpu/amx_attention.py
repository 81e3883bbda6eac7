"""Attention in bf16 on AMX. Keys, and the transposed values, are the left-hand sides."""

from collections.abc import Iterator
from functools import cached_property
from math import inf

from ..._ir.control import as_index, counted, fold
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..._sizes import Size, ceil_div, typical
from .amx import SIDE, Factors, MatrixTile, Rows, configured
from .attention import Head, larger
from .base import Thread
from .bfloat_attention import BfloatAttentionEmitter
from .machine import AMX_BF16
from .matrix import Matrix, copy_matrix
from .place import Place
from .query_panel import QueryPanel
from .tile import Tile

_HEIGHT = 2 * SIDE


class MatrixAttentionEmitter(BfloatAttentionEmitter):
    """All its sizes and places count pairs of bf16, as the f32s whose room they take."""

    name = "amx-attention"

    @property
    def extension(self) -> str:
        return AMX_BF16

    def applies(self) -> bool:
        if AMX_BF16 not in self.machine.extensions or not isinstance(self.key_size, int):
            return False
        is_large = min(typical(self.queries), typical(self.keys)) >= SIDE
        return is_large and self.key_size >= SIDE and self.step >= SIDE // 2

    @cached_property
    def step(self) -> int:
        """The pairs that either product takes at a time."""
        return max(n for n in range(1, SIDE + 1) if int(self.key_size) // 2 % n == 0)

    @cached_property
    def tile(self) -> Tile:
        return Tile(1, 2, SIDE, 1, f32())

    @cached_property
    def pitch(self) -> Size:
        """Of the transposed values. Zeros follow them, which the last step may reach."""
        return (ceil_div(self.keys, 2 * SIDE) + 1) * SIDE

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        """Matrices are whole, so they may reach past the last row."""
        sizes, width = super().scratch_sizes, self.tile.width
        spare = {"keys": SIDE * self.key_size, "scores": SIDE * width, "results": SIDE * width}
        return {
            "configuration": 16,
            **{name: size + spare.get(name, 0) for name, size in sizes.items()},
            "transposed values": (self.value_size + SIDE) * self.pitch,
        }

    def emit_units(self, thread: Thread, first: Scalar, stop: Scalar) -> None:
        with configured(thread.scratch.as_type("configuration", i(8)), 4 * self.step):
            super().emit_units(thread, first, stop)

    def stage_head(self, thread: Thread, head: Head) -> None:
        super().stage_head(thread, head)
        (evaluator, scratch), size = thread, self.value_size
        target = Matrix(scratch["transposed values"], 1, self.pitch)
        with evaluator.loops(size) as (row,):
            last = evaluator.variable(as_index(self.pitch - 2 * SIDE).maximum(0))
            target.at(last + evaluator.lane(2 * SIDE), row).store(constant(0, f32()))
        copy_matrix(Matrix(scratch["values"], size, 1), target, ceil_div(self.keys, 2), size, SIDE)

    def score_pairs(self, panel: QueryPanel, start: Scalar, stop: Scalar) -> Scalar:
        scratch, depth, stop = panel.scratch, self.key_size // 2, stop.minimum(self.keys)
        for tile, first in self._each_tile(panel, start, stop, scratch["scores"]):
            keys = Rows(scratch["keys"] + first * depth, depth)
            self._multiply(tile, keys, scratch["queries"], as_index(0), as_index(depth))

        def add_bias(index: Scalar, top: list[Scalar]) -> list[Scalar]:
            row = panel.row("scores", key := panel.evaluator.variable(index))
            row.store(score := self.biased(panel, row.load() * self.op.scale.value, key))
            return [larger(score, top[0])]

        return fold(start, stop, panel.splat(-inf), add_bias)[0]

    def weigh_values(self, panel: QueryPanel, start: Scalar, stop: Scalar, top: Scalar) -> None:
        scratch, total = panel.scratch, self.exponentiate(panel, (start, stop), top)
        with counted(stop, stop + self.step) as spare:
            panel.row("scores", panel.evaluator.variable(spare)).store(constant(0, f32()))
        ends = as_index(0), as_index(self.value_size)
        for tile, first in self._each_tile(panel, *ends, scratch["results"]):
            values = Rows(scratch["transposed values"] + first * self.pitch, self.pitch)
            self._multiply(tile, values, scratch["scores"], start, stop)
        self.normalize(panel, total)

    def _each_tile(
        self, panel: QueryPanel, start: Scalar, stop: Scalar, sums: Place
    ) -> Iterator[tuple[MatrixTile, Linear]]:
        """Yields a cleared tile and its first row, and then stores it."""
        with counted(start, stop, _HEIGHT) as index:
            tile = MatrixTile(Factors(2), self.tile.vectors, stop - index > SIDE)
            tile.clear()
            yield tile, (first := panel.evaluator.variable(index))
            tile.store(Rows(sums + first * self.tile.width, self.tile.width))

    def _multiply(
        self, tile: MatrixTile, left: Rows, right: Place, start: Scalar, stop: Scalar
    ) -> None:
        with counted(start, stop, self.step) as index:
            pair, width = right.buffer.variables.variable(index), self.tile.width
            rows = Rows(left.first + pair, left.stride), Rows(right + pair * width, width)
            tile.add_products(rows[:1], rows[1:])
