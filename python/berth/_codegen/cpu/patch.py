"""Stages the part of a tensor that one block reads: widened, with its padding, in scratch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

from mlir.dialects import tensor

from ..._ir.contraction import Factor
from ..._ir.control import when
from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import f32, i
from ..._sizes import Size, product, typical
from ..evaluator import Evaluator
from ..indexing import address
from .loops import Box, Steps, position, row_major
from .place import Place
from .prefetch import prefetch
from .vectors import each_in_range, each_vector

_Convert = Callable[[Scalar], Scalar]


def padding_value(evaluator: Evaluator, factor: Factor) -> Scalar:
    pad = factor.tensor.owner
    if not isinstance(pad, tensor.PadOp):
        return constant(0, i(8) if factor.is_byte else f32())
    return evaluator.padding(pad).widened()


def padded_element(evaluator: Evaluator, factor: Factor, place: Sequence[Linear]) -> Scalar:
    """The source's element as f32, or the padding at any position outside it."""
    element, inside = evaluator.element_if_inside(factor.source, place)
    wide = element.widened()
    return wide if inside is None else select(inside, wide, padding_value(evaluator, factor))


def source_position(factor: Factor, steps: Steps) -> Access:
    """In the factor's source, and so outside it where the factor is padding."""
    at = position(factor.access, steps)
    return tuple(each + -low for each, low in zip(at, factor.low, strict=True))


def is_inside(evaluator: Evaluator, place: Sequence[Linear], shape: Sequence[Size]) -> Scalar:
    inside = constant(1, i(1))
    for at, extent in zip(place, shape, strict=True):
        if evaluator.may_leave(at, extent):
            inside &= evaluator.value(at).unsigned() < extent
    return inside


