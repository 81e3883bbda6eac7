"""Fused attention for a few queries, as in a decoding step."""

from collections.abc import Sequence
from math import inf

from ..._ir.generic import Linear
from ..._ir.kernel import filled
from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import f32
from ..._sizes import Size
from ..evaluator import Evaluator
from ..long_sums import sum_nest
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .base import Thread, units_per_task
from .place import Place
from .vectors import each_vector, reduce_vectors

_SUM_VECTORS = 8  # of the result, which stay in registers while all values pass


class QueryAttentionEmitter(AttentionEmitter):
    """A unit is one query. Keys and values are read once, where they lie."""

    name = "query-attention"

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"scores": self.keys}

    @property
    def units(self) -> list[Size]:
        return [*self.batch, self.queries]

    @property
    def grain(self) -> Size:
        return units_per_task(self.keys * (self.key_size + self.value_size))

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, scores, (*position, query) = thread.evaluator, thread.scratch["scores"], unit
        head = self.head(evaluator, position)
        self._multiply_keys(evaluator, head, query, scores)
        top = self._score(evaluator, head, query, scores)
        total = self._exponentiate(evaluator, scores, top)
        self._sum_values(evaluator, head, query, scores, total)

    def _multiply_keys(
        self, evaluator: Evaluator, head: Head, query: Linear, scores: Place
    ) -> None:
        """The lanes run along whichever axis of the keys is contiguous."""
        zero, lanes = constant(0, f32()), self.machine.lanes

        def add_terms(key: Linear, at: Linear, total: Scalar) -> Scalar:
            return fma(head.key.at(key, at).load(), head.query.at(query, at).load(), total)

        def in_lanes(key: Linear) -> Scalar:
            zeros = [zero.spread(evaluator.lanes(key))]
            (total,) = evaluator.fold(
                [self.key_size], zeros, lambda at, totals: [add_terms(key, at[0], totals[0])]
            )
            return total

        def across_lanes(key: Linear) -> Scalar:
            return reduce_vectors(
                evaluator,
                [self.key_size],
                lanes,
                zero,
                Scalar.__add__,
                lambda at, t: add_terms(key, at[0], t),
            )

        if head.key.row_stride == 1 and head.key.column_stride != 1:
            for key in each_vector(evaluator, self.keys, 4 * lanes):
                (scores + key).store(in_lanes(key))
        else:
            with evaluator.loops(self.keys) as (key,):
                (scores + key).store(across_lanes(key))

    def _score(self, evaluator: Evaluator, head: Head, query: Linear, scores: Place) -> Scalar:
        """Scales the products and adds the bias. Returns the largest score."""

        def score_keys(at: Sequence[Linear], top: Scalar) -> Scalar:
            score = (scores + at[0]).load() * self.op.scale.value
            if self.op.bias:
                bias = self.bias(evaluator, head, query, at[0])
                score = filled(self.op, score + bias, bias)
            (scores + at[0]).store(score)
            return larger(score, top)

        lanes, lowest = self.machine.lanes, constant(-inf, f32())
        return reduce_vectors(evaluator, [self.keys], lanes, lowest, larger, score_keys)

    def _exponentiate(self, evaluator: Evaluator, scores: Place, shift: Scalar) -> Scalar:
        """Returns the sum."""

        def add_weights(at: Sequence[Linear], total: Scalar) -> Scalar:
            weight = softmax_weight((scores + at[0]).load(), shift)
            (scores + at[0]).store(weight)
            return total + weight

        lanes, zero = self.machine.lanes, constant(0, f32())
        return reduce_vectors(evaluator, [self.keys], lanes, zero, Scalar.__add__, add_weights)

    def _sum_values(
        self, evaluator: Evaluator, head: Head, query: Linear, weights: Place, weight: Scalar
    ) -> None:
        normalize = self.normalizer(weight)
        for at in each_vector(evaluator, self.value_size, _SUM_VECTORS * self.machine.lanes):

            def add_value(
                key: Sequence[Linear], total: list[Scalar], at: Linear = at
            ) -> list[Scalar]:
                return [fma(head.value.at(key[0], at).load(), (weights + key[0]).load(), total[0])]

            zeros = [constant(0, f32(), evaluator.lanes(at))]
            (total,) = sum_nest(evaluator, [self.keys], zeros, add_value)
            head.result.at(query, at).store(normalize(total))
