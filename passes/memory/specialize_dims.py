"""Fix the module's dims, so that every size, stride and offset is a number.

`at` is `typical`, `min`, or sizes such as `batch=2,sequence=7`, with the other dims typical. `min`
takes each dim as low as the guards allow. Launches that then write nothing are erased. A compile
doesn't run this pass: it is for looking at one instance of a plan, and for checking it.
"""

from collections.abc import Iterator, Mapping

from mlir import ir
from mlir.dialects import func, tensor

from berth._errors import InputError
from berth._ir import ops
from berth._ir.arena import ARENA_BYTES, PLANNED, clear_plan, slot_offsets
from berth._ir.attributes import read_size, read_sizes, size_attribute, sizes_attribute
from berth._ir.generic import empty, splat
from berth._ir.layout import Layout, Packing
from berth._ir.padding import build_pad, high_padding, low_padding, padding_value
from berth._ir.scalar import constant
from berth._ir.sizes import write_dims
from berth._ir.state import STATE, TiedPair
from berth._ir.types import index, shape_of, tensor_type
from berth._sizes import Axis, Dims, Sample, Shape, active_dims, is_empty

from .._registry import register_pass
from .._support import commands, host_functions


class _Specializer:
    def __init__(self, values: Mapping[str, int]) -> None:
        self.value = Sample(values).value

    def sizes(self, sizes: Shape) -> tuple[int, ...]:
        return tuple(map(self.value, sizes))

    def type(self, old: ir.Type) -> ir.Type:
        if isinstance(old, ir.RankedTensorType):
            return tensor_type(self.sizes(shape_of(old)), old.element_type)
        if not isinstance(old, ir.MemRefType) or Packing.of(old) or not Layout.of(old).is_open:
            return old
        layout = Layout.of(old)
        sizes = self.sizes(layout.shape), self.sizes(layout.strides), self.value(layout.offset)
        return Layout(*sizes).memref(old.element_type)

    def fix(self, op: ir.OpView) -> None:
        """Its operands have their new types already."""
        for value in (*op.results, *_arguments(op)):
            value.set_type(self.type(value.type))
        with ir.InsertionPoint(op), op.location:
            replacements = self._replacements(op)
        if replacements is not None:
            for old, new in zip(op.results, replacements, strict=True):
                old.replace_all_uses_with(new)
            op.operation.erase()
            return
        for inner in _children(op):
            self.fix(inner)

    def _replacements(self, op: ir.OpView) -> list[ir.Value] | None:
        match op:
            case func.FuncOp():
                types = ([*map(self.type, side)] for side in (op.type.inputs, op.type.results))
                op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
                if any(map(TiedPair.of, _arguments(op))):
                    op.arg_attrs = list(map(self._attributes, op.arguments, op.arg_attrs))
            case ops.ViewOp() if op.starts is not None:
                starts = (max(start, 0) for start in self.sizes(read_sizes(op.starts)))
                op.starts = sizes_attribute(tuple(starts))
            case ops.CheckIndexOp():
                op.size = size_attribute(max(self.value(read_size(op.size)), 1))
            case ops.SizeOp():
                return [constant(self.value(read_size(op.size)), index()).value]
            case ops.SplatOp() if op.value is None:
                return [empty(shape_of(op.result), op.result.type.element_type)]
            case ops.SplatOp():
                return [splat(shape_of(op.result), op.value)]
            case tensor.PadOp() if len(op.operands) > 1:
                return [build_pad(op.source, low_padding(op), high_padding(op), padding_value(op))]
            case ops.LaunchOp() if op.results and is_empty(shape_of(op.results[0])):
                return list(op.destinations)
        return None

    def _attributes(self, argument: ir.Value, old: ir.Attribute) -> ir.Attribute:
        if not (state := TiedPair.of(argument)):
            return old
        new = TiedPair(*self.sizes(tuple(vars(state).values()))).attribute()
        return ir.DictAttr.get({each.name: each.attr for each in old} | {STATE: new})


def _arguments(op: ir.OpView) -> list[ir.Value]:
    return [value for region in op.regions for block in region for value in block.arguments]


def _children(op: ir.OpView) -> Iterator[ir.OpView]:
    return (inner for region in op.regions for block in region for inner in list(block))


def _assign_offsets(function: func.FuncOp) -> None:
    allocations = [op for op in commands(function.entry_block) if isinstance(op, ops.AllocOp)]
    offsets, arena = slot_offsets(allocations, lambda ends: max(ends, default=0))
    clear_plan(function, allocations)
    for alloc in allocations:
        alloc.offset = size_attribute(offsets.get(alloc.result, 0))
    function.attributes[ARENA_BYTES] = size_attribute(arena)


def _choose(dims: Dims, at: str) -> dict[str, int]:
    free = [name for name, each in dims.dimensions.items() if isinstance(each.source, Axis)]
    chosen: dict[str, int] = {}
    if at == "min":
        for name in free:
            lowered = chosen | {name: dims.nearest(name, 0)}
            if all(guard.holds(dims.values(lowered)) for guard in dims.guards):
                chosen = lowered
        lowest = {name: dims.nearest(name, 0) for name in free}
        chosen = lowest if all(g.holds(dims.values(lowest)) for g in dims.guards) else chosen
    elif at != "typical":
        for name, _, size in (setting.partition("=") for setting in at.split(",")):
            if name not in free or not size.isdecimal():
                raise InputError(
                    f"at={at} must be typical, min, or sizes such as NAME=2 of the dims "
                    f"{', '.join(free) or '(there are none)'}"
                )
            chosen[name] = int(size)
    values = dims.values(chosen)
    for name in chosen:
        if values[name] != dims.nearest(name, values[name]):
            raise InputError(f"at={at} is outside the range of {name}")
    for guard in dims.guards:
        if not guard.holds(values):
            raise InputError(f"at={at} fails the guard {guard}")
    return values


@register_pass("specialize-dims")
def specialize_dims(module: ir.Operation, *, at: str = "typical") -> None:
    if active_dims().has_stages:
        raise InputError(
            "specialize-dims can't fix a loop's counter, or a size that depends on data"
        )
    specializer = _Specializer(_choose(active_dims(), at))
    for op in _children(module):
        specializer.fix(op)
    for function in host_functions(module):
        if PLANNED in function.attributes:
            _assign_offsets(function)
    write_dims(module, Dims())