class _Axis(NamedTuple):
    """An axis of a patch: `size` elements, `stride` apart along a dimension of the source."""

    dim: int
    stride: int
    size: Size
    access: Linear  # over the loops of the box

    @classmethod
    def of(cls, dim: int, terms: Sequence[tuple[int, int]], box: Box) -> "_Axis":
        stride = gcd(*(c for _, c in terms)) or 1
        reaches = [(c, abs(c) // stride * (box[n] - 1)) for n, c in terms]
        before = sum(reach for c, reach in reaches if c < 0)
        access = Linear(tuple((n, c // stride) for n, c in terms), before)
        return cls(dim, stride, 1 + sum(reach for _, reach in reaches), access)


def _axes(dim: int, at: Linear, box: Box) -> list[_Axis]:
    """One axis, or one per loop if that is smaller, as when a window is dilated far."""
    terms = [(n, int(c)) for n, c in at.terms if box.get(n, 1) != 1]
    joint = _Axis.of(dim, terms, box)
    if typical(joint.size) <= typical(product(box[n] for n, _ in terms)):
        return [joint]
    return [_Axis.of(dim, [term], box) for term in sorted(terms, key=lambda term: -abs(term[1]))]


class Line(NamedTuple):
    """Pixels of a patch. Those from `start` to `stop` lie in the source; the others are padding."""

    first: Access
    corner: Place
    along: _Axis
    channels: _Axis
    start: Scalar
    stop: Scalar

    def position(self, pixel: Linear, channel: Linear) -> Access:
        """In the source."""
        moves = {self.along.dim: pixel * self.along.stride, self.channels.dim: channel}
        return tuple(at + moves.get(dim, 0) for dim, at in enumerate(self.first))

    def place(self, pixel: Linear) -> Place:
        return self.corner + pixel * self.channels.size


class Patch:
    """The elements that the loops of `box` read, and few others.

    It keeps the source's order of dimensions, except that loop `innermost` becomes contiguous.
    """

    def __init__(
        self, factor: Factor, source: Layout, box: Box, lanes: int, innermost: int | None = None
    ) -> None:
        self.factor, self.source, self.lanes = factor, source, lanes
        axes = [axis for dim in source.order for axis in _axes(dim, factor.access[dim], box)]
        self._axes = sorted(axes, key=lambda axis: (innermost in axis.access.loops, axis.size != 1))
        self._sizes = [axis.size for axis in self._axes]
        self.size = product(self._sizes)
        # Over the loops of `box`.
        self.address = row_major([axis.access for axis in self._axes], self._sizes)

    def stage(
        self, evaluator: Evaluator, origin: Steps, patch: Place, convert: _Convert = lambda x: x
    ) -> None:
        """Copies the patch of the block whose loops start at `origin`."""
        with evaluator.loops(*self._sizes[:-1]) as outer:
            self._stage_row(evaluator, *self._start(origin, outer, patch), convert)

    @contextmanager
    def each_line(self, evaluator: Evaluator, origin: Steps, patch: Place) -> Iterator[Line]:
        """For code that fills the patch itself. The innermost axis has the channels of a pixel."""
        (*_, along, channels), shape = self._axes, self.source.shape
        with evaluator.loops(*self._sizes[:-2]) as outer:
            first, place = self._start(origin, outer, patch)
            others = [dim for dim in range(len(shape)) if dim not in (along.dim, channels.dim)]
            inside = is_inside(evaluator, [first[d] for d in others], [shape[d] for d in others])
            start, stop = self._inside_range(along, evaluator.value(first[along.dim]))
            yield Line(first, place, along, channels, start, select(inside, stop, start))

    def _start(self, origin: Steps, outer: Sequence[Linear], patch: Place) -> tuple[Access, Place]:
        """In the source and in the patch, with the outer axes at these steps and the rest at 0."""
        first = list(source_position(self.factor, origin))
        steps = [*outer, *[Linear()] * (len(self._axes) - len(outer))]
        for axis, step in zip(self._axes, steps, strict=True):
            first[axis.dim] += (step + -axis.access.constant) * axis.stride
        return tuple(first), patch + row_major(steps, self._sizes)

    def _stage_row(
        self, evaluator: Evaluator, first: Access, row: Place, convert: _Convert
    ) -> None:
        (along, stride, size, _), shape = self._axes[-1], self.source.shape
        source = Place(evaluator.arguments[self.factor.argument], address(self.source, first))
        step = stride * self.source.strides[along]
        others = [dim for dim in range(len(shape)) if dim != along]
        inside = is_inside(evaluator, [first[d] for d in others], tuple(shape[d] for d in others))
        if evaluator.may_leave(first[along], shape[along] - (size - 1) * stride):
            start, stop = self._inside_range(self._axes[-1], evaluator.value(first[along]))
            is_whole = inside & (stop - start).eq(size)
            positions = each_in_range(evaluator, start, stop, self.lanes)
        else:
            is_whole, positions = inside, each_vector(evaluator, size, self.lanes)
        with when(~is_whole):
            padding = convert(padding_value(evaluator, self.factor))
            for at in each_vector(evaluator, size, self.lanes):
                (row + at).store(padding)
        with when(inside):
            if step == 1 and isinstance(size, int):
                self._prefetch_next(source, size)
            for at in positions:
                (row + at).store(convert((source + at * step).load()))

    def _prefetch_next(self, row: Place, size: int) -> None:
        """Hardware doesn't guess where the next patch has its part of a short row."""
        *outer, inner = self._axes
        if size <= self.lanes < typical(self.source.shape[inner.dim]):
            prefetch(row + size, size)  # a few channels; the next task takes the next few
        elif outer and len(inner.access.terms) > 1:  # a window's line in a plane; the next is below
            lines = outer[-1]
            prefetch(row + lines.size * lines.stride * self.source.strides[lines.dim], size)

    def _inside_range(self, axis: _Axis, first: Scalar) -> tuple[Scalar, Scalar]:
        """Which steps along an axis that starts at `first` lie in the source."""
        along, stride, size, _ = axis

        def reaching(edge: Size) -> Scalar:
            return (((-first + edge).maximum(0) + (stride - 1)) / stride).minimum(size)

        return reaching(0), reaching(self.source.shape[along])
