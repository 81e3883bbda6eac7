"""Fused attention for many queries. A unit is a panel of them, one to a lane.

So the scores come out transposed: the softmax never crosses lanes, and its result is already the
panel of the second product. Keys and values are only broadcast, and need no transpose.
"""

from functools import cached_property
from math import inf
from typing import ClassVar

from ..._ir.control import as_index, fold
from ..._ir.generic import Linear
from ..._ir.kernel import filled
from ..._ir.scalar import Scalar
from ..._sizes import Size, ceil_div, indicator, maximum, minimum, most, typical
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .base import Thread, units_per_task
from .blocks import Block, Blocks, even_part
from .loops import Stretch, row_major
from .matrix import Matrix, copy_matrix
from .panel_bias import PanelBias
from .prefetch import prefetch, stream_prefetch
from .query_panel import QueryPanel
from .tile import Tile, multiply

_TASK_STEPS = 1024  # fewer steps of a tile's row aren't worth another thread
_MOST_ELEMENTS = 256  # of the values, in one block of tiles


class PanelAttentionEmitter(AttentionEmitter):
    name = "panel-attention"
    group: ClassVar[int] = 1  # how many terms of a sum each step of a tile takes

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.queries, choices=(1, 2))

    @cached_property
    def height(self) -> int:
        """The keys of a tile."""
        return most(minimum(self.keys, self.tile.height)) or 1

    @cached_property
    def staged_keys(self) -> Size:
        """Where there are fewer keys than a tile takes, the last one is repeated."""
        return maximum(self.keys, self.height) * indicator(self.keys >= 1)

    @cached_property
    def panel_bias(self) -> PanelBias | None:
        return PanelBias(self) if self.op.bias else None

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        width, spare = self.tile.width, self.group - 1
        return {
            "queries": self.key_size * width,
            "results": self.value_size * width,
            **(self.panel_bias.scratch_sizes(width) if self.panel_bias else {}),
            "scores": (self.staged_keys + spare) * width,
            "keys": self.staged_keys * self.key_size,
            "values": (self.keys + spare) * self.value_size,
        }

    @property
    def units(self) -> list[Size]:
        return [*self.batch, ceil_div(self.queries, self.tile.width)]

    @property
    def grain(self) -> Size:
        return units_per_task(self.keys * (self.key_size + self.value_size), _TASK_STEPS)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (*position, number) = thread, unit
        head, count = self.head(evaluator, position), minimum(self.queries, self.tile.width)
        with scratch.unless_staged(row_major(position, self.batch)):
            self.stage_head(thread, head)
        # A ragged last panel overlaps the one before it, and stores the same results.
        start = evaluator.value(number * self.tile.width).minimum(self.queries - count)
        first = evaluator.variable(start, self.queries - count + 1)
        panel = QueryPanel(evaluator, scratch, self.tile, first, count)
        panel.read("queries", head.query.from_row(first), self.key_size)
        live = [as_index(0), as_index(self.keys)]
        if self.panel_bias:
            self.panel_bias.stage_panel(panel, head)
            live = self.panel_bias.live_keys(panel)
        start, stop = (
            live[0].unsigned() / self.group,
            (live[1] + (self.group - 1)).unsigned() / self.group,
        )
        top = self.score(panel, start * self.group, stop * self.group)
        self.weigh_values(panel, start, stop, top)
        panel.write("results", head.result.from_row(first), self.value_size)

    def stage_head(self, thread: Thread, head: Head) -> None:
        """Where they lie, the rows of one head are far apart and compete for a few cache sets."""
        keys = Matrix(thread.scratch["keys"], self.key_size, 1)
        values = Matrix(thread.scratch["values"], self.value_size, 1)
        lanes, end = self.machine.lanes, Linear((), self.keys)
        copy_matrix(head.key, keys, self.keys, self.key_size, lanes)
        copy_matrix(head.value, values, self.keys, self.value_size, lanes)
        if (spare := self.staged_keys - self.keys) != 0:
            last = Matrix(keys.at(end + -1, Linear()), 0, 1)
            copy_matrix(last, keys.from_row(end), spare, self.key_size, lanes)
        if self.panel_bias:
            self.panel_bias.stage_head(thread, head)

    def score(self, panel: QueryPanel, start: Scalar, stop: Scalar) -> Scalar:
        """Scores at least that range of keys, and returns the largest score of each query."""
        evaluator, scratch = panel.evaluator, panel.scratch
        height, depth = self.height, self.key_size // self.group

        def score_tile(start: Scalar, carried: list[Scalar]) -> list[Scalar]:
            first, (top,) = evaluator.variable(start.minimum(self.staged_keys - height)), carried
            rows = [scratch["keys"] + (first + row) * depth for row in range(height)]
            ahead = stream_prefetch(rows[0] + height * depth, height)
            totals = multiply(self.tile, rows, [Stretch(depth, 1)], scratch["queries"], ahead)
            for row, total in enumerate(totals.values()):
                score = self.biased(panel, total * self.op.scale.value, first + row)
                panel.row("scores", first + row).store(score)
                top = larger(score, top)
            return [top]

        return fold(start, stop, panel.splat(-inf), score_tile, height)[0]

    def biased(self, panel: QueryPanel, score: Scalar, key: Linear) -> Scalar:
        if not self.panel_bias:
            return score
        if self.staged_keys != self.keys:
            key = panel.evaluator.variable(panel.evaluator.value(key).minimum(self.keys - 1))
        bias = self.panel_bias.of_key(panel, key)
        return filled(self.op, score + bias, bias)

    def weigh_values(self, panel: QueryPanel, start: Scalar, stop: Scalar, top: Scalar) -> None:
        """Takes as many steps at a time as stay in the first-level cache while all tiles pass."""
        evaluator = panel.evaluator
        fitting = maximum(self.machine.l1_bytes // (5 * (self.value_size + self.tile.width)), 16)
        chunk = even_part(ceil_div(self.keys, self.group), fitting)
        blocks = Blocks.of({0: self.value_size}, _MOST_ELEMENTS)

        def add_chunk(first: Scalar, total: list[Scalar]) -> list[Scalar]:
            steps = first, (first + chunk).minimum(stop)
            weight = self.exponentiate(panel, steps, top)
            with evaluator.loops(*blocks.grid) as position:
                elements = Block(blocks, evaluator, position)
                with elements.each_tile(self.tile) as tile:
                    for height in tile.each_height():
                        self._add_values(panel, steps, elements.origin[0] + tile.first, height)
            return [total[0] + weight]

        panel.clear("results", self.value_size)
        self.normalize(panel, *fold(start, stop, panel.splat(0), add_chunk, chunk))

    def normalize(self, panel: QueryPanel, total: Scalar) -> None:
        normalize = self.normalizer(total)
        with panel.evaluator.loops(self.value_size) as (number,):
            row = panel.row("results", number)
            row.store(normalize(row.load()))

    def exponentiate(self, panel: QueryPanel, steps: tuple[Scalar, Scalar], top: Scalar) -> Scalar:
        """Turns scores into a row of weights for each step, and returns each query's sum."""
        ahead = min(typical(self.value_size), _MOST_ELEMENTS)

        def add_weights(index: Scalar, total: list[Scalar]) -> list[Scalar]:
            step = panel.evaluator.variable(index)
            prefetch(panel.scratch["values"] + step * self.value_size, ahead)
            scores = (panel.row("scores", step * self.group + n) for n in range(self.group))
            weights = [softmax_weight(score.load(), top) for score in scores]
            panel.row("scores", step).store(self.grouped(*weights))
            return [sum(weights, total[0])]

        return fold(*steps, panel.splat(0), add_weights)[0]

    def grouped(self, *terms: Scalar) -> Scalar:
        """What a step of the tile takes for a group of terms."""
        return terms[0]

    def _add_values(
        self, panel: QueryPanel, steps: tuple[Scalar, Scalar], first: Linear, height: int
    ) -> None:
        """One tile of the second product; its rows are elements of the values."""

        def add_step(index: Scalar, totals: list[Scalar]) -> list[Scalar]:
            step = panel.evaluator.variable(index)
            values = panel.scratch["values"] + step * self.value_size + first
            weights = panel.scratch["scores"] + step * self.tile.width
            return self.tile.add_products(totals, [values + n for n in range(height)], weights)

        # Each chunk starts from 0, so that a long sum drifts less.
        for row, total in enumerate(fold(*steps, panel.splat(0) * height, add_step)):
            result = panel.row("results", first + row)
            result.store(result.load() + total)
