"""Arithmetic on integers that follow from the shapes, which is done now, and affine expressions."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir

from berth._ir.scalar import Scalar, select
from berth._ir.types import i, index
from berth._sizes import Claim, Size, ceil_div, equals, indicator, known, maximum, minimum

from .build import derived
from .functions import ceil_quotient, floor_quotient, remainder
from .scope import Scope, converts
from .terms import Converted, Refusal, ScalarTerm, size_term, value_type

_Operation = Callable[[Size, Size], Size]

_ANY_SIGN: dict[str, _Operation] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "maxsi": maximum,
    "minsi": minimum,
}
_DIVISIONS: dict[str, _Operation] = {
    **dict.fromkeys(("divsi", "divui", "floordivsi"), operator.floordiv),
    **dict.fromkeys(("ceildivsi", "ceildivui"), ceil_div),
    **dict.fromkeys(("remsi", "remui"), operator.mod),
}
_LOGIC: dict[str, _Operation] = {
    "andi": operator.mul,
    "ori": lambda a, b: a + b - a * b,
    "xori": lambda a, b: a + b - 2 * a * b,
}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_EQUAL, _UNEQUAL, _FIRST_UNSIGNED = 0, 1, 6  # among the predicates of arith.cmpi


def fold(scope: Scope, op: ir.OpView, operands: Sequence[Converted]) -> Converted | None:
    """The op's one result, if it needs no code."""
    name, written = op.operation.name.removeprefix("arith."), op.results[0].type
    sizes = [
        each.size for each in operands if isinstance(each, ScalarTerm) and each.size is not None
    ]
    if name == "select" and isinstance(operands[0], ScalarTerm) and operands[0].size in (0, 1):
        return operands[1 if operands[0].size else 2]
    if len(sizes) != len(operands) or not isinstance(written, ir.IntegerType | ir.IndexType):
        return None
    if name == "select":
        return size_term(sizes[0] * sizes[1] + (1 - sizes[0]) * sizes[2], written)
    if op.operands[0].type == i(1):
        return size_term(_LOGIC[name](*sizes), written) if name in _LOGIC else None
    if name == "cmpi":
        return _compared(op.predicate.value, *sizes)
    size = _computed(scope, name, sizes)
    if size is not None and not isinstance(size, int) and (bits := value_type(written).width) < 64:
        if bits < 32:
            return None
        scope.sizes.require(size < 2 ** (bits - 1), f"the size must fit in {written}")
    return None if size is None else size_term(size, written)


def _computed(scope: Scope, name: str, sizes: list[Size]) -> Size | None:
    if name in _ANY_SIGN:
        return _ANY_SIGN[name](*sizes)
    if name in ("index_cast", "extsi", "trunci"):
        return sizes[0]
    if any(isinstance(size, int) and size < 0 for size in sizes):
        return None
    if name in ("index_castui", "extui", "maxui", "minui") and all(known(s >= 0) for s in sizes):
        return {"maxui": maximum, "minui": minimum}.get(name, maximum)(*sizes)
    if name not in _DIVISIONS or sizes[1] == 0:
        return None
    scope.sizes.require(sizes[0] >= 0, "the size that it divides must not be negative")
    scope.sizes.require(sizes[1] >= 1, "the size that it divides by must not be 0")
    return _DIVISIONS[name](*sizes)


def _compared(predicate: int, a: Size, b: Size) -> ScalarTerm | None:
    if predicate >= _FIRST_UNSIGNED and not (known(a >= 0) and known(b >= 0)):
        return None
    if predicate == _UNEQUAL:
        return size_term(1 - indicator(equals(a, b)), i(1))
    claim: Claim = equals(a, b) if predicate == _EQUAL else _ORDERS[(predicate - 2) % 4](a, b)
    return size_term(indicator(claim), i(1), claim)


@converts("cf.assert")
def assertion(scope: Scope, op: ir.OpView, condition: ScalarTerm) -> list[Converted]:
    if condition.size is None:
        raise Refusal("Berth can check only assertions about sizes, not about data")
    claim = condition.size >= 1 if condition.claim is None else condition.claim
    scope.sizes.require(claim, op.attributes["msg"].value)
    return []


def _modulo(a: Scalar, b: Scalar) -> Scalar:
    rest = remainder(a, b)
    return select(rest < 0, rest + b, rest)


_AFFINE: dict[type, tuple[_Operation, Callable[[Scalar, Scalar], Scalar]]] = {
    ir.AffineAddExpr: (operator.add, operator.add),
    ir.AffineMulExpr: (operator.mul, operator.mul),
    ir.AffineFloorDivExpr: (operator.floordiv, floor_quotient),
    ir.AffineCeilDivExpr: (ceil_div, ceil_quotient),
    ir.AffineModExpr: (lambda a, b: a - a // b * b if b != 0 else 0, _modulo),
}


def combined(
    operations: tuple[_Operation, Callable[..., Scalar]], a: ScalarTerm, b: ScalarTerm
) -> ScalarTerm:
    """By the first operation if both are sizes, and otherwise by the second."""
    if a.size is not None and b.size is not None:
        return size_term(operations[0](a.size, b.size), index())
    return derived(index(), operations[1], a, b)


def affine_term(
    expression: ir.AffineExpr, dims: Sequence[ScalarTerm], symbols: Sequence[ScalarTerm]
) -> ScalarTerm:
    if isinstance(expression, ir.AffineConstantExpr):
        return size_term(expression.value, index())
    if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return (dims if isinstance(expression, ir.AffineDimExpr) else symbols)[expression.position]
    if isinstance(expression.rhs, ir.AffineConstantExpr) and expression.rhs.value == 0:
        raise Refusal(f"the expression {expression} divides by 0")
    sides = (affine_term(side, dims, symbols) for side in (expression.lhs, expression.rhs))
    return combined(_AFFINE[type(expression)], *sides)


@converts("affine.apply", "affine.min", "affine.max")
def affine(scope: Scope, op: ir.OpView, *operands: ScalarTerm) -> ScalarTerm:
    affine_map = op.attributes["map"].value
    dims, symbols = operands[: affine_map.n_dims], operands[affine_map.n_dims :]
    is_least = op.operation.name == "affine.min"
    extreme = (minimum, Scalar.minimum) if is_least else (maximum, Scalar.maximum)
    terms = (affine_term(expression, dims, symbols) for expression in affine_map.results)
    return reduce(lambda a, b: combined(extreme, a, b), terms)
