"""Follows one element of a tensor back through the payloads of any number of generics."""

from dataclasses import dataclass, field, replace

from mlir import ir
from mlir.dialects import arith, linalg

from berth._ir.generic import Access, Linear, read_loops, splat_value, without_unit_dimensions
from berth._ir.kernel import payload, yielded
from berth._ir.types import shape_of
from berth._sizes import Size

from ._accesses import compose, through_views


@dataclass(frozen=True)
class TensorElement:
    tensor: ir.Value
    position: Access


@dataclass(frozen=True)
class Term:
    """A value of a payload whose loops are at `position`, or an element of any other tensor.

    Conversions between floats, and of bools to bytes and back, are skipped. `stored` is the nearest
    element of a tensor that holds the term.
    """

    value: ir.Value
    position: Access
    stored: TensorElement | None = field(default=None, compare=False)

    @property
    def op_name(self) -> str:
        owner = self.value.owner
        return "" if isinstance(owner, ir.Block) else owner.operation.name

    @property
    def number(self) -> float | None:
        if self.op_name not in ("arith.constant", "berth.splat"):
            return None
        is_tensor = isinstance(self.value.type, ir.RankedTensorType)
        attribute = splat_value(self.value) if is_tensor else self.value.owner.value
        return getattr(attribute, "value", None)

    def operands(self, op_name: str) -> list["Term"]:
        """Empty unless the term is a scalar op of that name."""
        if self.op_name != op_name:
            return []
        return [term_of(operand, self.position) for operand in self.value.owner.operands]

    def reduced(self, op_name: str, start: float, along: Linear, extent: Size) -> "Term | None":
        """What is combined, if this is a reduction over one loop, which becomes `along`."""
        op = self.value.owner
        if not isinstance(op, linalg.GenericOp) or read_loops(op).reduced != (extent,):
            return None
        total, (combined, *others) = list(payload(op).arguments)[-1], yielded(payload(op))
        if others or Term(op.outputs[0], ()).number != start or len(list(total.uses)) != 1:
            return None
        if Term(combined, ()).op_name != op_name or total not in list(combined.owner.operands):
            return None
        (added,) = (value for value in combined.owner.operands if value != total)
        return term_of(added, (*self.position, along))


def term_at(element: TensorElement) -> Term:
    return _followed(_open(element))


def term_of(value: ir.Value, position: Access) -> Term:
    return _followed(Term(_unconverted(value), position))


def _open(element: TensorElement) -> Term:
    """What the elementwise op that makes the element yields, or else the element itself."""
    tensor, position = through_views(element.tensor, element.position)
    if position is None:
        return Term(element.tensor, element.position, element)
    op, position = tensor.owner, without_unit_dimensions(position, shape_of(tensor))
    if not isinstance(op, linalg.GenericOp) or len(op.iterator_types) > len(position):
        return Term(tensor, position, element)
    return Term(_unconverted(yielded(payload(op))[tensor.result_number]), position, element)


def _followed(term: Term) -> Term:
    """Goes from a payload's argument to the op that computes it."""
    while (element := _element_read(term)) is not None:
        term = replace(_open(element), stored=term.stored or element)
    return term


def _element_read(term: Term) -> TensorElement | None:
    if not isinstance(term.value, ir.BlockArgument):
        return None
    op, number = term.value.owner.owner.operation.opview, term.value.arg_number
    if not isinstance(op, linalg.GenericOp) or number >= len(op.inputs):
        return None
    return TensorElement(op.inputs[number], compose(read_loops(op).accesses[number], term.position))


def _unconverted(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, arith.ExtFOp | arith.TruncFOp) or _is_bool_as_byte(value):
        value = value.owner.operands[0]
    return value


def _is_bool_as_byte(value: ir.Value) -> bool:
    return isinstance(value.owner, arith.ExtUIOp) and value.owner.operands[0].type.width == 1


def tested_byte(condition: Term) -> Term | None:
    """The byte that a condition compares with zero."""
    operands = condition.operands("arith.cmpi")
    if operands and condition.value.owner.predicate.value == arith.CmpIPredicate.ne:
        return operands[0] if operands[1].number == 0 else None
    return None
