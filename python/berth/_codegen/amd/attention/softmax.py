"""A softmax that sees its scores a block at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import e, inf, log2

from mlir.dialects import arith, rocdl

from ...._ir.scalar import Scalar, constant, select
from ...._ir.types import f32
from ...indexing import assemble, extract
from ..workgroup import Combine

# Combines a value with those of the other threads that work on the same query.
AllReduce = Callable[[Scalar, Combine], Scalar]


@dataclass(frozen=True)
class Running:
    """What a lane knows of one query.

    `weight` is the sum of `exp(score - peak)` over the lane's own keys. `totals` are the lane's
    parts of the sum of the values, weighted in the same way, over the keys of its whole wave.
    """

    peak: Scalar
    weight: Scalar
    totals: Sequence[Scalar]

    @classmethod
    def start(cls, totals: Sequence[Scalar]) -> "Running":
        return cls(constant(-inf, f32()), constant(0, f32()), totals)

    @classmethod
    def giving_zeros(cls, zeros: Sequence[Scalar]) -> "Running":
        """For a query that has no keys."""
        return cls(constant(0, f32()), constant(1, f32()), zeros)

    def values(self) -> list[Scalar]:
        return [self.peak, self.weight, *self.totals]

    def _raised_to(self, peak: Scalar) -> "Running":
        factor = _exp(self.peak - _finite(peak))
        return Running(peak, self.weight * factor, [total * factor for total in self.totals])

    def take(self, scores: Sequence[Scalar], in_wave: AllReduce) -> tuple["Running", list[Scalar]]:
        """Returns the scores' weights too, with which the caller must add to the totals."""
        raised = self._raised_to(in_wave(reduce(_larger, _lanes(scores), self.peak), _larger))
        peak = _finite(raised.peak)
        weights = [assemble([_exp(score - peak) for score in _lanes([part])]) for part in scores]
        weight = reduce(Scalar.__add__, _lanes(weights), raised.weight)
        return Running(raised.peak, weight, raised.totals), weights

    def merged(self, across_waves: AllReduce) -> "Running":
        raised = self._raised_to(across_waves(self.peak, _larger))
        weight, *totals = (across_waves(part, Scalar.__add__) for part in raised.values()[1:])
        return Running(raised.peak, weight, totals)

    def results(self, in_wave: AllReduce, zero_if_masked: bool) -> list[Scalar]:
        weight = in_wave(self.weight, Scalar.__add__)
        inverse = 1 / weight
        results = [total * inverse for total in self.totals]
        return [select(weight > 0, result, 0) for result in results] if zero_if_masked else results


def _lanes(vectors: Sequence[Scalar]) -> list[Scalar]:
    return [extract(vector, lane) for vector in vectors for lane in range(vector.lanes or 1)]


def _larger(a: Scalar, b: Scalar) -> Scalar:
    """One instruction, as it ignores NaN. A NaN score still reaches the result by its weight."""
    return a.apply(arith.maxnumf, b)


def _finite(peak: Scalar) -> Scalar:
    """While all scores are minus infinity, their weights must be 0, not NaN."""
    return select(peak.eq(-inf), 0, peak)


def _exp(x: Scalar) -> Scalar:
    """With the hardware's instruction, which gives 0 for a subnormal result."""
    return Scalar(rocdl.exp2(f32(), (x * log2(e)).value))
