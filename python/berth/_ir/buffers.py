"""Builders for the dialect's buffer ops, and the one way to change a buffer's layout."""

from collections.abc import Sequence

from mlir import ir

from . import ops
from .layout import Layout
from .types import is_float, shape_of
from .views import View

OUTPUT = "berth.output"  # marks the arguments that a function writes


def alloc(layout: Layout, element: ir.Type) -> ir.Value:
    return ops.AllocOp(layout.memref(element)).result


def fill(destination: ir.Value, value: ir.Attribute) -> ir.Value:
    return ops.FillOp(destination.type, destination, value).result


def copy(source: ir.Value, destination: ir.Value) -> ir.Value:
    return ops.CopyOp(destination.type, source, destination).result


def join(whole: ir.Value, parts: Sequence[ir.Value]) -> ir.Value:
    return ops.JoinOp(whole.type, whole, parts).result


def number(element: ir.Type, value: float) -> ir.Attribute:
    """An attribute for a fill or a constant. Integers wrap around to the type's width."""
    if is_float(element):
        return ir.FloatAttr.get(element, value)
    half = 1 << (getattr(element, "width", 64) - 1)
    return ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)


def relaunch(launch: ops.LaunchOp, **changes: object) -> ops.LaunchOp:
    """Builds a copy of `launch` with other values for some arguments of `LaunchOp`."""
    arguments = {
        "written": [result.type for result in launch.results],
        "kernel": launch.kernel,
        "inputs": list(launch.inputs),
        "destinations": list(launch.destinations),
        "workspace": launch.workspace,
        "scratch": launch.scratch,
        "accumulates": launch.accumulates,
        "values": launch.values,
        "checks": launch.checks,
    }
    return ops.LaunchOp(**(arguments | changes), loc=launch.location)


def accumulated(launch: ops.LaunchOp) -> tuple[int, ...]:
    """The numbers of the destinations whose old contents the launch reads."""
    return tuple(launch.accumulates or ())


def is_output(value: ir.Value) -> bool:
    """Whether `value` is one of a function's output arguments."""
    if not isinstance(value, ir.BlockArgument):
        return False
    attributes = value.owner.owner.attributes
    return "arg_attrs" in attributes and OUTPUT in attributes["arg_attrs"][value.arg_number]


def user(use: ir.OpOperand) -> ir.OpView:
    return use.owner.operation.opview


def retype(buffer: ir.Value, memref: ir.Type) -> None:
    """Gives `buffer` another type, and the views and other aliases below it the types that follow.

    A reshape that loses its strided form gets a row-major copy to read. That is only sound where
    nothing is written through it; `needs_copy` says beforehand whether it would happen. The
    result types of launches stay as they are, so a launch that writes the buffer may go stale.
    """
    pending = [(buffer, memref)]
    while pending:
        value, new_type = pending.pop()
        if value.type == new_type:
            continue
        value.set_type(new_type)
        for use in list(value.uses):
            op = user(use)
            if isinstance(op, ops.ViewOp):
                pending.append((op.result, _follow_source(op)))
            elif (alias := _same_type_result(op, use.operand_number)) is not None:
                pending.append((alias, new_type))
            elif op.operation.name == "func.return":
                update_signature(op.parent.opview)


def needs_copy(buffer: ir.Value, layout: Layout) -> bool:
    """Whether some reshape below `buffer` would have no strided form if it had `layout`."""
    pending = [(buffer, layout)]
    while pending:
        value, layout = pending.pop()
        for use in value.uses:
            op = user(use)
            if isinstance(op, ops.ViewOp):
                if (viewed := View.of(op).layout(layout)) is None:
                    return True
                pending.append((op.result, viewed))
            elif (alias := _same_type_result(op, use.operand_number)) is not None:
                pending.append((alias, layout))
    return False


def _same_type_result(op: ir.OpView, operand: int) -> ir.Value | None:
    if isinstance(op, ops.FillOp | ops.JoinOp | ops.TakeOp) and operand == 0:
        return op.result
    if isinstance(op, ops.LoopOp):
        return op.results[operand]
    if isinstance(op, ops.CopyOp | ops.IfOp) and operand > 0:
        return op.results[operand - 1]
    return None


def _follow_source(op: ops.ViewOp) -> ir.Type:
    view, element = View.of(op), op.source.type.element_type
    layout = view.layout(Layout.of(op.source))
    if layout is None:
        with ir.InsertionPoint(op), op.location:
            op.operands[0] = copy(op.source, alloc(Layout.dense(shape_of(op.source)), element))
        layout = Layout.dense(view.shape)
    return layout.memref(element)


def update_signature(function: ir.OpView) -> None:
    """Makes a function's type that of its arguments and of what it returns."""
    block = function.entry_block
    returned = block.operations[len(block.operations) - 1].operands
    types = ([value.type for value in values] for values in (block.arguments, returned))
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
