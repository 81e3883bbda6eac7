"""Resize and Upsample. Positions and weights are small tables, which fold at static sizes."""

import functools
import math
from dataclasses import dataclass
from operator import add
from typing import Any

from ..._ir.generic import Linear, identity, loop
from ..._sizes import Size, ceil_div, fixed, is_empty, maximum, same, scaled, typical
from .. import limits
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT64, bounds, compute_dtype, is_float
from ..element import Element, where
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import (
    SUM,
    ElementFunction,
    accumulate,
    cast,
    compute,
    elementwise,
    reduce,
    stored_as,
    unchanged,
)
from ..registry import Call, imports
from ..sizing import any_open, is_zero, require, require_all, require_filled
from ..tensor import Tensor, constant, full, normalize_axes, replaced
from .gather import remap

# With more taps than a cubic has, a loop is better than a longer payload.
_MAX_UNROLLED_TAPS = 4
# A position this near the middle of two elements is a tie that f32 has missed.
_TIE = 1e-6


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis. `start` and `end` are fractions of its size."""

    size: Size
    length: Size
    factor: float | None  # None where the length over the size gives it
    start: float = 0
    end: float = 1

    @property
    def changes(self) -> bool:
        is_whole = (self.start, self.end) == (0, 1) and self.factor in (None, 1)
        return not (is_whole and same(self.size, self.length))

    @property
    def grows(self) -> bool:
        return typical(self.length) > typical(self.size)

    def scale(self, like: Element) -> Element:
        return like.like(self.length) / self.size if self.factor is None else like.like(self.factor)

    def coordinate(self, position: Element, mode: str) -> Element:
        """Where an output lies in the input. In f32, as ONNX Runtime's, so that ties agree."""
        at, last = position.to(FLOAT32), self.size - 1
        scale, is_alone = self.scale(at), position.like(self.length).eq(1)
        if mode == "asymmetric":
            return at / scale
        if mode == "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        if mode in ("align_corners", "tf_crop_and_resize"):
            steps, extent = maximum(self.length - 1, 1), at.like(last)
            spread = extent * self.start + at * (self.end - self.start) * extent / steps
            middle = extent * ((self.start + self.end) / 2)
            return spread if mode == "align_corners" else where(is_alone, middle, spread)
        centered = (at + 0.5) / scale
        if mode == "half_pixel_symmetric":
            wide = position.to(FLOAT64)
            slack = self.size - wide.like(self.length) / self.scale(wide)
            centered = (slack / 2).to(FLOAT32) + centered
        return (
            where(is_alone, 0, centered - 0.5) if mode == "pytorch_half_pixel" else centered - 0.5
        )

    def coordinates(self, mode: str) -> Tensor:
        return compute([self.length], FLOAT32, lambda at: self.coordinate(at, mode), *positions(1))


@imports("Upsample")
def upsample(call: Call, x: Tensor, scales: Tensor | None = None) -> Tensor:
    return resize(call, x, scales or constant(call["scales"], FLOAT32))


