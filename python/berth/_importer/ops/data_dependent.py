"""Ops whose results have as many elements as the data gives them."""

from collections.abc import Sequence

import numpy as np

from ..._ir.generic import identity, loop
from ..._sizes import Size, product, same, typical
from .. import structure
from ..dtypes import BOOL, INT64
from ..element import Element, where
from ..looping import Trip, iterate
from ..measuring import measure
from ..operands import Lookup, Position, Read, Table
from ..primitives import MAXIMUM, SUM, cast, compute, elementwise, reduce, unchanged
from ..registry import Call, imports
from ..sizing import Expected, any_open, require
from ..tensor import Span, Tensor, constant, full
from .gather import remap, take


def counted(count: Tensor, most: Size, role: str = "count") -> Size:
    """The dim for a count that is known to be at most `most`."""
    limit = None if any_open(most) else int(most)
    (size,) = measure(count, [Expected(0, limit, (typical(most) + 1) // 2)], role)
    require(size <= most, "it counts more elements than there are")
    return size


def positions_of(mask: Tensor, role: str = "count") -> Tensor:
    """The row-major numbers of the elements that are not zero, in order."""
    mask = mask.reshape([mask.size])
    if mask.array is not None or mask.is_empty:
        return constant(np.flatnonzero(mask.known()), INT64)
    numbers = _numbers(mask.size)
    if mask.fill is not None:  # old exporters spell a range as the NonZero of ones
        return numbers if mask.fill else full([0], 0, INT64)
    flags = elementwise(lambda x: x.ne(0).to(INT64), mask, dtype=INT64)
    total = reduce(SUM, [0], unchanged, flags, keepdims=False)
    before = structure.scan(flags, 0, SUM, exclusive=True, reverse=False)

    # The others go behind the chosen ones, so that no two meet and all can move at once.
    def place(flag: Element, before: Element, number: Element, total: Element) -> Element:
        return where(flag > 0, before, total + number - before)

    order = _inverse(elementwise(place, flags, before, numbers, total))
    return order.slice({0: Span(0, counted(total, mask.size, role))})


def _numbers(count: Size) -> Tensor:
    return compute([count], INT64, unchanged, Position(loop(0)))


def _inverse(permutation: Tensor) -> Tensor:
    blank = full(permutation.shape, 0, INT64)
    return structure.scatter(blank, permutation, _numbers(permutation.size), None, [0])


def coordinates(numbers: Tensor, shape: Sequence[Size]) -> Tensor:
    """For row-major numbers in a shape: a row for each axis."""

    def coordinate(number: Element, axis: Element) -> Element:
        found = number.like(0)
        for dim, size in enumerate(shape):
            found = where(axis.eq(dim), number / product(shape[dim + 1 :]) % size, found)
        return found

    if len(shape) == 1:
        return numbers.unsqueeze(0)
    return compute((len(shape), numbers.size), INT64, coordinate, numbers, Position(loop(0)))


@imports("NonZero")
def non_zero(call: Call, x: Tensor) -> Tensor:
    return coordinates(positions_of(x), x.shape or (1,))


@imports("Compress")
def compress(call: Call, x: Tensor, condition: Tensor) -> Tensor:
    x = x.reshape([x.size]) if call["axis"] is None else x
    condition.dims(1)
    return take(x, x.axis(call.get("axis", 0)), positions_of(condition))


@imports("Unique")
def unique(call: Call, x: Tensor) -> list[Tensor]:
    x = x.reshape([x.size]) if call["axis"] is None else x
    axis = x.axis(call.get("axis", 0))
    rows = x.move_axis(axis, 0)
    count = rows.shape[0]
    rows = rows.reshape((count, product(rows.shape[1:])))
    if same(count, 0):
        return [x, *[full([0], 0, INT64)] * 3]
    order = _sorted_order(rows)
    is_first = _differs_from_previous(remap(rows, {0: order}))
    starts = positions_of(is_first)
    firsts = remap(order, {0: starts})
    ends = structure.concat([starts, full([1], 0, INT64)], 0).slice({0: Span(1, starts.size)})
    counts = elementwise(lambda start, end: where(end > 0, end, count) - start, starts, ends)
    seen = structure.scan(cast(is_first, INT64), 0, SUM, exclusive=False, reverse=False)
    groups = remap(elementwise(lambda n: n - 1, seen), {0: _inverse(order)})
    if not call["sorted"]:
        firsts, by_first = structure.top_k(firsts, 0, firsts.size, smallest=True)
        counts, groups = remap(counts, {0: by_first}), take(_inverse(by_first), 0, groups)
    return [remap(x, {axis: firsts}), firsts, groups, counts]


def _sorted_order(rows: Tensor) -> Tensor:
    """One stable sort for each column, from the last to the first."""
    count, width = rows.shape

    def sort_by(column: Size, carried: Sequence[Tensor]) -> Trip:
        keys = remap(rows.select(1, column), {0: carried[0]})
        _, moves = structure.top_k(keys, 0, count, smallest=True)
        return Trip([remap(carried[0], {0: moves})])

    return iterate(width, [_numbers(count)], sort_by, is_backward=True)[0]


def _differs_from_previous(rows: Tensor) -> Tensor:
    def differs(table: Table, own: Element, row: Element, column: Element) -> Element:
        return own.ne(table((row - 1).maximum(0), column))

    at = map(Position, identity(2))
    changes = compute(rows.shape, BOOL, differs, Lookup(rows), Read(rows, identity(2)), *at)
    changed = reduce(MAXIMUM, [1], unchanged, changes, keepdims=False)
    first = Position(loop(0))
    return compute(changed.shape, BOOL, lambda any_, row: any_.ne(0) | row.eq(0), changed, first)
