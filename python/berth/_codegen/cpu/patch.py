"""Stages the part of a tensor that one block reads: as f32, with its padding, in scratch."""

from collections.abc import Sequence
from functools import reduce
from math import gcd
from operator import and_

from mlir.dialects import tensor

from ..._ir.control import as_index, when
from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import f32, shape_of
from ..contraction import Factor
from ..evaluator import Evaluator
from ..indexing import address
from .loops import Box, Steps, at_steps, each_in_range, each_vector
from .place import Place


def padding_value(evaluator: Evaluator, factor: Factor) -> Scalar:
    pad = factor.tensor.owner
    if not isinstance(pad, tensor.PadOp):
        return constant(0, f32())
    return evaluator.inline(pad.regions[0].blocks[0], {})[0].widened()


def padded_element(evaluator: Evaluator, factor: Factor, position: Sequence[Linear]) -> Scalar:
    """The source's element as f32, or the padding at any position outside it."""
    inner, tests = list(position), []
    for dim, size in enumerate(shape_of(factor.source)):
        if _may_leave(evaluator, inner[dim], size):
            at = evaluator.value(inner[dim])
            tests.append(at.unsigned() < size)
            inner[dim] = evaluator.variable(select(tests[-1], at, 0), size)
    element = evaluator.element(factor.source, inner).widened()
    if not tests:
        return element
    return select(reduce(and_, tests), element, padding_value(evaluator, factor))


def _may_leave(evaluator: Evaluator, at: Linear, size: int) -> bool:
    bounds = evaluator.bounds(at)
    return not bounds or bounds[0] < 0 or bounds[1] >= size


class Patch:
    """The smallest box around what the loops of `box` read, in the source's order of dimensions.

    It leaves out the elements that all strides skip.
    """

    def __init__(self, factor: Factor, source: Layout, box: Box, lanes: int) -> None:
        self.factor, self.source, self.lanes = factor, source, lanes
        self._starts: list[Linear] = []
        self._strides: list[int] = []
        sizes, access = [], []
        for at, low in zip(factor.access, factor.low, strict=True):
            terms = [(n, c) for n, c in at.terms if box.get(n, 1) > 1]
            stride = gcd(*(c for _, c in terms)) or 1
            reaches = [c // stride * (box[n] - 1) for n, c in terms]
            before = -sum(reach for reach in reaches if reach < 0)
            self._starts.append(at + (-low - before * stride))
            self._strides.append(stride)
            sizes.append(1 + sum(map(abs, reaches)))
            access.append(Linear(tuple((n, c // stride) for n, c in terms), before))
        self._order = sorted(source.order, key=lambda dim: sizes[dim] > 1)
        self.layout = Layout.dense(sizes, self._order)
        self.address = address(self.layout, tuple(access))  # over the loops of `box`

    @property
    def size(self) -> int:
        return self.layout.count

    def stage(self, evaluator: Evaluator, origin: Steps, patch: Place) -> None:
        """Copies the patch of the block whose loops start at `origin`."""
        *outer, along = self._order
        with evaluator.loops(*(self.layout.shape[dim] for dim in outer)) as steps:
            placed = dict(zip(outer, steps, strict=True))
            local = tuple(placed.get(dim, Linear()) for dim in range(len(self._order)))
            first = tuple(
                at_steps(start, origin) + at * stride
                for start, at, stride in zip(self._starts, local, self._strides, strict=True)
            )
            self._stage_row(evaluator, first, along, patch + address(self.layout, local))

    def _stage_row(self, evaluator: Evaluator, first: Access, along: int, row: Place) -> None:
        size, stride = self.layout.shape[along], self._strides[along]
        source = Place(evaluator.arguments[self.factor.argument], address(self.source, first))
        start, stop = self._inside(evaluator, first, along)
        with when((stop - start) < size):
            padding = padding_value(evaluator, self.factor)
            for at in each_vector(evaluator, size, self.lanes):
                (row + at).store(padding)
        for at in each_in_range(evaluator, start, stop, self.lanes):
            (row + at).store((source + at * (stride * self.source.strides[along])).load())

    def _inside(self, evaluator: Evaluator, first: Access, along: int) -> tuple[Scalar, Scalar]:
        """The range of a row's elements that lie in the source."""
        size, stride = self.layout.shape[along], self._strides[along]

        def reaching(edge: int) -> Scalar:
            distance = (edge - evaluator.value(first[along])).maximum(0)
            return ((distance + (stride - 1)) / stride).minimum(size)

        start, stop = as_index(0), as_index(size)
        if _may_leave(evaluator, first[along], self.source.shape[along] - (size - 1) * stride):
            start, stop = reaching(0), reaching(self.source.shape[along])
        for dim, at in enumerate(first):
            if dim != along and _may_leave(evaluator, at, self.source.shape[dim]):
                stop = select(evaluator.value(at).unsigned() < self.source.shape[dim], stop, start)
        return start, stop
