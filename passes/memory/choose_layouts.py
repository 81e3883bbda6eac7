"""Give each result the order of dimensions that suits its kernel.

An emitter may ask for one, such as channels last. Any other result follows its largest input, as
far as the reshapes that read it allow without a copy. Only the launch's result type changes, so
its allocation goes stale until `adjust-allocation` repairs it. A Concat takes its parts' order.
"""

from mlir import ir

from berth._codegen.emitters import Emitters
from berth._codegen.traffic import Traffic
from berth._ir import buffers, ops
from berth._ir.layout import Layout, Order
from berth._ir.types import shape_of

from .._registry import register_pass
from .._support import commands, host_functions
from ._concats import order_like_parts


def _closest_without_copy(result: ir.Value, order: Order) -> Layout | None:
    """The layout nearest to `order` that keeps together the dimensions which a reshape merges."""
    shape = shape_of(result)
    if not buffers.needs_copy(result, wanted := Layout.dense(shape, order)):
        return wanted
    dimensions = range(len(shape))
    groups: list[list[int]] = [[]]
    for dim in dimensions:
        rotated = Layout.dense(shape, [*dimensions[dim:], *dimensions[:dim]])
        if dim and not buffers.needs_copy(result, rotated):
            groups.append([])
        groups[-1].append(dim)
    groups.sort(key=lambda group: max(map(order.index, group)))
    grouped = Layout.dense(shape, [dim for group in groups for dim in group])
    return None if buffers.needs_copy(result, grouped) else grouped


def _set_layout(value: ir.Value, layout: Layout | None) -> None:
    if layout:
        buffers.retype(value, layout.memref(value.type.element_type))


def _is_fresh(destination: ir.Value) -> bool:
    """Whether it is a whole allocation that holds no data, or only a fill."""
    while isinstance(destination.owner, ops.FillOp):
        destination = destination.owner.destination
    return isinstance(destination.owner, ops.AllocOp)


def _choose_for_launch(launch: ops.LaunchOp, emitters: Emitters) -> None:
    emitter = emitters.emitter(launch)
    wanted = emitter.result_order()
    order = Traffic(emitter.site).input_order() if wanted is None else wanted
    for result, destination in zip(launch.results, launch.destinations, strict=True):
        if order is None or not _is_fresh(destination):
            continue
        if wanted is None:
            _set_layout(result, _closest_without_copy(result, order))
        else:
            _set_layout(result, Layout.dense(shape_of(result), order))


def _choose_for_copy(copy: ops.CopyOp) -> None:
    """A copy into an allocation of its own has no stale state: its type is the allocation's."""
    is_private = len(list(copy.destination.uses)) == 1
    if not is_private or not isinstance(copy.destination.owner, ops.AllocOp):
        return
    source = Layout.of(copy.source)
    is_read = all(isinstance(buffers.user(use), ops.ViewOp) for use in copy.result.uses)
    if is_read and source.shape == shape_of(copy.result) and 0 not in source.strides:
        _set_layout(copy.destination, _closest_without_copy(copy.result, source.order))


@register_pass("choose-layouts")
def choose_layouts(module: ir.Operation) -> None:
    emitters = Emitters(module)
    for function in host_functions(module):
        for op in commands(function.entry_block):
            if isinstance(op, ops.LaunchOp):
                _choose_for_launch(op, emitters)
            elif isinstance(op, ops.CopyOp):
                _choose_for_copy(op)
            elif isinstance(op, ops.JoinOp):
                order_like_parts(op)
