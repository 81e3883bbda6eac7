"""Attention whose two products take pairs of bf16. The softmax and all sums stay f32.

Operands are staged as f32 and then paired in place: a pair takes the room of one f32.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from mlir.dialects import vector

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..._sizes import ceil_div
from ..indexing import extract
from .attention import Head
from .base import Thread
from .dots import Dot, reinterpret, rounded_to_bfloats
from .machine import BF16
from .panel_attention import PanelAttentionEmitter
from .query_panel import QueryPanel
from .tile import Tile
from .vectors import each_vector


@dataclass(frozen=True)
class _PairTile(Tile):
    def multiply_add(self, left: Scalar, right: Scalar, total: Scalar) -> Scalar:
        dot, left, parts = Dot.of_bfloats(), left.spread(self.lanes), []
        for first in range(0, self.width, self.lanes):
            lanes = list(range(first, first + self.lanes))
            sums, pairs = (Scalar(vector.shuffle(v.value, v.value, lanes)) for v in (total, right))
            parts.append(dot.add(sums, left, pairs).value)
        return Scalar(vector.shuffle(parts[0], parts[-1], list(range(self.width))))


class BfloatAttentionEmitter(PanelAttentionEmitter):
    """The size of a key must be even."""

    name = "bf16-attention"
    group = 2

    @property
    def extension(self) -> str:
        return BF16

    @cached_property
    def tile(self) -> Tile:
        return _PairTile.for_columns(self.machine, self.queries, choices=(1, 2))

    def grouped(self, *terms: Scalar) -> Scalar:
        lanes = terms[0].lanes
        first, second = (rounded_to_bfloats(term.spread(lanes or 1)).value for term in terms)
        order = [lane + half for lane in range(lanes or 1) for half in (0, lanes or 1)]
        pairs = reinterpret(Scalar(vector.shuffle(first, second, order)), f32())
        return pairs if lanes else extract(pairs, 0)

    def stage_head(self, thread: Thread, head: Head) -> None:
        """An odd key is paired with one whose value is 0."""
        super().stage_head(thread, head)
        (evaluator, scratch), size, lanes = thread, self.value_size, self.machine.lanes
        for at in each_vector(evaluator, self.staged_keys * self.key_size, lanes):
            rounded = rounded_to_bfloats((scratch["keys"] + at).load())
            (scratch.as_type("keys", i(16)) + at).store(rounded)
        values = scratch["values"]
        for at in each_vector(evaluator, size, lanes):
            (values + self.keys * size + at).store(constant(0, f32()))
        with evaluator.loops(ceil_div(self.keys, 2)) as (pair,):
            for at in each_vector(evaluator, size, lanes):
                rows = (values + pair * (2 * size) + at).load_every(size, 2)
                (values + pair * size + at).store(self.grouped(*rows))

    def score(self, panel: QueryPanel, start: Scalar, stop: Scalar) -> Scalar:
        with panel.evaluator.loops(self.key_size // 2) as (pair,):
            rows = (panel.row("queries", pair * 2 + n).load() for n in range(2))
            panel.row("queries", pair).store(self.grouped(*rows))
        top = self.score_pairs(panel, start, stop)
        panel.row("scores", Linear((), self.keys)).store(constant(-inf, f32()))
        return top

    def score_pairs(self, panel: QueryPanel, start: Scalar, stop: Scalar) -> Scalar:
        return super().score(panel, start, stop)
