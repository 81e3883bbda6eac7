"""Builds the results of a structured op from their terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, isnan
from operator import and_

from mlir import ir

from berth._ir import views
from berth._ir.buffers import number
from berth._ir.generic import (
    build_reduction,
    identity,
    loop_index,
    splat,
    splat_value,
)
from berth._ir.kernel import combiner
from berth._ir.scalar import Scalar, select
from berth._ir.types import compute_type, shape_of
from berth._sizes import Shape

from .build import Reads, bind, derived, element_of, elementwise, used_arguments
from .scope import Scope
from .terms import ScalarTerm, emit, storage_type, stored

_NUMBER_EXTREMES = {"arith.maxnumf": (Scalar.maximum, -inf), "arith.minnumf": (Scalar.minimum, inf)}


@dataclass(frozen=True)
class Result:
    """`term` is the new element, where `total` stands for the old one."""

    initial: ir.Value
    total: ScalarTerm
    term: ScalarTerm


def update(scope: Scope, shape: Shape, parts: list[Result], reads: Reads) -> list[ir.Value]:
    olds = {part.total: (part.initial, identity(len(shape))) for part in parts}
    return elementwise(scope, shape, [part.term for part in parts], {**reads, **olds})


def reduction(
    scope: Scope, shape: Shape, reduced: Shape, parts: list[Result], reads: Reads
) -> list[ir.Value]:
    """Berth's reductions start from a splat, and keep a total of 16-bit floats in f32."""
    parts = list(map(_without_nan, parts))
    starts = [splat_value(views.view_chain(part.initial)[0]) for part in parts]
    totals = _build_totals(scope, shape, reduced, parts, reads, starts)
    op = totals[0].owner
    if merge := combiner(op):
        (part,), start = parts, number(totals[0].type.element_type, merge.identity)
        with ir.InsertionPoint(op):
            op.operands[len(op.operands) - 1] = splat(shape, start)
        if starts[0] is None or starts[0].value != start.value:
            total, read = element_of(totals[0])
            merged = derived(
                part.total.type, lambda a, b: merge.combine(a.widened(), b), part.total, total
            )
            return update(scope, shape, [replace(part, term=merged)], read)
    elif any(start is None for start in starts):
        op.operation.erase()
        return _reduce_from_tensors(scope, shape, reduced, parts, reads)
    return [_narrowed(scope, total, part) for total, part in zip(totals, parts, strict=True)]


def _build_totals(
    scope: Scope,
    shape: Shape,
    reduced: Shape,
    parts: list[Result],
    reads: Reads,
    starts: Sequence[ir.Attribute | None],
    first: Sequence[ScalarTerm] = (),
) -> list[ir.Value]:
    """In the first step the arguments `first`, if there are any, take the totals' place."""
    types = [compute_type(storage_type(part.total.type)) for part in parts]
    terms = [part.term for part in parts]
    arguments = used_arguments(scope, shape + reduced, [*terms, *first], reads)

    def payload(*elements: Scalar) -> list[Scalar]:
        values = bind([*arguments, *(part.total for part in parts)], elements)
        if first:
            loops = range(len(shape), len(shape + reduced))
            is_first = reduce(and_, (loop_index(number).eq(0) for number in loops))
            for part, start in zip(parts, first, strict=True):
                values[part.total] = select(is_first, values[start].widened(), values[part.total])
        return list(map(stored, emit(terms, values), types))

    initial = [
        splat(shape, number(type_, 0 if start is None else start.value))
        for type_, start in zip(types, starts, strict=True)
    ]
    return build_reduction(reduced, [reads[each] for each in arguments], initial, payload)


def _reduce_from_tensors(
    scope: Scope, shape: Shape, reduced: Shape, parts: list[Result], reads: Reads
) -> list[ir.Value]:
    for extent in reduced:
        scope.sizes.require(extent >= 1, "it must have elements to reduce")
    first = {ScalarTerm(part.total.type): (part.initial, identity(len(shape))) for part in parts}
    starts = [None] * len(parts)
    totals = _build_totals(scope, shape, reduced, parts, {**reads, **first}, starts, list(first))
    return [_narrowed(scope, total, part) for total, part in zip(totals, parts, strict=True)]


def _narrowed(scope: Scope, total: ir.Value, part: Result) -> ir.Value:
    if total.type == part.initial.type:
        return total
    element, read = element_of(total, part.total.type)
    return elementwise(scope, shape_of(total), [element], read)[0]


def _without_nan(part: Result) -> Result:
    """A total that is never NaN lets `maxnumf` be a `maximumf`, whose terms may be reordered."""
    start, operands = splat_value(part.initial), part.term.operands
    if part.term.name not in _NUMBER_EXTREMES or start is None or isnan(start.value):
        return part
    if part.total not in operands:
        return part
    extreme, neutral = _NUMBER_EXTREMES[part.term.name]

    def build(total: Scalar, x: Scalar) -> Scalar:
        x = x.widened()
        return extreme(total, select(x.ne(x), neutral, x))

    other = operands[operands[0] is part.total]
    return replace(part, term=derived(part.term.type, build, part.total, other))
