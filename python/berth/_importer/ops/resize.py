"""Resize and Upsample. Positions and weights depend only on shapes, so they are constants."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from ..._ir.generic import Linear, identity, loop
from .. import limits
from ..dtypes import FLOAT32, FLOAT64, INT64, bounds, compute_dtype, is_float
from ..element import Element, where
from ..faults import require
from ..operands import Lookup, Position, Read, Table
from ..primitives import SUM, accumulate, cast, elementwise, stored_as
from ..registry import Call, imports
from ..tensor import Tensor, constant, full, normalize_axes, replaced
from .gather import remap

# With more taps than a cubic has, a loop is better than a longer payload.
_MAX_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis. `start` and `end` are fractions of its size."""

    size: int
    length: int
    scale: float
    start: float = 0
    end: float = 1

    def coordinates(self, mode: str) -> np.ndarray:
        """Where each output lies in the input. In f32, as ONNX Runtime's, so that ties agree."""
        limits.check_table(self.length)
        at, scale, last = np.arange(self.length, dtype=FLOAT32), self.scale, self.size - 1
        if mode == "asymmetric":
            return at / scale
        if mode == "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        if mode == "tf_crop_and_resize" and self.length == 1:
            return at + (self.start + self.end) / 2 * last
        if mode in ("align_corners", "tf_crop_and_resize"):
            steps = max(self.length - 1, 1)
            return self.start * last + at * (self.end - self.start) * last / steps
        if mode == "pytorch_half_pixel" and self.length == 1:
            return at
        slack = self.size - self.length / scale if mode == "half_pixel_symmetric" else 0
        return slack / 2 + (at + 0.5) / scale - 0.5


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
    if 0 in shape:
        return full(shape, 0, x.dtype)
    limits.check_shape(shape)
    coordinates = {axis: stretch.coordinates(transform) for axis, stretch in stretches.items()}
    if call.one_of("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        result = remap(x, {a: _nearest(call, stretches[a], at) for a, at in coordinates.items()})
    else:
        result = _interpolate(call, x, stretches, coordinates)
    for axis, at in coordinates.items() if crops else ():
        outside = ((at < 0) | (at > x.shape[axis] - 1)).reshape(-1, *[1] * (x.rank - axis - 1))
        fill = cast(constant(call["extrapolation_value"], FLOAT32), x.dtype)
        result = elementwise(where, constant(outside), fill, result, dtype=x.dtype)
    return result


def _stretches(
    call: Call, x: Tensor, roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None
) -> dict[int, _Stretch]:
    """For the axes that change."""
    axes = normalize_axes(call["axes"] or range(x.rank), x.rank)
    extents = [x.shape[axis] for axis in axes]
    given = [operand for operand in (scales, sizes) if operand and operand.size]
    require(len(given) == 1, "it needs either scales or sizes")
    numbers = given[0].numbers()
    require(
        len(numbers) == len(axes) and all(0 <= n < limits.MAX_ELEMENTS for n in numbers),
        f"{numbers} are not scales or sizes for {len(axes)} axes",
    )
    if given[0] is scales:
        require(all(numbers), "a scale is 0")
        factors = numbers
        lengths = [
            int(np.float32(n) * np.float32(f)) for n, f in zip(extents, factors, strict=True)
        ]
    else:
        lengths = numbers
        factors = [length / n if n else 1 for length, n in zip(lengths, extents, strict=True)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if pick := call.choose("keep_aspect_ratio_policy", policies):
            factors = [pick(factors)] * len(axes)
            lengths = [int(factors[0] * n + 0.5) for n in extents]
    require(0 not in extents or 0 in lengths, "an empty axis can't be resized")
    box = roi.numbers() if roi and roi.size else [0] * len(axes) + [1] * len(axes)
    require(len(box) == 2 * len(axes) and all(abs(n) < 2**24 for n in box), f"its roi is {box}")
    every = map(_Stretch, extents, lengths, factors, box[: len(axes)], box[len(axes) :])
    return {a: s for a, s in zip(axes, every, strict=True) if s != _Stretch(s.size, s.size, 1)}


def _nearest(call: Call, stretch: _Stretch, at: np.ndarray) -> np.ndarray:
    rounded = {
        # Opset 10 doesn't say; this is what ONNX Runtime does.
        "": np.ceil(at) if stretch.scale < 1 else np.floor(at),
        "round_prefer_floor": np.ceil(at - 0.5),
        "round_prefer_ceil": np.floor(at + 0.5),
        "floor": np.floor(at),
        "ceil": np.ceil(at),
    }
    return call.choose("nearest_mode", rounded).astype(INT64).clip(0, stretch.size - 1)


def _cubic_kernel(near: np.ndarray, a: float) -> np.ndarray:
    inner = ((a + 2) * near - (a + 3)) * near**2 + 1
    outer = (((near - 5) * near + 8) * near - 4) * a
    return np.where(near <= 1, inner, np.where(near < 2, outer, 0))


def _taps(call: Call, stretch: _Stretch, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that each output mixes, and their weights."""
    is_cubic, narrowing = call["mode"] == "cubic", min(stretch.scale, 1) if call["antialias"] else 1
    reach = math.ceil((2 if is_cubic else 1) / narrowing)
    limits.check_table(2 * reach * len(at))
    sources = np.floor(at).astype(INT64)[:, None] + np.arange(1 - reach, reach + 1)
    near = np.abs(sources - at[:, None]) * narrowing
    weights = _cubic_kernel(near, call["cubic_coeff_a"]) if is_cubic else np.maximum(1 - near, 0)
    if call["exclude_outside"]:
        weights *= (sources >= 0) & (sources < stretch.size)
    totals = weights.sum(1, keepdims=True)
    return sources.clip(0, stretch.size - 1), weights / np.where(totals, totals, 1)


def _interpolate(
    call: Call, x: Tensor, stretches: dict[int, _Stretch], coordinates: dict[int, np.ndarray]
) -> Tensor:
    dtype = x.dtype
    wide = compute_dtype(dtype) if is_float(dtype) else FLOAT32 if dtype.itemsize < 4 else FLOAT64
    # Only the last axis needs a gather for each element, so it goes when the tensor is smallest.
    for axis in sorted(
        stretches, key=lambda a: (stretches[a].scale > 1, -a if stretches[a].scale > 1 else a)
    ):
        sources, weights = _taps(call, stretches[axis], coordinates[axis])
        x = _mix(x, axis, constant(sources), constant(weights, wide))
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
        return reduce(add, products)

    is_unrolled = taps <= _MAX_UNROLLED_TAPS
    columns = [Linear((), tap) for tap in range(taps)] if is_unrolled else [loop(x.rank)]
    reads = [Read(t, (loop(axis), column)) for column in columns for t in (sources, weights)]
    extents = [] if is_unrolled else [taps]
    return accumulate(shape, extents, dtype, SUM, terms, Lookup(x), *map(Position, others), *reads)
