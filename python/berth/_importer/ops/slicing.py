"""Slice. Its bounds count from either end of an axis, and are clamped to it."""

from typing import Any

from ..._sizes import Size, ceil_div, indicator, is_late, known, maximum, minimum, typical
from .. import limits, structure
from ..registry import Call, imports
from ..sizing import active_solver, assume, at_least_zero, prefer, require, smaller
from ..tensor import Span, Tensor, normalize_axes
from .shapes import integers, sizes_of

# Exporters write some huge number for "to the end". No variant is compiled ahead for longer axes.
_FAR = 2**24
_BEYOND = 2**61  # any axis, but far from overflow


@imports("Slice")
def slice_(
    call: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = sizes_of(call, "starts", starts), sizes_of(call, "ends", ends)
    dims = normalize_axes(integers(call, "axes", axes) or range(len(firsts)), x.rank)
    strides = integers(call, "steps", steps) or [1] * len(firsts)
    require(
        len(firsts) == len(lasts) == len(dims) == len(strides),
        "its starts, ends, axes and steps differ in length",
    )
    require(all(strides), "a step is 0")
    kept = {
        dim: _span(x.shape[dim], *bounds)
        for dim, *bounds in zip(dims, firsts, lasts, strides, strict=True)
    }
    backwards = [dim for dim, step in zip(dims, strides, strict=True) if step < 0]
    return structure.flip(x.slice(kept), backwards)


def _span(size: Size, start: Size, end: Size, step: Any) -> Span:
    """The positions that the slice takes, in ascending order."""
    stride = min(abs(step), limits.MAX_ELEMENTS)
    if step > 0:
        first, stop = (_clamped(bound, size, 0, 0) for bound in (start, end))
        return Span(first, ceil_div(at_least_zero(stop - first), stride), stride)
    # Unlike Python, ONNX clamps a start before the first element to that element.
    stop, low = minimum(_clamped(start, size, 1, 1), size), _clamped(end, size, 1, 0)
    length = ceil_div(at_least_zero(stop - low), stride)
    return Span(maximum(stop - 1 - (length - 1) * stride, 0) if stride > 1 else low, length, stride)


def _clamped(bound: Size, size: Size, shift: int, floor: int) -> Size:
    """The position of a bound plus `shift`, kept between `floor` and the axis's size."""
    if is_late(bound) and not known(bound >= 0):
        # It may be any number at all, and its form is too long to use as it is.
        bound = maximum(minimum(bound, _BEYOND), -_BEYOND)
        place = minimum(maximum(bound + size * indicator(bound < 0) + shift, floor), size)
        require((named := active_solver().derive(place, "n")) <= size, "it passes the axis's end")
        return named
    far = abs(bound) if isinstance(bound, int) else 0
    if far > limits.MAX_ELEMENTS or (far >= _FAR and assume(size < far)):
        return size if bound > 0 else floor
    if typical(bound) >= 0 and prefer(bound >= 0):
        return smaller(bound + shift, size)
    if prefer(bound < 0):
        return floor + at_least_zero(bound + size + shift - floor)
    return minimum(maximum(bound + size * indicator(bound < 0) + shift, floor), size)
