"""RoiAlign. Without a sampling ratio, a bin takes about one sample for each pixel that it spans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from functools import reduce as fold
from operator import add

from ..._ir.generic import loop
from ..._sizes import Size
from ..branching import branch
from ..dtypes import BOOL, compute_dtype
from ..element import Element, where
from ..operands import Lookup, Operand, Position, Read, Table
from ..primitives import MAXIMUM, SUM, accumulate, compute, elementwise, reduce, unchanged
from ..registry import Call, imports
from ..tensor import Tensor
from .sampling import linear_taps, weighted_terms

# A kernel's loops can't depend on its data. So the run takes the first of these numbers of samples
# a side that is enough for all boxes, or else as many as can lie in the image.
_SAMPLES = (2, 4, 8, 32)


@dataclass(frozen=True)
class _Side:
    """How the boxes are sampled along one axis of the image."""

    call: Call
    size: Size
    bins: int
    starts: Tensor
    ends: Tensor

    def extent(self, start: Element, end: Element) -> tuple[Element, Element, Element]:
        """Where a box starts, the length of its bins, and the number of samples in each."""
        call, ratio = self.call, self.call["sampling_ratio"]
        shift = call.choose(
            "coordinate_transformation_mode", {"output_half_pixel": 0, "half_pixel": 0.5}
        )
        start, end = (edge * call["spatial_scale"] - shift for edge in (start, end))
        length = (end - start if shift else (end - start).maximum(1)) / self.bins
        return start, length, length.like(ratio) if ratio > 0 else length.apply("ceil").maximum(0)

    def counts(self) -> Tensor:
        wide = compute_dtype(self.starts.dtype)
        return elementwise(
            lambda *edges: self.extent(*edges)[2], self.starts, self.ends, dtype=wide
        )

    def sample(self, skips: bool, *values: Element) -> tuple[Element, Element]:
        """Its position, and whether the bin has it. `skips` passes over those before the image."""
        start, length, count = self.extent(*values[:2])
        bin_number, number = (value.to(start.dtype) for value in values[2:])
        start, step = start + bin_number * length, length / count
        if skips:
            number = number + ((-1 - start) / step - 1).apply("floor").maximum(0)
        at = start + (number + 0.5) * step
        is_outside = (at < -1) | (at > self.size)
        return where(is_outside, -2, at.clamp(0, self.size - 1)), number < count


@imports("RoiAlign")
def roi_align(call: Call, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    sizes, bins = x.dims(4)[2:], (call["output_height"], call["output_width"])
    boxes = boxes.conformed((boxes.dims(2)[0], 4), f"its boxes have the shape {list(boxes.shape)}")
    sides = [
        _Side(call, size, count, boxes.select(1, column), boxes.select(1, column + 2))
        for size, count, column in zip(sizes, bins, (1, 0), strict=True)
    ]
    pooled = partial(_pooled, call, x, images, sides)
    if (ratio := call["sampling_ratio"]) > 0:
        return pooled([ratio] * 2)
    counts = elementwise(Element.maximum, *(side.counts() for side in sides))
    largest = reduce(MAXIMUM, [0], unchanged, counts, keepdims=False)

    def enough(limits: Sequence[int]) -> list[Tensor]:
        if not limits:
            # Several samples in a bin are more than half a pixel apart.
            return [pooled([2 * size + 6 for size in sizes], skips=True)]
        fits = elementwise(lambda count: count <= limits[0], largest, dtype=BOOL)
        few, more = lambda: [pooled([limits[0]] * 2)], partial(enough, limits[1:])
        return branch(fits, few, more) if fits.array is None else few() if fits.number() else more()

    return enough(_SAMPLES)[0]


def _pooled(
    call: Call,
    x: Tensor,
    images: Tensor,
    sides: Sequence[_Side],
    samples: Sequence[Size],
    skips: bool = False,
) -> Tensor:
    is_max = call.one_of("mode", "avg", "max") == "max"

    def term(table: Table, image: Element, channel: Element, *rest: Element) -> Element:
        (y, has_y), (z, has_z) = (
            sides[0].sample(skips, *rest[:4]),
            sides[1].sample(skips, *rest[4:]),
        )
        leading = image.checked_index(x.shape[0]), channel
        terms = weighted_terms(table, leading, [linear_taps(y), linear_taps(z)], x.shape[2:])
        total = fold(Element.maximum if is_max else add, terms)
        if call["sampling_ratio"] > 0:
            return total
        return where(has_y & has_z, total, -math.inf if is_max else 0)

    operands: list[Operand] = [Lookup(x), Read(images, (loop(0),)), Position(loop(1))]
    for dim, side in enumerate(sides):
        operands += [Read(edges, (loop(0),)) for edges in (side.starts, side.ends)]
        operands += [Position(loop(2 + dim)), Position(loop(4 + dim))]
    shape = (sides[0].starts.size, x.shape[1], *(side.bins for side in sides))
    totals = accumulate(shape, samples, x.dtype, MAXIMUM if is_max else SUM, term, *operands)

    def finish(total: Element, rows: Element, columns: Element) -> Element:
        if not is_max:
            return total / (rows * columns).maximum(1)
        # Samples outside the image count as 0, and so do those that were never visited.
        has_more = (rows > samples[0]) | (columns > samples[1])
        return where(has_more | total.eq(-math.inf), total.maximum(0), total)

    counts = (side.counts().reshape((shape[0], 1, 1, 1)) for side in sides)
    return compute(shape, x.dtype, finish, totals, *counts)