@imports("Resize")
def resize(call: Call, x: Tensor, *operands: Tensor | None) -> Tensor:
    is_old = call.version < 11
    roi, scales, sizes = (*[None] * is_old, *operands, None, None, None)[:3]
    transform = call.one_of(
        "coordinate_transformation_mode",
        *("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    )
    crops = transform == "tf_crop_and_resize"
    stretches = _stretches(call, x, roi if crops else None, scales, sizes)
    shape = [stretches[d].length if d in stretches else n for d, n in enumerate(x.shape)]
    if is_empty(shape):
        return full(shape, 0, x.dtype)
    limits.check_shape(shape)
    coordinates = {axis: stretch.coordinates(transform) for axis, stretch in stretches.items()}
    if call.one_of("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        result = remap(x, {a: _nearest(call, stretches[a], at) for a, at in coordinates.items()})
    else:
        result = _interpolate(call, x, stretches, coordinates)
    for axis, at in coordinates.items() if crops else ():
        outside = elementwise(_lies_outside(x.shape[axis]), at, dtype=BOOL)
        outside = outside.reshape((at.size, *[1] * (x.rank - axis - 1)))
        fill = cast(constant(call["extrapolation_value"], FLOAT32), x.dtype)
        result = elementwise(where, outside, fill, result, dtype=x.dtype)
    return result


def _lies_outside(size: Size) -> ElementFunction:
    return lambda at: (at < 0) | (at > size - 1)


def _stretches(
    call: Call, x: Tensor, roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None
) -> dict[int, _Stretch]:
    """For the axes that change."""
    axes = normalize_axes(call["axes"] or range(x.rank), x.rank)
    extents = [x.shape[axis] for axis in axes]
    given = [operand for operand in (scales, sizes) if operand and not is_zero(operand.size)]
    require(len(given) == 1, "it needs either scales or sizes")
    numbers = given[0].numbers() if given[0] is scales else given[0].sizes()
    in_range = (n >= 0 if any_open(n) else 0 <= n < limits.MAX_ELEMENTS for n in numbers)
    require_all(
        (len(numbers) == len(axes), *in_range),
        f"{numbers} are not scales or sizes for {len(axes)} axes",
    )
    factors: list[Any] = [None] * len(axes)
    lengths = numbers
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if given[0] is scales:
        require(all(numbers), "a scale is 0")
        factors, lengths = numbers, list(map(scaled, extents, numbers))
    elif pick := call.choose("keep_aspect_ratio_policy", policies):
        factor = pick(length / n if n else 1 for length, n in zip(lengths, extents, strict=True))
        factors, lengths = [factor] * len(axes), [int(factor * n + 0.5) for n in fixed(extents)]
    require_filled(extents, lengths, "an empty axis can't be resized")
    box = roi.numbers() if roi and not roi.is_empty else [0] * len(axes) + [1] * len(axes)
    require(len(box) == 2 * len(axes) and all(abs(n) < 2**24 for n in box), f"its roi is {box}")
    every = map(_Stretch, extents, lengths, factors, box[: len(axes)], box[len(axes) :])
    return {a: s for a, s in zip(axes, every, strict=True) if s.changes}


def _nearest(call: Call, stretch: _Stretch, coordinates: Tensor) -> Tensor:
    mode = call.one_of(
        "nearest_mode", "", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    )

    def source(at: Element) -> Element:
        low = at.apply("floor")
        # Opset 10 has no mode; this is what ONNX Runtime does.
        rounds_up = {
            "": lambda: (stretch.scale(at) < 1) & (at > low),
            "round_prefer_floor": lambda: at - low - 0.5 > _TIE,
            "round_prefer_ceil": lambda: at - low - 0.5 >= -_TIE,
            "ceil": lambda: at > low,
        }
        nearest = low if mode == "floor" else where(rounds_up[mode](), low + 1, low)
        return nearest.to(INT64).clamp(0, stretch.size - 1)

    return elementwise(source, coordinates, dtype=INT64)


def _cubic_kernel(near: Element, a: float) -> Element:
    inner = ((a + 2) * near - (a + 3)) * near * near + 1
    outer = (((near - 5) * near + 8) * near - 4) * a
    return where(near <= 1, inner, where(near < 2, outer, 0))


def _reach(call: Call, stretch: _Stretch) -> Size:
    """How many inputs on each side an output mixes."""
    radius = 2 if call["mode"] == "cubic" else 1
    if not call["antialias"]:
        return radius
    if stretch.factor is None:
        return maximum(ceil_div(radius * stretch.size, maximum(stretch.length, 1)), radius)
    return math.ceil(radius / min(stretch.factor, 1))


def _taps(call: Call, stretch: _Stretch, coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs that each output mixes, and their weights."""
    reach, last = _reach(call, stretch), stretch.size - 1
    shape, operands = (stretch.length, 2 * reach), (coordinates.unsqueeze(1), Position(loop(1)))

    def source(at: Element, tap: Element) -> Element:
        return at.apply("floor").to(INT64) + tap + (1 - reach)

    def weight(at: Element, tap: Element) -> Element:
        taken = source(at, tap)
        near = abs(taken.to(FLOAT64) - at.to(FLOAT64))
        near = near * stretch.scale(near).minimum(1) if call["antialias"] else near
        is_cubic = call["mode"] == "cubic"
        share = _cubic_kernel(near, call["cubic_coeff_a"]) if is_cubic else (1 - near).maximum(0)
        return where((taken >= 0) & (taken <= last), share, 0) if call["exclude_outside"] else share

    weights = compute(shape, FLOAT64, weight, *operands)
    if call["antialias"] or call["exclude_outside"]:  # otherwise they sum to 1 as they are
        totals = reduce(SUM, [1], unchanged, weights)
        weights = elementwise(lambda w, total: w / where(total.eq(0), 1, total), weights, totals)
    return compute(shape, INT64, lambda *at: source(*at).clamp(0, last), *operands), weights


def _interpolate(
    call: Call, x: Tensor, stretches: dict[int, _Stretch], coordinates: dict[int, Tensor]
) -> Tensor:
    dtype = x.dtype
    wide = compute_dtype(dtype) if is_float(dtype) else FLOAT32 if dtype.itemsize < 4 else FLOAT64
    # Only the last axis needs a gather for each element, so it goes when the tensor is smallest.
    for axis in sorted(
        stretches, key=lambda a: (stretches[a].grows, -a if stretches[a].grows else a)
    ):
        sources, weights = _taps(call, stretches[axis], coordinates[axis])
        x = _mix(x, axis, sources, cast(weights, wide))
    if is_float(dtype) or not stretches:
        return stored_as(x, dtype)
    return elementwise(lambda y: y.apply("roundeven").clamp(*bounds(dtype)), x, dtype=dtype)


def _mix(x: Tensor, axis: int, sources: Tensor, weights: Tensor) -> Tensor:
    (length, taps), dtype = sources.shape, weights.dtype
    shape, others = replaced(x.shape, axis, length), replaced(identity(x.rank), axis)

    def terms(table: Table, *rest: Element) -> Element:
        at, pairs = rest[: len(others)], rest[len(others) :]
        products = (
            table(*at[:axis], source, *at[axis:]).to(dtype) * weight
            for source, weight in zip(pairs[::2], pairs[1::2], strict=True)
        )
        return functools.reduce(add, products)

    is_unrolled = isinstance(taps, int) and taps <= _MAX_UNROLLED_TAPS
    columns = [Linear((), tap) for tap in range(taps)] if is_unrolled else [loop(x.rank)]
    reads = [Read(t, (loop(axis), column)) for column in columns for t in (sources, weights)]
    extents = [] if is_unrolled else [taps]
    return accumulate(shape, extents, dtype, SUM, terms, Lookup(x), *map(Position, others), *reads)
