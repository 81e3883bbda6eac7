"""Give every launch a destination of the type that its result states.

A stale destination is followed back through fills and views, and replaced by a new allocation that
starts with the same contents. Where the old memory is seen again (an output, a part of a buffer,
a destination of an If), a copy brings the result there. What can't be repaired is an error.
"""

from dataclasses import dataclass
from itertools import islice
from math import isfinite

from mlir import ir
from mlir.dialects import func
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops, views
from berth._ir.layout import Layout
from berth._ir.types import is_float, shape_of
from berth._sizes import Size, product

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, PassError, host_functions, rewrite_each
from ._aliases import AliasAnalysis, aliased, effects, matches


@dataclass(frozen=True)
class _Origin:
    """What lies behind a destination's views and fills."""

    base: ir.Value  # a root, or the result of a copy, launch, join or If
    fill: ops.FillOp | None  # the last one
    is_partial: bool

    @classmethod
    def of(cls, value: ir.Value) -> "_Origin":
        fill, is_partial = None, False
        while isinstance(op := value.owner, ops.FillOp | ops.ViewOp):
            if fill is None and isinstance(op, ops.FillOp):
                fill = op
            is_partial |= _count(value) != _count(op.operands[0])
            value = op.operands[0]
        return cls(value, fill, is_partial)

    @property
    def holds_data(self) -> bool:
        return self.fill is None and aliased(self.base) is not None


class _Repairer:
    def __init__(self, module: ir.Operation) -> None:
        self.aliases = AliasAnalysis(*host_functions(module))
        self.handed_on = _handed_on(self.aliases)

    def repair_launch(self, launch: ops.LaunchOp, rewriter: PatternRewriter) -> bool:
        outcome = NO_MATCH
        for number, result in enumerate(launch.results):
            buffer = self.aliases.buffer(result)
            if not (buffer.is_allocation or buffer.is_output):
                kind = "a weight" if isinstance(buffer.root.owner, ops.WeightOp) else "an input"
                raise PassError(launch, f"destination {number} is {kind}, which is never written")
            if not matches(launch.destinations[number], result):
                with launch.location:
                    self._repair(launch, number, rewriter)
                outcome = MATCHED
        return outcome

    def _repair(self, launch: ops.LaunchOp, number: int, rewriter: PatternRewriter) -> None:
        old, result = launch.destinations[number], launch.results[number]
        origin = _Origin.of(old)
        is_seen = self.aliases.buffer(result).is_output or result in self.handed_on
        copies_out = is_seen or origin.is_partial
        copies_in = origin.holds_data and number in buffers.accumulated(launch)
        if copies_in or copies_out:
            _check_copy(launch, number)

        if (layout := Layout.of(result)).offset:
            buffers.retype(result, layout.at_offset(0).memref(result.type.element_type))
        new = _allocate(launch, result.type, origin)
        if copies_in:
            with ir.InsertionPoint(launch):
                new = buffers.copy(old, new)
        launch.operands[len(launch.inputs) + number] = new
        if copies_out:
            self._copy_out(launch, result, old)
        if not copies_in:
            _drop_old_fills(old, copies_out, rewriter)

    def _copy_out(self, launch: ops.LaunchOp, result: ir.Value, destination: ir.Value) -> None:
        """Copies `result` to where it was meant to be, and sends its users there."""
        uses = [(buffers.user(use), use.operand_number) for use in result.uses]
        any_type = [use for use in uses if _takes_any_type(*use)]
        same_shape = [use for use in uses if not _takes_any_type(*use)]
        layout = Layout.of(destination).reshaped(shape_of(result))
        is_readable = (
            layout is not None
            and destination.type.element_type == result.type.element_type
            and not buffers.needs_copy(result, layout)
        )
        with ir.InsertionPoint.after(launch):
            copied = buffers.copy(result, destination)
            _redirect(any_type, result.type, copied)
            if same_shape and is_readable:
                _redirect(same_shape, result.type, views.reshape(copied, shape_of(result)))
                return
        # The others keep to the new allocation, which is fine unless they must end up elsewhere.
        for user, operand in same_shape:
            if operand not in effects(user)[0] and self.handed_on & set(user.results):
                message = f"{result.type} can't be an alias of {destination.type}"
                raise PassError(launch, message, [(user, "needs it to be one")])


