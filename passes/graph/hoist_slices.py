"""Computes only the part of a result that is used, such as the logits of the last position.

A slice moves above the generic that it reads, if nothing else does, and goes on upwards from there.
It stops at a generic that checks an index, whose error would be lost, and at one whose operand
would suffer: a window's, a padded or quantised factor, or a weight at sizes that a run decides.
A slice by a late dim stays, since that dim may have no value further up.
"""

from dataclasses import replace

from mlir import ir
from mlir.dialects import linalg

from berth._ir import buffers, ops, views
from berth._ir.attributes import is_open
from berth._ir.generic import splat, splat_value
from berth._ir.kernel import payload
from berth._ir.locations import fused_location
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Size, is_late

from .._registry import register_pass
from ._accesses import plain_loop
from ._blocks import erase_unused, program_blocks
from ._chains import viewed
from ._dataflow import stands_before_factors
from ._generics import Generic, Input


@register_pass("hoist-slices")
def hoist_slices(module: ir.Operation) -> None:
    for block in reversed(program_blocks(module)):
        for op in reversed([op for op in block if isinstance(op, linalg.GenericOp)]):
            if view := _only_slice(op):
                with ir.InsertionPoint(op), fused_location([op]):
                    _narrow(op, view)
        erase_unused(block)


def _only_slice(op: linalg.GenericOp) -> ops.ViewOp | None:
    users = [buffers.user(use) for result in op.results for use in result.uses]
    if len(op.results) > 1 or len(users) != 1 or not isinstance(users[0], ops.ViewOp):
        return None
    has_checks = any(isinstance(inner, ops.CheckIndexOp) for inner in payload(op))
    return users[0] if users[0].kind.value == "slice" and not has_checks else None


def _narrow(op: linalg.GenericOp, user: ops.ViewOp) -> None:
    generic, view = Generic.of(op), View.of(user)
    cut = {dim for dim, size in enumerate(view.shape) if size != generic.shape[dim]}
    slices = [_slice_of(each, view, cut) for each in generic.inputs]
    if None in slices or cut & generic.index_loops or is_late(*view.starts, *view.shape):
        return
    inputs = (
        replace(each, tensor=viewed(each.tensor, [own]))
        for each, own in zip(generic.inputs, filter(None, slices), strict=True)
    )
    initial = [splat(view.shape, splat_value(op.outputs[0]))] if generic.reduced else []
    (result,) = replace(generic, shape=view.shape, inputs=tuple(inputs)).build(initial=initial)
    user.result.replace_all_uses_with(result)
    user.operation.erase()
    op.operation.erase()


def _slice_of(operand: Input, view: View, cut: set[int]) -> View | None:
    """The part of the operand that the slice of the result reads."""
    whole = shape_of(operand.tensor)
    parts: list[tuple[Size, Size, int]] = []
    for at, size in zip(operand.access, whole, strict=True):
        if not cut.intersection(at.loops):
            parts.append((0, size, 1))
        elif (dim := plain_loop(at)) is not None:
            parts.append((view.starts[dim], view.shape[dim], view.steps[dim]))
        else:
            return None
    starts, shape, steps = zip(*parts, strict=True) if parts else ((), (), ())
    is_weight = views.weight_source(operand.tensor) is not None
    suffers = stands_before_factors(operand.tensor.owner) or (is_weight and is_open(starts + shape))
    return None if shape != whole and suffers else View("slice", shape, (), starts, steps)
