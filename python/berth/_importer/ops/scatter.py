"""Ops that write at positions that a tensor gives."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ..._ir.generic import Linear, identity, loop
from ..._ir.layout import Layout
from ..._sizes import Size, equals, product
from .. import structure
from ..constants import compact
from ..dtypes import FLOAT64, INT64, is_float
from ..element import Element, where
from ..operands import Position, Read, positions
from ..primitives import MAXIMUM, MINIMUM, PRODUCT, SUM, cast, compute, elementwise, unchanged
from ..registry import Call, imports
from ..sizing import quotient, require, require_all
from ..tensor import Span, Tensor, full, replaced
from ..window import Window, read_axes
from .gather import check_if_constant, check_within, index_tuples, safe_index

_COMBINERS = {"none": None, "add": SUM, "mul": PRODUCT, "max": MAXIMUM, "min": MINIMUM}


def _row_major(at: Sequence[Element], shape: Sequence[Size]) -> Element:
    steps = zip(at, Layout.dense(shape).strides, strict=True)
    return reduce(add, (position * stride for position, stride in steps))


def _scatter(
    call: Call, data: Tensor, numbers: Tensor, updates: Tensor, independent: Sequence[int]
) -> Tensor:
    if numbers.array is not None and np.unique(compact(numbers.array)).size == numbers.size:
        independent = range(numbers.rank)
    if call["reduction"] != "mean":
        combiner = call.choose("reduction", _COMBINERS)
        return structure.scatter(data, numbers, updates, combiner, independent)
    wide = FLOAT64 if is_float(data.dtype) else np.dtype(f"{data.dtype.kind.replace('b', 'u')}8")
    totals = structure.scatter(cast(data, wide), numbers, cast(updates, wide), SUM, independent)
    ones = full(updates.shape, 1, wide)
    counts = structure.scatter(full(data.shape, 1, wide), numbers, ones, SUM, independent)

    def mean(total: Element, count: Element) -> Element:
        quotient = total / count
        return quotient if total.is_float else where(total % count < 0, quotient - 1, quotient)

    return elementwise(mean, totals, counts, dtype=data.dtype)


@imports("ScatterElements", "Scatter")
def scatter_elements(call: Call, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = data.axis(call["axis"])
    check_within(indices, data, axis)

    def number(index: Element, *at: Element) -> Element:
        chosen = safe_index(index, indices, data.shape[axis])
        return _row_major(replaced(at, axis, chosen), data.shape)

    numbers = compute(indices.shape, INT64, number, indices, *positions(data.rank))
    return _scatter(call, data, numbers, updates, replaced(range(data.rank), axis))


@imports("ScatterND")
def scatter_nd(call: Call, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    require(data.rank, "its data is a scalar")
    require(
        indices.rank and equals(indices.shape[-1], indices.rank - 1 + data.rank - updates.rank),
        f"updates {list(updates.shape)} don't fit indices {list(indices.shape)} and the data",
    )
    coordinates = index_tuples(indices, data, 0)
    depth, outer = len(coordinates), indices.rank - 1
    shape = indices.shape[:-1] + data.shape[depth:]

    def number(*at: Element) -> Element:
        chosen = [safe_index(at[dim], indices, data.shape[dim]) for dim in range(depth)]
        return _row_major([*chosen, *at[depth:]], data.shape)

    numbers = compute(shape, INT64, number, *coordinates, *positions(len(shape))[outer:])
    return _scatter(call, data, numbers, updates, range(outer, len(shape)))


@imports("TensorScatter")
def tensor_scatter(
    call: Call, cache: Tensor, update: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = cache.axis(call["axis"])
    size, wraps = cache.shape[axis], call.one_of("mode", "linear", "circular") == "circular"
    kept = map(equals, replaced(update.dims(cache.rank), axis), replaced(cache.shape, axis))
    require_all(
        (axis, *kept, update.shape[axis] <= size),
        f"an update {list(update.shape)} doesn't fit the cache {list(cache.shape)} on axis {axis}",
    )

    def number(start: Element, *at: Element) -> Element:
        if wraps:
            start = (start % size + size) % size
        else:
            start = where(start < 0, size, start).checked_index(size - update.shape[axis] + 1)
        return _row_major(replaced(at, axis, (start + at[axis]) % size), cache.shape)

    first = Read(starts or full(cache.shape[:1], 0, INT64), (loop(0),))
    numbers = compute(update.shape, INT64, number, first, *positions(cache.rank))
    return structure.scatter(cache, numbers, update, None, range(cache.rank))


@imports("MaxUnpool")
def max_unpool(call: Call, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    axes = read_axes(call, x.shape[2:], call["kernel_shape"])
    sizes = [(a.size - 1) * a.stride + a.kernel - a.low - a.high for a in axes]
    zeros = full(shape.sizes() if shape else (*x.shape[:2], *sizes), 0, x.dtype)
    zeros.dims(x.rank)
    check_if_constant(indices, zeros.size)
    numbers = elementwise(lambda index: safe_index(index, indices, zeros.size), indices)
    return structure.scatter(zeros, numbers, x, None, ())


@imports("Col2Im")
def col2im(call: Call, columns: Tensor, image_shape: Tensor, block_shape: Tensor) -> Tensor:
    (batch, rows, _), sizes, kernel = columns.dims(3), image_shape.sizes(), block_shape.numbers()
    window = Window.of(call, full((1, 1, *sizes), 0, columns.dtype), kernel)
    leading = (batch, quotient(rows, product(kernel), f"{rows} rows hold no blocks of {kernel}"))
    updates = columns.reshape((*leading, *kernel, *window.output))
    padded = (*leading, *(axis.low + axis.size + axis.high for axis in window.axes))
    at = (*identity(2), *window.access(2 + len(kernel), 2))
    number = sum((e * n for e, n in zip(at, Layout.dense(padded).strides, strict=True)), Linear())
    numbers = compute(updates.shape, INT64, unchanged, Position(number))
    image = structure.scatter(full(padded, 0, columns.dtype), numbers, updates, SUM, (0, 1))
    return image.slice({d: Span(a.low, a.size) for d, a in enumerate(window.axes, 2)})