def _count(value: ir.Value) -> Size:
    return product(shape_of(value))


def _handed_on(aliases: AliasAnalysis) -> set[ir.Value]:
    """The values that must stay where they are, as a join, an If or the caller looks for them.

    Those pair two aliases, which must remain in one buffer up to their common ancestor.
    """
    found: set[ir.Value] = set()
    for op in aliases.ops:
        pairs: list[tuple[ir.Value, ir.Value]] = []
        if isinstance(op, ops.JoinOp):
            pairs = [(part, op.whole) for part in op.parts]
        elif isinstance(op, ops.YieldOp):
            pairs = list(zip(op.operands, op.parent.opview.destinations, strict=True))
        elif isinstance(op, func.ReturnOp):
            pairs = [(v, aliases.root(v)) for v in op.operands if aliases.buffer(v).is_output]
        for a, b in pairs:
            while a != b:
                b, a = sorted((a, b), key=aliases.defined_at)
                found.add(a)
                if (a := aliased(a)) is None:
                    break
    return found


def _check_copy(launch: ops.LaunchOp, number: int) -> None:
    old, result = launch.destinations[number], launch.results[number]
    if _count(old) != _count(result):
        reason = f"{_count(old)} elements and the result has {_count(result)}"
    elif is_float(old.type.element_type) != is_float(result.type.element_type):
        reason = f"elements of {old.type.element_type} and the result {result.type.element_type}"
    else:
        return
    raise PassError(launch, f"destination {number} needs a copy, but it has {reason}")


def _allocate(launch: ops.LaunchOp, memref: ir.Type, origin: _Origin) -> ir.Value:
    """A new allocation and its fill, each standing where the old one stood."""
    first = origin.fill if origin.fill is not None else launch
    if isinstance(origin.base.owner, ops.AllocOp):
        first = origin.base.owner
    with ir.InsertionPoint(first), first.location:
        new = ops.AllocOp(memref).result
    if origin.fill is None:
        return new
    with ir.InsertionPoint(origin.fill), origin.fill.location:
        return buffers.fill(new, _converted(origin.fill, memref.element_type))


def _converted(fill: ops.FillOp, element: ir.Type) -> ir.Attribute:
    if fill.value.type == element:
        return fill.value
    number = fill.value.value
    if not is_float(element) and not (isfinite(number) and number == int(number)):
        raise PassError(fill, f"can't convert the value {number} to {element}")
    return buffers.number(element, number)


def _takes_any_type(user: ir.OpView, operand: int) -> bool:
    """Whether the use wants the memory itself. A launch that goes stale is repaired in its turn."""
    if isinstance(user, ops.LaunchOp):
        return operand >= len(user.inputs)
    if isinstance(user, ops.JoinOp):
        return operand > 0
    return isinstance(user, ops.YieldOp | func.ReturnOp)


def _redirect(uses: list[tuple[ir.OpView, int]], old_type: ir.Type, value: ir.Value) -> None:
    """Hands operands of `old_type` over to `value`, whose own type then spreads through them."""
    new_type = value.type
    value.set_type(old_type)
    for user, operand in uses:
        user.operands[operand] = value
    buffers.retype(value, new_type)


def _drop_old_fills(old: ir.Value, is_copied_to: bool, rewriter: PatternRewriter) -> None:
    """Erases the fills that served the old destination alone, and whatever is then unused."""
    value, own_uses = old, int(is_copied_to)
    while isinstance(op := value.owner, ops.FillOp | ops.ViewOp | ops.AllocOp):
        if len(list(islice(value.uses, 2))) != own_uses:
            return
        source = next(iter(op.operands), None)
        if not is_copied_to:
            rewriter.erase_op(op.operation)
        elif isinstance(op, ops.FillOp):
            rewriter.replace_op(op, [source])
        if source is None:
            return
        value = source


@register_pass("adjust-allocation")
def adjust_allocation(module: ir.Operation) -> None:
    rewrite_each(module, ops.LaunchOp, _Repairer(module).repair_launch)
