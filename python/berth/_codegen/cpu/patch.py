"""Stages the part of a tensor that one block reads: as f32, with its padding, in scratch."""

from collections.abc import Sequence
from functools import reduce
from math import gcd
from operator import and_

from mlir.dialects import tensor

from ..._ir.control import when
from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import f32, i, shape_of
from ..contraction import Factor
from ..evaluator import Evaluator
from ..indexing import address
from .loops import Box, Steps, at_steps, each_in_range, each_vector
from .place import Place
from .prefetch import prefetch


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
    """The smallest box around what the loops of `box` read, without what all strides skip.

    It keeps the source's order of dimensions, except that loop `innermost` becomes contiguous.
    """

    def __init__(
        self, factor: Factor, source: Layout, box: Box, lanes: int, innermost: int | None = None
    ) -> None:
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
        self._order = sorted(
            source.order, key=lambda dim: (innermost in access[dim].loops, sizes[dim] > 1)
        )
        self.layout = Layout.dense(sizes, self._order)
        self.address = address(self.layout, tuple(access))  # over the loops of `box`

    @property
    def size(self) -> int:
        return self.layout.count

    @property
    def is_sliver(self) -> bool:
        """Whether its rows are a short piece of the source's, whose next piece comes next."""
        along = self._order[-1]
        is_short = self.layout.shape[along] <= min(self.lanes, self.source.shape[along] - 1)
        return is_short and self.source.strides[along] == 1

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
        step = stride * self.source.strides[along]
        inside = constant(1, i(1))
        for dim, (at, extent) in enumerate(zip(first, self.source.shape, strict=True)):
            if dim != along and _may_leave(evaluator, at, extent):
                inside &= evaluator.value(at).unsigned() < extent
        if _may_leave(evaluator, first[along], self.source.shape[along] - (size - 1) * stride):
            start, stop = self._inside_range(evaluator.value(first[along]), along)
            is_whole = inside & (stop - start).eq(size)
            positions = each_in_range(evaluator, start, stop, self.lanes)
        else:
            is_whole, positions = inside, each_vector(evaluator, size, self.lanes)
        with when(~is_whole):
            padding = padding_value(evaluator, self.factor)
            for at in each_vector(evaluator, size, self.lanes):
                (row + at).store(padding)
        with when(inside):
            if self.is_sliver:
                prefetch(source + size, size)
            for at in positions:
                (row + at).store((source + at * step).load())

    def _inside_range(self, first: Scalar, along: int) -> tuple[Scalar, Scalar]:
        """Which elements of a row that starts at `first` lie in the source."""
        size, stride = self.layout.shape[along], self._strides[along]

        def reaching(edge: int) -> Scalar:
            return (((edge - first).maximum(0) + (stride - 1)) / stride).minimum(size)

        return reaching(0), reaching(self.source.shape[along])
