"""Rewrites of `tensor.concat` that save copies."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from mlir import ir
from mlir.dialects import tensor

from berth._ir import buffers, ops, views
from berth._ir.generic import build_parallel, identity, loop_index
from berth._ir.scalar import select
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Shape

from ._accesses import is_valid, through_views
from ._blocks import is_used
from ._chains import viewed
from ._dataflow import Kind, kind_of, typical_count
from ._generics import Input

MIN_RUN = 8  # elements that follow each other in a half, so that a selection can use vectors


def simplify_concat(op: tensor.ConcatOp) -> list[ir.Value] | None:
    if _is_nested(op.result):
        return None  # the outermost of them takes all parts at once
    axis = op.dim.value
    parts: list[ir.Value] = []
    for part in _flattened(op):
        if parts and (both := _joined_slices(parts[-1], part, axis)) is not None:
            parts[-1] = both
        else:
            parts.append(part)
    while earlier := _earlier_start(op, parts):
        parts[: len(earlier.operands)] = [earlier.result]
    if len(parts) == 1:
        return parts
    if _is_better_selected(op, parts):
        return [views.reshape(_selection(parts, axis), shape_of(op.result))]
    is_same = parts == list(op.operands)
    return None if is_same else [tensor.ConcatOp(op.result.type, op.dim, parts).result]


def _earlier_start(op: tensor.ConcatOp, parts: list[ir.Value]) -> tensor.ConcatOp | None:
    """A concat that has joined the first parts already, as in a DenseNet."""
    for other in map(buffers.user, parts[0].uses):
        if (
            isinstance(other, tensor.ConcatOp)
            and other.dim == op.dim
            and other.operation.block == op.operation.block
            and other.operation.is_before_in_block(op.operation)
            and is_used(other.result)
            and not _is_nested(other.result)
            and list(other.operands) == parts[: len(other.operands)]
        ):
            return other
    return None


def read_part(each: Input, extents: Shape) -> Input:
    """The same element from a part, if the input reads a concat at one fixed place of its axis."""
    source, access = through_views(each.tensor, each.access)
    if access is None or not isinstance(concat := source.owner, tensor.ConcatOp):
        return each
    axis = concat.dim.value
    at = access[axis]
    for part in () if at.terms else concat.operands:
        if not isinstance(size := shape_of(part)[axis], int):
            break
        if at.constant < size:
            inner = (*access[:axis], at, *access[axis + 1 :])
            return (
                Input(each.argument, part, inner)
                if is_valid(inner, shape_of(part), extents)
                else each
            )
        at += -size
    return each


def _is_nested(value: ir.Value) -> bool:
    """Whether it is a concat whose only use is in another along the same axis."""
    users = [buffers.user(use) for use in islice(value.uses, 2)]
    are_concats = all(isinstance(op, tensor.ConcatOp) for op in (value.owner, *users))
    return are_concats and len(users) == 1 and users[0].dim == value.owner.dim


def _flattened(op: tensor.ConcatOp) -> Iterator[ir.Value]:
    pending = list(op.operands)[::-1]
    while pending:
        if _is_nested(part := pending.pop()):
            pending += list(part.owner.operands)[::-1]
        else:
            yield part


def _joined_slices(first: ir.Value, second: ir.Value, axis: int) -> ir.Value | None:
    """One slice for two, if the second goes on where the first ends."""
    if not all(isinstance(part.owner, ops.ViewOp) for part in (first, second)):
        return None
    a, b = View.of(first.owner), View.of(second.owner)
    if not a.kind == b.kind == "slice" or first.owner.source != second.owner.source:
        return None
    end, shape = list(a.starts), list(a.shape)
    end[axis] += a.shape[axis] * a.steps[axis]
    shape[axis] += b.shape[axis]
    if (b.starts, b.steps) != (tuple(end), a.steps):
        return None
    return viewed(first.owner.source, [replace(a, shape=tuple(shape))])


def _is_better_selected(op: tensor.ConcatOp, parts: list[ir.Value]) -> bool:
    """A part that is computed can be written in place, but a view has to be copied."""
    return (
        len(parts) == 2
        and parts[0].type == parts[1].type
        and typical_count(shape_of(parts[0])[op.dim.value :]) >= MIN_RUN
        and any(isinstance(part.owner, ops.ViewOp) for part in parts)
        and all(kind_of(buffers.user(use)) is Kind.ELEMENTWISE for use in op.result.uses)
    )


def _selection(halves: list[ir.Value], axis: int) -> ir.Value:
    """The halves along a new dimension of size 2, before `axis`."""
    half = shape_of(halves[0])
    shape, loops = (*half[:axis], 2, *half[axis:]), identity(len(half) + 1)
    inputs = [(each, loops[:axis] + loops[axis + 1 :]) for each in halves]
    element = halves[0].type.element_type
    return build_parallel(
        shape, inputs, [element], lambda a, b: select(loop_index(axis).eq(0), a, b)
    )[0]
