"""Stages attention's bias for a panel of queries, and finds the keys that it masks for all."""

from collections.abc import Sequence
from math import inf

from mlir.dialects import vector

from ..._ir.control import as_index
from ..._ir.generic import Linear, identity
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..._sizes import Size
from ..walks import Walks
from .attention import AttentionEmitter, Head, larger
from .base import Thread
from .loops import search, update_provided
from .matrix import Matrix
from .query_panel import QueryPanel
from .vectors import each_vector, reduce_vectors

_UNDERFLOW = 104  # from here on, exp(-x) is 0 in f32


class PanelBias:
    """It reads the staged "keys" and "queries", and borrows "scores" before they are computed."""

    def __init__(self, attention: AttentionEmitter) -> None:
        self.attention, self.keys, self.lanes = attention, attention.keys, attention.machine.lanes
        site, query = attention.site, len(attention.batch)
        walks = Walks(site, site.kernel.reads_of([attention.op.bias], identity(query + 2)))
        self.is_shared = attention.queries == 1 or not walks.depend_on(query)  # by all queries
        # As in a causal mask, which compares positions and loads nothing by the query.
        self.suits_lanes = walks.are_contiguous(query)

    def scratch_sizes(self, width: int) -> dict[str, Size]:
        return {"largest key": 1, "bias": self.keys * (1 if self.is_shared else width)}

    def stage_head(self, thread: Thread, head: Head) -> None:
        evaluator, scratch = thread
        if self.is_shared:
            for key in each_vector(evaluator, self.keys, self.lanes):
                (scratch["bias"] + key).store(self.attention.bias(evaluator, head, Linear(), key))

        # As integers, magnitudes keep their order and NaN is the largest.
        def include(at: Sequence[Linear], top: Scalar) -> Scalar:
            return abs((scratch["keys"] + at[0]).load()).bitcast(i(32)).maximum(top)

        count, zero = self.keys * self.attention.key_size, constant(0, i(32))
        top = reduce_vectors(evaluator, [count], 2 * self.lanes, zero, Scalar.maximum, include)
        scratch["largest key"].store(top.bitcast(f32()))

    def stage_panel(self, panel: QueryPanel, head: Head) -> None:
        evaluator, bias = panel.evaluator, self.attention.bias
        if self.is_shared:
            return
        if self.suits_lanes:
            queries = panel.first + evaluator.lane(panel.tile.width, live=panel.count)
            with evaluator.loops(self.keys) as (key,):
                panel.row("bias", key).store(bias(evaluator, head, queries, key))
            return
        rows = Matrix(panel.scratch["scores"], self.keys, 1)
        with evaluator.loops(panel.count) as (row,):
            for key in each_vector(evaluator, self.keys, self.lanes):
                rows.at(row, key).store(bias(evaluator, head, panel.first + row, key))
        panel.read("bias", rows, self.keys)

    def of_key(self, panel: QueryPanel, key: Linear) -> Scalar:
        return (panel.scratch["bias"] + key if self.is_shared else panel.row("bias", key)).load()

    def live_keys(self, panel: QueryPanel) -> list[Scalar]:
        """The ends of the range outside which every weight is 0, whatever the scores are.

        No score exceeds the query's 1-norm times the largest element of a key. So this holds
        for masks of any value, and needs no knowledge of how the model made them.
        """
        evaluator, scale = panel.evaluator, abs(self.attention.op.scale.value)

        def add_magnitude(step: Sequence[Linear], norm: list[Scalar]) -> list[Scalar]:
            return [norm[0] + abs(panel.row("queries", step[0]).load())]

        def raise_top(key: Sequence[Linear], top: list[Scalar]) -> list[Scalar]:
            return [larger(self.of_key(panel, key[0]), top[0])]

        (norm,) = evaluator.fold([self.attention.key_size], panel.splat(0), add_magnitude)
        (top,) = evaluator.fold([self.keys], panel.splat(-inf), raise_top)
        threshold = top - (norm * (panel.scratch["largest key"].load() * (2 * scale)) + _UNDERFLOW)

        def is_dead(key: Scalar) -> Scalar:
            lanes = (self.of_key(panel, evaluator.variable(key)) < threshold).value
            return Scalar(vector.reduction(i(1), vector.CombiningKind.AND, lanes))

        def ends() -> list[Scalar]:
            """The key with the largest bias is never dead, so both searches end."""
            last = search(as_index(self.keys - 1), -1, is_dead)
            return [search(as_index(0), 1, is_dead), last + 1]

        return update_provided(self.keys >= 1, [as_index(0)] * 2, ends)
