"""Fused attention for many queries. A task takes a panel of them, one to a lane.

So the scores come out transposed: the softmax never crosses lanes, and its result is already the
panel of the second product. Keys and values are only broadcast, and need no transpose.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf

from mlir.dialects import vector

from ..._ir.control import Bound, as_index, fold
from ..._ir.generic import Linear, identity
from ..._ir.kernel import filled
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..._sizes import Size, ceil_div, indicator, maximum, minimum, typical
from ..evaluator import Evaluator
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .base import Thread, units_per_task
from .blocks import Block, Blocks, even_part
from .loops import Run, provided, row_major, search, update_provided
from .matrix import Matrix, copy_matrix
from .place import Place
from .prefetch import prefetch, stream_prefetch
from .scratch import Scratch
from .tile import Tile, add_products, multiply
from .vectors import each_vector, reduce_vectors
from .walks import Walks

_TASK_STEPS = 1024  # fewer steps of a tile's row aren't worth another thread
_MOST_ELEMENTS = 256  # of the values, in one block of tiles
_UNDERFLOW = 104  # from here on, exp(-x) is 0 in f32

_Bias = Callable[[Linear], Scalar]  # of one key, for the panel's queries
_Range = tuple[Bound, Bound]  # of keys


class PanelAttentionEmitter(AttentionEmitter):
    name = "panel-attention"

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.queries, choices=(1, 2))

    @cached_property
    def rows(self) -> Size:
        """The queries of a panel."""
        return minimum(self.queries, self.tile.width)

    @cached_property
    def height(self) -> int:
        """The keys of a tile."""
        return (
            max(min(self.keys, self.tile.height), 1)
            if isinstance(self.keys, int)
            else self.tile.height
        )

    @cached_property
    def staged_keys(self) -> Size:
        """Where there are fewer keys than a tile takes, the last one is repeated."""
        return maximum(self.keys, self.height) * indicator(self.keys >= 1)

    @cached_property
    def bias_walks(self) -> Walks:
        """Over the batch dimensions, then the queries and the keys."""
        return Walks(
            self.site, self.site.kernel.reads_of([self.op.bias], identity(len(self.batch) + 2))
        )

    @cached_property
    def bias_width(self) -> int:
        """How many lanes of the bias are staged for each key: 1 if all queries share it."""
        if not self.op.bias:
            return 0
        varies = self.queries != 1 and self.bias_walks.depend_on(len(self.batch))
        return self.tile.width if varies else 1

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        width = self.tile.width
        return {
            "largest key": 1,
            "queries": self.key_size * width,
            "results": self.value_size * width,
            "bias": self.keys * self.bias_width,
            "scores": self.staged_keys * width,
            "keys": self.staged_keys * self.key_size,
            "values": self.keys * self.value_size,
        }

    @property
    def units(self) -> list[Size]:
        return [*self.batch, ceil_div(self.queries, self.tile.width)]

    @property
    def grain(self) -> Size:
        return units_per_task(self.keys * (self.key_size + self.value_size), _TASK_STEPS)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (*position, panel) = thread, unit
        head = self.head(evaluator, position)
        with scratch.unless_staged(row_major(position, self.batch)):
            self._stage_head(evaluator, head, scratch)
        # A ragged last panel overlaps the one before it, and stores the same results.
        start = evaluator.value(panel * self.tile.width).minimum(self.queries - self.rows)
        self._attend(
            evaluator, head, evaluator.variable(start, self.queries - self.rows + 1), scratch
        )

    def _stage_head(self, evaluator: Evaluator, head: Head, scratch: Scratch) -> None:
        """Where they lie, the rows of one head are far apart and compete for a few cache sets."""
        lanes, keys = self.machine.lanes, Matrix(scratch["keys"], self.key_size, 1)
        copy_matrix(head.key, keys, self.keys, self.key_size, lanes)
        copy_matrix(
            head.value,
            Matrix(scratch["values"], self.value_size, 1),
            self.keys,
            self.value_size,
            lanes,
        )
        if self.staged_keys != self.keys:
            spare, last = (
                keys.from_row(Linear((), self.keys)),
                keys.at(Linear((), self.keys - 1), Linear()),
            )
            copy_matrix(
                Matrix(last, 0, 1), spare, self.staged_keys - self.keys, self.key_size, lanes
            )
        if not self.op.bias:
            return
        if self.bias_width == 1:
            for key in each_vector(evaluator, self.keys, lanes):
                (scratch["bias"] + key).store(self.bias(evaluator, head, Linear(), key))

        # As integers, magnitudes keep their order and NaN is the largest.
        def include(at: Sequence[Linear], top: Scalar) -> Scalar:
            return abs((scratch["keys"] + at[0]).load()).bitcast(i(32)).maximum(top)

        count, zero = self.keys * self.key_size, constant(0, i(32))
        top = reduce_vectors(evaluator, [count], 2 * lanes, zero, Scalar.maximum, include)
        scratch["largest key"].store(top.bitcast(f32()))

    def _attend(self, evaluator: Evaluator, head: Head, first: Linear, scratch: Scratch) -> None:
        self._stage_panel(evaluator, head.query.from_row(first), self.key_size, scratch["queries"])
        bias = self._stage_bias(evaluator, head, first, scratch) if self.op.bias else None
        live = self._live_keys(evaluator, bias, scratch) if bias else (0, self.keys)
        top = self._score(evaluator, live, bias, scratch)
        self._weigh_values(evaluator, live, top, scratch)
        results, target = (
            Matrix(scratch["results"], 1, self.tile.width),
            head.result.from_row(first),
        )
        copy_matrix(results, target, self.rows, self.value_size, self.machine.lanes)

    def _stage_panel(self, evaluator: Evaluator, source: Matrix, size: Size, panel: Place) -> None:
        """Transposes the rows that belong to the panel's queries."""
        width = self.tile.width
        for _ in provided(self.queries < width):
            self._clear(evaluator, panel, size)
        copy_matrix(source, Matrix(panel, 1, width), self.rows, size, self.machine.lanes)

    def _stage_bias(
        self, evaluator: Evaluator, head: Head, first: Linear, scratch: Scratch
    ) -> _Bias:
        staged = scratch["bias"]
        if self.bias_width == 1:
            return lambda key: (staged + key).load()
        if self.bias_walks.are_contiguous(len(self.batch)):
            # As in a causal mask, which compares positions and loads nothing by the query.
            queries = first + evaluator.lane(self.tile.width, live=self.rows)
            with evaluator.loops(self.keys) as (key,):
                self._row(staged, key).store(self.bias(evaluator, head, queries, key))
        else:
            rows = Matrix(scratch["scores"], self.keys, 1)
            with evaluator.loops(self.rows) as (row,):
                for key in each_vector(evaluator, self.keys, self.machine.lanes):
                    rows.at(row, key).store(self.bias(evaluator, head, first + row, key))
            self._stage_panel(evaluator, rows, self.keys, staged)
        return lambda key: self._row(staged, key).load()

    def _row(self, panel: Place, number: Linear) -> Place:
        return panel + number * self.tile.width + panel.buffer.variables.lane(self.tile.width)

    def _clear(self, evaluator: Evaluator, panel: Place, rows: Size) -> None:
        with evaluator.loops(rows) as (row,):
            self._row(panel, row).store(constant(0, f32()))

    def _splat(self, value: float) -> list[Scalar]:
        return [constant(value, f32(), self.tile.width)]

    def _live_keys(self, evaluator: Evaluator, bias: _Bias, scratch: Scratch) -> _Range:
        """The range outside which the bias makes every weight 0, whatever the scores are.

        No score exceeds the query's 1-norm times the largest element of a key. So this holds
        for masks of any value, and needs no knowledge of how the model made them.
        """

        def add_magnitude(step: Scalar, norm: list[Scalar]) -> list[Scalar]:
            return [norm[0] + abs(self._row(scratch["queries"], evaluator.variable(step)).load())]

        def raise_top(key: Scalar, top: list[Scalar]) -> list[Scalar]:
            return [larger(bias(evaluator.variable(key)), top[0])]

        (norm,) = fold(0, self.key_size, self._splat(0), add_magnitude)
        (top,) = fold(0, self.keys, self._splat(-inf), raise_top)
        spread = norm * (scratch["largest key"].load() * (2 * abs(self.op.scale.value)))
        threshold = top - (spread + _UNDERFLOW)

        def is_dead(key: Scalar) -> Scalar:
            lanes = (bias(evaluator.variable(key)) < threshold).value
            return Scalar(vector.reduction(i(1), vector.CombiningKind.AND, lanes))

        def ends() -> list[Scalar]:
            """The key with the largest bias is never dead, so both searches end."""
            last = search(as_index(self.keys - 1), -1, is_dead)
            return [search(as_index(0), 1, is_dead), last + 1]

        start, stop = update_provided(self.keys >= 1, [as_index(0)] * 2, ends)
        return start, stop

    def _score(
        self, evaluator: Evaluator, live: _Range, bias: _Bias | None, scratch: Scratch
    ) -> Scalar:
        """Returns the largest score of each query."""
        height, size = self.height, self.key_size

        def score_tile(start: Scalar, carried: list[Scalar]) -> list[Scalar]:
            first, (top,) = evaluator.variable(start.minimum(self.staged_keys - height)), carried
            rows = [scratch["keys"] + (first + row) * size for row in range(height)]
            ahead = stream_prefetch(rows[0] + height * size, height)
            products = multiply(self.tile, rows, [Run(size, 1)], scratch["queries"], ahead)
            for row, total in enumerate(products.values()):
                score = total * self.op.scale.value
                if bias:
                    key = first + row
                    if self.staged_keys != self.keys:
                        key = evaluator.variable(evaluator.value(key).minimum(self.keys - 1))
                    added = bias(key)
                    score = filled(self.op, score + added, added)
                self._row(scratch["scores"], first + row).store(score)
                top = larger(score, top)
            return [top]

        return fold(*live, self._splat(-inf), score_tile, height)[0]

    def _weigh_values(
        self, evaluator: Evaluator, live: _Range, top: Scalar, scratch: Scratch
    ) -> None:
        """Takes as many keys at a time as stay in the first-level cache while all tiles pass."""
        fitting = maximum(self.machine.l1_bytes // (5 * (self.value_size + self.tile.width)), 16)
        chunk, blocks = (
            even_part(self.keys, fitting),
            Blocks.of({0: self.value_size}, _MOST_ELEMENTS),
        )

        def add_chunk(start: Scalar, total: list[Scalar]) -> list[Scalar]:
            keys = start, (start + chunk).minimum(live[1])
            weight = self._exponentiate(evaluator, keys, top, scratch)
            with evaluator.loops(*blocks.grid) as position:
                elements = Block(blocks, evaluator, position)
                with elements.each_tile(self.tile) as tile:
                    for height in tile.each_height():
                        self._add_values(
                            evaluator, keys, elements.origin[0] + tile.first, height, scratch
                        )
            return [total[0] + weight]

        self._clear(evaluator, scratch["results"], self.value_size)
        normalize = self.normalizer(*fold(*live, self._splat(0), add_chunk, chunk))
        with evaluator.loops(self.value_size) as (number,):
            row = self._row(scratch["results"], number)
            row.store(normalize(row.load()))

    def _exponentiate(
        self, evaluator: Evaluator, keys: _Range, top: Scalar, scratch: Scratch
    ) -> Scalar:
        """Turns scores into weights, and returns each query's sum of them."""

        def add_weight(index: Scalar, total: list[Scalar]) -> list[Scalar]:
            key = evaluator.variable(index)
            prefetch(scratch["values"] + key * self.value_size, typical(self.value_size))
            row = self._row(scratch["scores"], key)
            weight = softmax_weight(row.load(), top)
            row.store(weight)
            return [total[0] + weight]

        return fold(*keys, self._splat(0), add_weight)[0]

    def _add_values(
        self,
        evaluator: Evaluator,
        keys: _Range,
        first: Linear,
        height: int,
        scratch: Scratch,
    ) -> None:
        """One tile of the second product; its rows are elements of the values."""
        width = self.tile.width

        def add_key(index: Scalar, totals: list[Scalar]) -> list[Scalar]:
            key = evaluator.variable(index)
            values = scratch["values"] + key * self.value_size + first
            rows = [values + row for row in range(height)]
            return add_products(
                totals, rows, scratch["scores"] + key * width, [evaluator.lane(width)]
            )

        results = [self._row(scratch["results"], first + row) for row in range(height)]
        # Each chunk starts from 0, so that a long sum drifts less.
        totals = fold(*keys, self._splat(0) * height, add_key)
        for result, total in zip(results, totals, strict=True):
            result.store(result.load() + total)
