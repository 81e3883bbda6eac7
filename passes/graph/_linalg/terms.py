"""Scalars as expressions, which are built anew in each payload that uses them.

Berth's programs hold no scalar outside a payload. In one, an index is an i64, and a 16-bit float
may already be widened to f32. In a tensor, an i1 is an i8.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith

from berth._ir.scalar import Scalar, constant
from berth._ir.types import compute_type, i, is_float
from berth._sizes import Claim, Size

_FLOATS = ("f16", "bf16", "f32", "f64")


class Refusal(Exception):
    """Says why the op that is being converted can't be."""


class SizeRefusal(Refusal):
    """Its operands' sizes don't fit."""


class NotStatic(Refusal):
    """It could be if its sizes were all known."""


@dataclass(frozen=True, eq=False)
class ScalarTerm:
    """`build` takes its operands' values. One without it stands for a payload's argument."""

    type: ir.Type  # as it was written
    build: Callable[..., Scalar] | None = None
    operands: tuple["ScalarTerm", ...] = ()
    name: str = ""  # of its op
    size: Size | None = None  # its value, if it is an integer that follows from the shapes
    claim: Claim | None = None  # for an i1 that compares such integers
    attribute: ir.Attribute | None = None  # its value, if it is a constant
    table: ir.Value | None = None  # the tensor that it is an element of
    location: ir.Location = field(default_factory=lambda: ir.Location.current)


Converted = ir.Value | ScalarTerm  # a tensor of the new function, or a scalar


def size_term(size: Size, type_: ir.Type, claim: Claim | None = None) -> ScalarTerm:
    attribute = None
    if isinstance(size, int):
        half = 1 << (value_type(type_).width - 1)
        size = size % 2 if half == 1 else (size + half) % (2 * half) - half
        attribute = ir.IntegerAttr.get(value_type(type_), -size if half == 1 else size)
    return ScalarTerm(
        type_,
        lambda: (
            constant(size, i(64)).cast(value_type(type_))
            if attribute is None
            else _constant(attribute)
        ),
        size=size,
        claim=claim,
        attribute=attribute,
    )


def constant_term(attribute: ir.Attribute) -> ScalarTerm:
    if not is_float(attribute.type):
        return size_term(int(attribute.value), attribute.type)
    storage_type(attribute.type)
    wide = ir.FloatAttr.get(compute_type(attribute.type), attribute.value)
    exact = attribute if wide.type == attribute.type else wide
    return ScalarTerm(attribute.type, lambda: _constant(exact), attribute=attribute)


def _constant(attribute: ir.Attribute) -> Scalar:
    return Scalar(arith.ConstantOp(attribute.type, attribute).result)


def value_type(element: ir.Type) -> ir.Type:
    """The type that stands for `element` in a payload."""
    if isinstance(element, ir.IndexType):
        return i(64)
    if isinstance(element, ir.IntegerType) and 0 < element.width <= 64:
        return i(element.width)
    if str(element) in _FLOATS:
        return element
    raise Refusal(f"Berth has no values of type {element}")


def storage_type(element: ir.Type) -> ir.Type:
    """The type that stands for `element` in a tensor."""
    if (own := value_type(element)) == i(1):
        return i(8)
    if own.width not in (8, 16, 32, 64):
        raise Refusal(f"Berth has no tensors of {element}")
    return own


def loaded(element: Scalar, written: ir.Type) -> Scalar:
    return element.ne(0) if written == i(1) else element


def stored(value: Scalar, storage: ir.Type) -> Scalar:
    if value.is_float and value.element.width > storage.width:
        return value.narrowed(storage)
    return value.widened() if value.is_float and value.element != storage else value.cast(storage)


def walk(terms: Sequence[ScalarTerm]) -> Iterator[ScalarTerm]:
    """Each term after its operands. An unrolled loop's chain may be too long for recursion."""
    seen: set[ScalarTerm] = set()
    pending = [(term, False) for term in reversed(terms)]
    while pending:
        term, is_expanded = pending.pop()
        if is_expanded:
            yield term
        elif term not in seen:
            seen.add(term)
            pending += [(term, True), *((each, False) for each in reversed(term.operands))]


def emit(terms: Sequence[ScalarTerm], arguments: dict[ScalarTerm, Scalar]) -> list[Scalar]:
    """Builds the terms at the insertion point, which is in a payload."""
    values = dict(arguments)
    for term in walk(terms):
        if term in values:
            continue
        if term.build is None:
            raise Refusal("Berth can't take an op on tensors that depends on a payload's element")
        with term.location:
            values[term] = term.build(*(values[each] for each in term.operands))
    return [values[term] for term in terms]
