"""Lets an output that extends an input, as `present` extends `past`, keep that input's rows.

It takes each output that is a concat, along an open axis, of an input that nothing else reads and
then other parts. A scatter may follow the concat. The input becomes two parts: the `held` rows that
the output's buffer has on entry, and the rest, which the run feeds. A run without state holds none,
and one with state feeds none, so one program serves both. `elide-copies` then finds the held rows
already in their place.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from mlir import ir
from mlir.dialects import func, tensor

from berth._ir import buffers, ops
from berth._ir.kernel import yielded
from berth._ir.sizes import write_dims
from berth._ir.state import STATE, TiedPair
from berth._ir.types import shape_of, tensor_type
from berth._sizes import (
    HELD,
    RESERVED,
    Axis,
    Dimension,
    Dims,
    Guard,
    Polynomial,
    Size,
    active_dims,
    known,
    maximum,
    named,
)

from .._registry import register_pass
from .._support import host_functions

_Growth = tuple[int, tensor.ConcatOp]  # the number of an output, and the concat that makes it
_TOO_FEW_ROWS = "the state holds more rows than the other inputs allow"


@register_pass("tie-state")
def tie_state(module: ir.Operation) -> None:
    old = active_dims()
    if any(dimension.source == HELD for dimension in old.dimensions.values()):
        return
    for function in host_functions(module)[:1]:
        if growths := list(_growths(function)):
            axes = [Axis(concat.operands[0].arg_number, concat.dim.value) for _, concat in growths]
            dims, held, reserved = _with_state_dims(old, axes)
            with dims.active():
                lengths = [shape_of(concat.result)[concat.dim.value] for _, concat in growths]
                _tie(function, growths, held, reserved)
                sizes = (shape_of(function.arguments[each.input])[each.axis] for each in axes)
                for fed in dict.fromkeys(sizes):
                    dims.add_guard(Guard(fed, message=_TOO_FEW_ROWS, is_required=True))
                # These follow from those, but the prover may not see how.
                for added in dict.fromkeys(length - held for length in lengths):
                    if not known(added >= 0):
                        dims.add_guard(Guard(added, message=_TOO_FEW_ROWS, is_required=True))
            write_dims(module, dims)


def _growths(function: func.FuncOp) -> Iterator[_Growth]:
    results, taken = yielded(function.entry_block), set[ir.Value]()
    for number, result in enumerate(results):
        op = result.owner
        if isinstance(op, ops.ScatterOp) and _has_one_use(op.data):
            op = op.data.owner
        if not isinstance(op, tensor.ConcatOp) or op.result in taken:
            continue
        past = op.operands[0]
        if (
            isinstance(past, ir.BlockArgument)
            and _has_one_use(past)
            and isinstance(shape_of(past)[op.dim.value], Polynomial)
        ):
            taken.add(op.result)
            yield number, op


def _has_one_use(value: ir.Value) -> bool:
    return len(list(islice(value.uses, 2))) == 1


def _with_state_dims(old: Dims, axes: list[Axis]) -> tuple[Dims, Size, Size]:
    """A dim that was one of these axes now counts the held rows too."""
    dims = Dims()
    held = dims.add(Dimension(old.unused_name("held"), HELD, typical=0))
    reserved = dims.add(Dimension(old.unused_name("reserved"), RESERVED, typical=0))
    for name, dimension in old.dimensions.items():
        if dimension.source not in axes:
            dims.add(dimension)
            continue
        fed = dims.add(replace(dimension, name=old.unused_name(f"fed_{name}"), min=0, max=None))
        dims.add(replace(dimension, source=held + fed))
        limits = [named(name) - dimension.min] if dimension.min else []
        limits += [] if dimension.max is None else [dimension.max - named(name)]
        for limit in limits:
            dims.add_guard(
                Guard(limit, message="it is outside the program's range", is_required=True)
            )
    for guard in old.guards:
        dims.add_guard(guard)
    return dims, held, reserved


def _tie(function: func.FuncOp, growths: list[_Growth], held: Size, reserved: Size) -> None:
    block = function.entry_block
    attributes = list(
        function.attributes.get("arg_attrs") or [ir.DictAttr.get()] * len(block.arguments)
    )
    for number, concat in growths:
        past, axis = concat.operands[0], concat.dim.value
        shape, element, length = (
            shape_of(past),
            past.type.element_type,
            shape_of(concat.result)[axis],
        )
        state = TiedPair(past.arg_number, number, axis, held, length, maximum(reserved, length))
        kept = block.add_argument(
            tensor_type(state.with_rows(shape, held), element), concat.location
        )
        past.set_type(tensor_type(state.with_rows(shape, shape[axis] - held), element))
        attributes.append(ir.DictAttr.get({STATE: state.attribute()}))
        with ir.InsertionPoint(concat), concat.location:
            longer = tensor.ConcatOp(concat.result.type, concat.dim, [kept, *concat.operands])
        concat.result.replace_all_uses_with(longer.result)
        concat.operation.erase()
    buffers.update_signature(function)
    function.arg_attrs = attributes
