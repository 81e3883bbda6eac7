"""Removes ops on tensors that do nothing, or do the same as others.

- A chain of views becomes the shortest one, without a reshape that needlessly costs a copy.
- Splats move into the payloads that read them, and a constant payload becomes a splat.
- `x * 1`, `x / 1`, `x - 0` and a widening that is narrowed again become `x`. So does `x + 0` for
  integers; for floats it would change -0. A generic that only moves elements becomes a view.
- A generic that repeats itself along a dimension is computed once and broadcast.
- Empty padding goes, and padding of padding merges.
- A concat of concats merges, and so do parts that are neighbouring slices of one tensor. A concat
  of two halves that only elementwise ops read, as in a rotary embedding, becomes a selection that
  they can be fused with. A generic that reads one part of a concat reads that part itself.
- A concat that starts with the parts of an earlier one starts with that one, so both can lie in one
  buffer.

Upstream's canonicalizer is of no use here: it builds forms that later stages don't accept.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import copysign
from operator import add

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from berth._ir import ops, views
from berth._ir.attributes import is_open
from berth._ir.generic import Linear, loop, splat, splat_value, without_unit_dimensions
from berth._ir.kernel import payload, yielded
from berth._ir.locations import fused_location
from berth._ir.padding import build_pad, high_padding, low_padding, padding_value
from berth._ir.pipelines import run_upstream
from berth._ir.types import shape_of
from berth._sizes import Shape

from .._registry import register_pass
from ._accesses import as_views, is_valid, loops_of, through_views
from ._blocks import erase_unused, is_used, program_blocks, replace_results
from ._chains import last_views, shortest, viewed
from ._concats import read_part, simplify_concat
from ._generics import Generic, Input, before_widening, unwidened

_Replacement = Sequence[ir.Value] | None

# The operand that changes nothing, and the sides on which it may stand.
_NEUTRAL = {
    "arith.mulf": (1.0, (0, 1)),
    "arith.divf": (1.0, (1,)),
    "arith.addf": (-0.0, (0, 1)),
    "arith.subf": (0.0, (1,)),
    "arith.muli": (1, (0, 1)),
    "arith.addi": (0, (0, 1)),
    "arith.subi": (0, (1,)),
}


@register_pass("simplify-graph")
def simplify_graph(module: ir.Operation) -> None:
    blocks = program_blocks(module)
    for block in blocks:
        _simplify(block)
    for block in reversed(blocks):
        erase_unused(block)
    run_upstream(module, "cse")


def _simplify(block: ir.Block) -> None:
    for op in list(block):
        if rule := _RULES.get(type(op)):
            with ir.InsertionPoint(op), op.location:
                if (values := rule(op)) is not None:
                    replace_results(op, values)


def _simplify_view(op: ops.ViewOp) -> _Replacement:
    source, chain = last_views(op.result)
    if (element := splat_value(source)) is not None:
        return [splat(shape_of(op.result), element)]
    return None if shortest(shape_of(source), chain) == chain else [viewed(op.result, [])]


def _simplify_generic(op: linalg.GenericOp) -> _Replacement:
    _simplify_payload(op)
    generic = Generic.of(op)
    inputs = tuple(read_part(each, generic.extents) for each in generic.inputs)
    if inputs != generic.inputs:
        simpler = replace(generic, inputs=inputs).build()
        return _simplify_generic(simpler[0].owner) or simpler
    if generic.reduced:
        return None
    return _as_splat(generic) or _as_view(generic) or _without_repeats(generic)


def _simplify_payload(op: linalg.GenericOp) -> None:
    block = payload(op)
    for argument, source in zip(block.arguments, op.inputs, strict=False):
        if (element := splat_value(source)) is not None and is_used(argument):
            with ir.InsertionPoint.at_block_begin(block):
                argument.replace_all_uses_with(arith.ConstantOp(element.type, element).result)
    for inner in block:
        if (same := _same_value(inner)) is not None:
            inner.result.replace_all_uses_with(same)
    erase_unused(block)


def _same_value(op: ir.OpView) -> ir.Value | None:
    if isinstance(op, arith.TruncFOp):
        source = unwidened(op.operands[0])
        return source if source.type == op.result.type else None
    neutral, sides = _NEUTRAL.get(op.operation.name, (0, ()))
    for side in sides:
        if isinstance(constant := op.operands[side].owner, arith.ConstantOp):
            number = constant.value.value
            if number == neutral and copysign(1, number) == copysign(1, neutral):
                return op.operands[1 - side]
    return None


def _as_splat(generic: Generic) -> _Replacement:
    sources = [element.owner for element in yielded(payload(generic.op))]
    if all(isinstance(source, arith.ConstantOp) for source in sources):
        return [splat(generic.shape, source.value) for source in sources]
    return None


def _as_view(generic: Generic) -> _Replacement:
    """Also for the second of two casts, if it undoes the first."""
    element, *others = yielded(payload(generic.op))
    if others or len(generic.inputs) != 1:
        return None
    (moved,) = generic.inputs
    source: ir.Value | None = moved.tensor
    if element != moved.argument:
        narrows = isinstance(element.owner, arith.TruncFOp)
        is_cast = narrows and element.owner.operands[0] == moved.argument
        source = before_widening(moved.tensor) if is_cast else None
    chain = as_views(moved.access, generic.shape)
    if source is None or chain is None or source.type.element_type != element.type:
        return None
    return [viewed(source, chain)]


def _without_repeats(generic: Generic) -> _Replacement:
    varying = generic.index_loops.union(*map(_varying_loops, generic.inputs))
    shape = tuple(size if dim in varying else 1 for dim, size in enumerate(generic.shape))
    if shape == generic.shape:
        return None
    kept = tuple(loop(dim) if dim in varying else Linear() for dim in range(len(shape)))
    once = generic.over(shape, (), kept)
    inputs = tuple(_unbroadcast(each, shape) for each in once.inputs)
    with fused_location([generic.op]):
        results = replace(once, inputs=inputs).build()
    return [views.broadcast(result, generic.shape) for result in results]


def _unbroadcast(each: Input, extents: Shape) -> Input:
    """A broadcast to an open size may be empty, and then has no first element to read."""
    source, access = through_views(each.tensor, each.access)
    if access is None or not is_open(shape_of(each.tensor)):
        return each
    return (
        Input(each.argument, source, access)
        if is_valid(access, shape_of(source), extents)
        else each
    )


def _varying_loops(each: Input) -> frozenset[int]:
    access = without_unit_dimensions(each.access, shape_of(each.tensor))
    _, through = through_views(each.tensor, access)
    return loops_of(access if through is None else through)


def _simplify_pad(op: tensor.PadOp) -> _Replacement:
    if op.source.type == op.result.type:
        return [op.source]
    inner = op.source.owner
    if not isinstance(inner, tensor.PadOp) or padding_value(inner) != padding_value(op):
        return None
    low, high = ([*map(add, side(inner), side(op))] for side in (low_padding, high_padding))
    return [build_pad(inner.source, low, high, padding_value(op))]


_RULES = {
    ops.ViewOp: _simplify_view,
    linalg.GenericOp: _simplify_generic,
    tensor.PadOp: _simplify_pad,
    tensor.ConcatOp: simplify_concat,
}
