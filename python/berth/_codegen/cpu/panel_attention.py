"""Fused attention for many queries. A task takes a panel of them, one to a lane.

So the scores come out transposed: the softmax never crosses lanes, and its result is already the
panel of the second product. Keys and values are only broadcast, and need no transpose.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from math import inf, prod

from mlir.dialects import vector

from ..._ir.control import Bound, as_index, counted, fold
from ..._ir.generic import Linear
from ..._ir.kernel import filled
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import reduce_lanes
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .blocks import Block, Blocks
from .loops import Run, fold_vectors, search
from .matrix import Matrix, copy_matrix
from .place import Place
from .prefetch import prefetch, stream_prefetch
from .scratch import Scratch
from .tile import Tile, add_products, multiply

_UNDERFLOW = 104  # from here on, exp(-x) is 0 in f32

_Bias = Callable[[Linear], Scalar]  # of one key, for the panel's queries
_Range = tuple[Bound, Bound]  # of keys


class PanelAttentionEmitter(AttentionEmitter):
    name = "panel-attention"

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.queries, choices=(1, 2, 4))

    @property
    def scratch_sizes(self) -> dict[str, int]:
        width = self.tile.width
        return {
            "largest key": 1,
            "queries": self.key_size * width,
            "bias": self.keys * width if self.op.bias else 0,
            "scores": self.keys * width,
            "results": self.value_size * width,
            "keys": self.keys * self.key_size,
            "values": self.keys * self.value_size,
        }

    def emit(self, symbol: str) -> list[Entry]:
        width = self.tile.width
        panels = -(-self.queries // width)
        with self.entry(symbol) as tasks:
            evaluator, scratch = tasks.evaluator, tasks.scratch
            with counted(tasks.begin, tasks.end) as task:
                *position, panel = evaluator.unflatten(task, [*self.batch, panels])
                head = self.head(evaluator, position)
                with scratch.unless_staged(task / panels):
                    self._stage_head(evaluator, head, scratch)
                # A ragged last panel overlaps the one before it, and stores the same results.
                start = evaluator.value(panel * width).minimum(max(self.queries - width, 0))
                self._attend(evaluator, head, evaluator.variable(start), scratch)
        return [Entry(symbol, (prod(self.batch) * panels, 1, 1))]

    def _stage_head(self, evaluator: Evaluator, head: Head, scratch: Scratch) -> None:
        """Where they lie, the rows of one head are far apart and compete for a few cache sets."""
        for source, name, size in (
            (head.key, "keys", self.key_size),
            (head.value, "values", self.value_size),
        ):
            copy_matrix(source, Matrix(scratch[name], size, 1), self.keys, size, self.machine.lanes)
        if not head.bias:
            return

        # As integers, magnitudes keep their order and NaN is the largest.
        def include(at: Linear, top: Scalar) -> Scalar:
            return abs((scratch["keys"] + at).load()).bitcast(i(32)).maximum(top)

        count, zero = self.keys * self.key_size, constant(0, i(32))
        tops = fold_vectors(evaluator, count, self.tile.width, zero, include)
        top = reduce(Scalar.maximum, (reduce_lanes(each, Scalar.maximum) for each in tops))
        scratch["largest key"].store(top.bitcast(f32()))

    def _attend(self, evaluator: Evaluator, head: Head, first: Linear, scratch: Scratch) -> None:
        width = self.tile.width
        self._stage_panel(evaluator, head.query.from_row(first), self.key_size, scratch["queries"])
        bias = self._stage_bias(evaluator, head.bias, first, scratch) if head.bias else None
        live = self._live_keys(evaluator, bias, scratch) if bias else (0, self.keys)
        top = self._score(evaluator, live, bias, scratch)
        self._weigh_values(evaluator, live, top, scratch)
        results, rows = Matrix(scratch["results"], 1, width), min(width, self.queries)
        copy_matrix(results, head.result.from_row(first), rows, self.value_size, self.machine.lanes)

    def _stage_panel(self, evaluator: Evaluator, source: Matrix, size: int, panel: Place) -> None:
        """Transposes the rows that belong to the panel's queries."""
        width = self.tile.width
        if self.queries < width:
            self._clear(evaluator, panel, size)
        rows = min(width, self.queries)
        copy_matrix(source, Matrix(panel, 1, width), rows, size, self.machine.lanes)

    def _stage_bias(
        self, evaluator: Evaluator, bias: Matrix, first: Linear, scratch: Scratch
    ) -> _Bias:
        if bias.row_stride == 0:
            return lambda key: bias.at(Linear(), key).load()
        self._stage_panel(evaluator, bias.from_row(first), self.keys, scratch["bias"])
        return lambda key: self._row(scratch["bias"], key).load()

    def _row(self, panel: Place, number: Linear) -> Place:
        return panel + number * self.tile.width + panel.buffer.variables.lane(self.tile.width)

    def _clear(self, evaluator: Evaluator, panel: Place, rows: int) -> None:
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

        # The key with the largest bias is never dead, so both searches end.
        last = search(as_index(self.keys - 1), -1, is_dead)
        return search(as_index(0), 1, is_dead), last + 1

    def _score(
        self, evaluator: Evaluator, live: _Range, bias: _Bias | None, scratch: Scratch
    ) -> Scalar:
        """Returns the largest score of each query."""
        height, size = min(self.tile.height, self.keys), self.key_size

        def score_tile(start: Scalar, carried: list[Scalar]) -> list[Scalar]:
            first, (top,) = evaluator.variable(start.minimum(self.keys - height)), carried
            rows = [scratch["keys"] + (first + row) * size for row in range(height)]
            ahead = stream_prefetch(rows[0] + height * size, height)
            products = multiply(self.tile, rows, [Run(size, 1)], scratch["queries"], ahead)
            for row, product in enumerate(products.values()):
                score = product * self.op.scale.value
                if bias:
                    added = bias(first + row)
                    score = filled(self.op, score + added, added)
                self._row(scratch["scores"], first + row).store(score)
                top = larger(score, top)
            return [top]

        return fold(*live, self._splat(-inf), score_tile, height)[0]

    def _weigh_values(
        self, evaluator: Evaluator, live: _Range, top: Scalar, scratch: Scratch
    ) -> None:
        """Takes as many keys at a time as stay in the first-level cache while all tiles pass."""
        fitting = max(self.machine.l1_bytes // (5 * (self.value_size + self.tile.width)), 16)
        chunk = -(-self.keys // -(-self.keys // fitting))

        elements = Block(Blocks.of({0: self.value_size}, self.value_size), evaluator, [Linear()])

        def add_chunk(start: Scalar, total: list[Scalar]) -> list[Scalar]:
            keys = start, (start + chunk).minimum(live[1])
            total = self._exponentiate(evaluator, keys, top, total, scratch)
            with elements.each_tile(self.tile) as tile:
                for height in tile.each_height():
                    self._add_values(evaluator, keys, tile.first, height, scratch)
            return total

        self._clear(evaluator, scratch["results"], self.value_size)
        normalize = self.normalizer(*fold(*live, self._splat(0), add_chunk, chunk))
        with evaluator.loops(self.value_size) as (number,):
            row = self._row(scratch["results"], number)
            row.store(normalize(row.load()))

    def _exponentiate(
        self,
        evaluator: Evaluator,
        keys: _Range,
        top: Scalar,
        total: list[Scalar],
        scratch: Scratch,
    ) -> list[Scalar]:
        """Turns scores into weights, and adds those to each query's total."""

        def add_weight(index: Scalar, total: list[Scalar]) -> list[Scalar]:
            key = evaluator.variable(index)
            prefetch(scratch["values"] + key * self.value_size, self.value_size)
            row = self._row(scratch["scores"], key)
            weight = softmax_weight(row.load(), top)
            row.store(weight)
            return [total[0] + weight]

        return fold(*keys, total, add_weight)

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
        totals = fold(*keys, [result.load() for result in results], add_key)
        for result, total in zip(results, totals, strict=True):
            result.store(total)
