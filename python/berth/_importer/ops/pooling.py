"""Pooling, in any number of dimensions."""

import functools
import operator

from ..._ir.generic import Linear, identity, loop
from ..._ir.layout import Layout
from ..._sizes import Size, known, product, typical
from ..dtypes import INT64, bounds
from ..element import Element, where
from ..operands import Operand, Position, Read, positions
from ..primitives import (
    MAXIMUM,
    MINIMUM,
    SUM,
    ElementFunction,
    Monoid,
    accumulate,
    compute,
    elementwise,
    reduce,
    stored_as,
    unchanged,
)
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor, replaced
from ..window import Window, WindowAxis
from .reductions import reduction


def _windows(x: Tensor, window: Window, fill: float) -> Read:
    return Read(window.pad(x, fill), (*identity(2), *window.access(2, x.rank)))


def _pool(monoid: Monoid, term: ElementFunction, windows: Read, window: Window) -> Tensor:
    """Large windows that overlap are reduced one axis at a time, so that they share their work."""
    x, kernel = windows.tensor, window.kernel
    overlaps = all(axis.stride < axis.span for axis in window.axes)
    if not overlaps or typical(product(kernel)) <= 2 * typical(sum(kernel)):
        return accumulate(x.shape[:2] + window.output, kernel, x.dtype, monoid, term, windows)
    for dim, (axis, count) in enumerate(zip(window.axes, window.output, strict=True), 2):
        along = loop(dim) * axis.stride + loop(x.rank) * axis.dilation
        line = Read(x, replaced(identity(x.rank), dim, along))
        x = accumulate(replaced(x.shape, dim, count), [axis.kernel], x.dtype, monoid, term, line)
        term = unchanged
    return x


@imports("MaxPool")
def max_pool(call: Call, x: Tensor) -> list[Tensor]:
    window = Window.of(call, x, call["kernel_shape"]).trimmed()
    windows = _windows(x, window, bounds(x.dtype)[0])
    peaks = _pool(MAXIMUM, unchanged, windows, window)
    indices = [_peak_indices(call, x, window, windows, peaks)] if call.wants(1) else []
    return [stored_as(peaks, x.dtype), *indices]


def _peak_indices(call: Call, x: Tensor, window: Window, windows: Read, peaks: Tensor) -> Tensor:
    """The number in `x` of each window's first largest element."""
    spatial = [at + -axis.low for at, axis in zip(windows.access[2:], window.axes, strict=True)]
    steps = zip((*identity(2), *spatial), Layout.dense(x.shape).strides, strict=True)
    number = sum((at * stride for at, stride in steps), Linear())

    def candidate(element: Element, peak: Element, number: Element, *at: Element) -> Element:
        matches = element.eq(peak) | element.ne(element)
        for position, axis in zip(at, window.axes, strict=True):
            matches = matches & (position >= 0) & (position < axis.size)
        return where(matches, number, x.size)

    operands: list[Operand] = [windows, peaks, *map(Position, (number, *spatial))]
    first = accumulate(peaks.shape, window.kernel, INT64, MINIMUM, candidate, *operands)
    if not call["storage_order"]:
        return first

    def column_major(number: Element) -> Element:
        result = number.like(0)
        for size in reversed(x.shape[2:]):
            result, number = result * size + number % size, number / size
        return result + number * product(x.shape[2:])

    return elementwise(column_major, first)


@imports("AveragePool")
def average_pool(call: Call, x: Tensor) -> Tensor:
    window = Window.of(call, x, call["kernel_shape"])
    trimmed, counts_pad = window.trimmed(), bool(call["count_include_pad"])
    totals = _pool(SUM, unchanged, _windows(x, trimmed, 0), trimmed)

    def taps(axis: WindowAxis, count: Size, at: Element) -> Element | Size:
        low, high = (-axis.low, axis.size + axis.high) if counts_pad else (0, axis.size)
        end = (count - 1) * axis.stride + axis.span - axis.low
        if known(low <= -axis.low) and known(end <= high):
            return axis.kernel
        start = at * axis.stride - axis.low
        # How many taps lie before each end.
        first, last = (
            ((edge - start + (axis.dilation - 1)) / axis.dilation).clamp(0, axis.kernel)
            for edge in (low, high)
        )
        return last - first

    def divisor(*at: Element) -> Element:
        counts = map(taps, window.axes, window.output, at)
        return functools.reduce(operator.mul, counts, at[0].like(1)).to(totals.dtype)

    counts = compute(window.output, totals.dtype, divisor, *positions(len(window.output)))
    return compute(totals.shape, x.dtype, Element.__truediv__, totals, counts)


def _power(x: Element, exponent: float) -> Element:
    if exponent in (1, 2):
        return abs(x) if exponent == 1 else x * x
    return x.apply("sqrt") if exponent == 0.5 else abs(x).apply("powf", exponent)


@imports("LpPool", "GlobalLpPool")
def lp_pool(call: Call, x: Tensor) -> Tensor:
    p = call["p"]
    require(p > 0, "its p is not positive")
    if call.op_type == "LpPool":
        window = Window.of(call, x, call["kernel_shape"]).trimmed()
        totals = _pool(SUM, lambda x: _power(x, p), _windows(x, window, 0), window)
    else:
        totals = reduce(SUM, range(2, x.rank), lambda x: _power(x, p), x)
    return elementwise(lambda total: _power(total, 1 / p), totals, dtype=x.dtype)


@imports("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call, x: Tensor) -> Tensor:
    op_type = "ReduceMax" if call.op_type == "GlobalMaxPool" else "ReduceMean"
    return reduction(op_type, x, range(2, x.rank))
