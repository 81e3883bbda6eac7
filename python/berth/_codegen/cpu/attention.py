"""Fused attention for a few queries, and what it shares with that for many."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import NamedTuple

from mlir.dialects import arith, math

from ..._ir.control import counted, fold
from ..._ir.generic import Linear
from ..._ir.kernel import filled
from ..._ir.layout import Shape
from ..._ir.scalar import Scalar, constant, fma, select
from ..._ir.types import f32, shape_of
from ..._plan import Entry
from ..backend import Port, Site
from ..evaluator import Evaluator
from ..indexing import Buffer, address, reduce_lanes
from .base import CpuEmitter
from .loops import each_vector, fold_vectors
from .machine import Machine
from .matrix import Matrix
from .place import Place

_SUM_VECTORS = 8  # of the result, which stay in registers while all values pass


class Head(NamedTuple):
    """The operands at one position of the batch dimensions."""

    query: Matrix
    key: Matrix
    value: Matrix
    result: Matrix
    bias: Matrix | None = None


def larger(a: Scalar, b: Scalar) -> Scalar:
    """One instruction, unlike `maximum`, because it returns `b` if either is NaN."""
    return select(a > b, a, b)


def softmax_weight(score: Scalar, shift: Scalar) -> Scalar:
    """Flushes subnormal weights to 0; they would slow the product with the values."""
    return Scalar(math.exp((score - shift).value, fastmath=arith.FastMathFlags.afn))


class AttentionEmitter(CpuEmitter):
    def __init__(self, site: Site, machine: Machine) -> None:
        super().__init__(site, machine)
        assert site.kernel.root
        self.op = site.kernel.root
        *self.batch, self.queries, self.value_size = site.kernel.shape
        self.keys, self.key_size = shape_of(self.op.key)[-2:]

    def result_order(self) -> Shape:
        """Heads inside queries, which is how the next product reads them."""
        last = len(self.batch) + 1
        if len(self.batch) > 1:
            return (0, last - 1, *range(1, last - 1), last)
        query = self.site.arguments[self.op.query.arg_number]
        return (*(dim for dim in query.layout.order if dim != last), last)

    def head(self, evaluator: Evaluator, position: Sequence[Linear]) -> Head:
        def matrix(buffer: Buffer, port: Port) -> Matrix:
            corner = address(port.layout, (*position, Linear(), Linear()))
            return Matrix(Place(buffer, corner), *port.layout.strides[-2:])

        numbers = [operand.arg_number for operand in self.op.operands]
        query, key, value, *bias = (
            matrix(evaluator.arguments[n], self.site.arguments[n]) for n in numbers
        )
        return Head(query, key, value, matrix(evaluator.results[0], self.site.results[0]), *bias)

    def normalizer(self, total: Scalar) -> Callable[[Scalar], Scalar]:
        """Divides by the sum of a row's weights, which is NaN if all its keys are masked."""
        inverse = 1 / total
        if self.op.zero_masked_rows:
            return lambda value: select(total > 0, value * inverse, 0)
        return lambda value: value * inverse


class QueryAttentionEmitter(AttentionEmitter):
    """A task is one query, as in a decoding step. Keys and values are read once, where they lie."""

    name = "query-attention"

    @property
    def scratch_sizes(self) -> dict[str, int]:
        return {"scores": self.keys}

    def emit(self, symbol: str) -> list[Entry]:
        grid = [*self.batch, self.queries]
        with self.entry(symbol) as tasks, counted(tasks.begin, tasks.end) as task:
            evaluator, scores = tasks.evaluator, tasks.scratch["scores"]
            *position, query = evaluator.unflatten(task, grid)
            head = self.head(evaluator, position)
            top = self._score(evaluator, head, query, scores)
            total = self._exponentiate(evaluator, scores, top)
            self._sum_values(evaluator, head, query, scores, total)
        return [Entry(symbol, (prod(grid), 1, 1))]

    def _score(self, evaluator: Evaluator, head: Head, query: Linear, scores: Place) -> Scalar:
        """Returns the largest score."""

        def score_key(index: Scalar, top: list[Scalar]) -> list[Scalar]:
            key = evaluator.variable(index, self.keys)

            def add_terms(at: Linear, total: Scalar) -> Scalar:
                return fma(head.query.at(query, at).load(), head.key.at(key, at).load(), total)

            score = self._sum(evaluator, self.key_size, add_terms) * self.op.scale.value
            if head.bias:
                bias = head.bias.at(query, key).load()
                score = filled(self.op, score + bias, bias)
            (scores + key).store(score)
            return [larger(score, top[0])]

        return fold(0, self.keys, [constant(-inf, f32())], score_key)[0]

    def _exponentiate(self, evaluator: Evaluator, scores: Place, shift: Scalar) -> Scalar:
        """Returns the sum."""

        def add_weights(at: Linear, total: Scalar) -> Scalar:
            weight = softmax_weight((scores + at).load(), shift)
            (scores + at).store(weight)
            return total + weight

        return self._sum(evaluator, self.keys, add_weights)

    def _sum(
        self, evaluator: Evaluator, extent: int, add: Callable[[Linear, Scalar], Scalar]
    ) -> Scalar:
        totals = fold_vectors(evaluator, extent, 2 * self.machine.lanes, constant(0, f32()), add)
        first, *rest = (reduce_lanes(total, Scalar.__add__) for total in totals)
        return sum(rest, first)

    def _sum_values(
        self, evaluator: Evaluator, head: Head, query: Linear, weights: Place, weight: Scalar
    ) -> None:
        normalize = self.normalizer(weight)
        for at in each_vector(evaluator, self.value_size, _SUM_VECTORS * self.machine.lanes):

            def add_value(index: Scalar, total: list[Scalar], at: Linear = at) -> list[Scalar]:
                key = evaluator.variable(index, self.keys)
                return [fma(head.value.at(key, at).load(), (weights + key).load(), total[0])]

            (total,) = fold(0, self.keys, [constant(0, f32(), evaluator.lanes(at))], add_value)
            head.result.at(query, at).store(normalize(total))
