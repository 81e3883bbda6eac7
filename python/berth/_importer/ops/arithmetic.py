"""Elementwise arithmetic, comparisons and logic."""

import operator
from functools import reduce

import numpy as np

from ..broadcasting import broadcast_shapes
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT64, compute_dtype, is_float
from ..element import Element, where
from ..primitives import MAXIMUM, MINIMUM, SUM, ElementFunction, elementwise
from ..registry import Call, imports
from ..tensor import Tensor, constant

# Up to this exponent, multiplying is about as exact as `pow`, and much faster.
_MAX_MULTIPLIED_POWER = 8
# Of one loop nest. A GPU has little room for a kernel's arguments, and fusion can't split an op.
_MAX_OPERANDS = 16

_MATH = {
    name: name.lower()
    for name in (
        *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh"),
        *("Tan", "Tanh", "Ceil", "Floor", "Erf", "Exp", "Expm1", "Log", "Log1p", "Sqrt"),
    )
} | {"Round": "roundeven"}

_OPERATORS: dict[str, ElementFunction] = {
    "Abs": abs,
    "Neg": operator.neg,
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
}

_VARIADIC = {"Max": MAXIMUM, "Min": MINIMUM, "Sum": SUM, "Mean": SUM}

_PREDICATES: dict[str, ElementFunction] = {
    "Equal": Element.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "IsNaN": lambda x: x.ne(x),
}


@imports(*_MATH)
def math_function(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: x.apply(_MATH[call.op_type]), x)


@imports(*_OPERATORS)
def plain_operator(call: Call, *operands: Tensor) -> Tensor:
    return elementwise(_OPERATORS[call.op_type], *operands)


@imports(*_VARIADIC)
def variadic(call: Call, *operands: Tensor) -> Tensor:
    def combine(*elements: Element) -> Element:
        return reduce(_VARIADIC[call.op_type].combine, elements)

    dtype, count = operands[0].dtype, len(operands)
    while len(operands) > _MAX_OPERANDS:
        groups = (
            operands[at : at + _MAX_OPERANDS] for at in range(0, len(operands), _MAX_OPERANDS)
        )
        operands = tuple(elementwise(combine, *g, dtype=compute_dtype(dtype)) for g in groups)
    if call.op_type == "Mean":
        return elementwise(lambda *elements: combine(*elements) / count, *operands, dtype=dtype)
    return elementwise(combine, *operands, dtype=dtype)


@imports(*_PREDICATES)
def predicate(call: Call, *operands: Tensor) -> Tensor:
    return elementwise(_PREDICATES[call.op_type], *operands, dtype=BOOL)


@imports("IsInf")
def is_inf(call: Call, x: Tensor) -> Tensor:
    # Nothing equals NaN.
    high = np.inf if call["detect_positive"] else np.nan
    low = -np.inf if call["detect_negative"] else np.nan
    return elementwise(lambda x: x.eq(high) | x.eq(low), x, dtype=BOOL)


@imports("Where")
def where_(call: Call, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    if (holds := condition.uniform) is not None:
        shape = broadcast_shapes(condition.shape, if_true.shape, if_false.shape)
        return (if_true if holds else if_false).broadcast(shape)
    return elementwise(where, condition, if_true, if_false, dtype=if_true.dtype)


@imports("Clip")
def clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if call.version < 11:
        low, high = (constant(call[name], compute_dtype(x.dtype)) for name in ("min", "max"))
    if low and high:
        return elementwise(Element.clamp, x, low.scalar(), high.scalar())
    if low:
        return elementwise(Element.maximum, x, low.scalar())
    return elementwise(Element.minimum, x, high.scalar()) if high else x


@imports("Mod")
def mod(call: Call, dividend: Tensor, divisor: Tensor) -> Tensor:
    def floored(a: Element, b: Element) -> Element:
        rest = a % b
        rest = where(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
        return rest.apply("copysign", b) if rest.is_float else rest

    return elementwise(operator.mod if call["fmod"] else floored, dividend, divisor)


@imports("BitShift")
def bit_shift(call: Call, x: Tensor, distance: Tensor) -> Tensor:
    is_left, width = call.one_of("direction", "LEFT", "RIGHT") == "LEFT", 8 * x.dtype.itemsize

    def shift(x: Element, distance: Element) -> Element:
        fits = (distance >= 0) & (distance < width)
        distance = where(fits, distance, width - 1)
        if is_left:
            return where(fits, x << distance, 0)
        return x >> distance if x.dtype.kind == "i" else where(fits, x >> distance, 0)

    return elementwise(shift, x, distance)


@imports("Pow")
def power(call: Call, base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.uniform
    least = -_MAX_MULTIPLIED_POWER if is_float(base.dtype) else 0
    if known is not None and known in range(least, _MAX_MULTIPLIED_POWER + 1):
        return elementwise(lambda x, _: _multiplied(x, int(known)), base, exponent)
    if is_float(base.dtype) and known in (0.5, -0.5):
        root = elementwise(lambda x, _: _power_of_one_half(x), base, exponent)
        return root if known == 0.5 else elementwise(lambda x: 1 / x, root)
    if not is_float(base.dtype) and not is_float(exponent.dtype):
        return elementwise(_integer_power, base, exponent)
    is_narrow = is_float(base.dtype) and base.dtype != FLOAT64
    wide = FLOAT32 if is_narrow else FLOAT64
    return elementwise(lambda x, y: x.to(wide).apply("powf", y.to(wide)), base, exponent)


def _power_of_one_half(x: Element) -> Element:
    """Unlike a square root, it is positive for -0 and for minus infinity."""
    return where(x.eq(-np.inf), np.inf, abs(x.apply("sqrt")))


def _multiplied(x: Element, exponent: int) -> Element:
    if exponent < 0:
        return 1 / _multiplied(x, -exponent)
    if exponent < 2:
        return x if exponent else x.like(1)
    half = _multiplied(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power(base: Element, exponent: Element) -> Element:
    """Exact by squaring. Past six bits of exponent, only the bases 0, 1 and -1 don't overflow."""
    count, result, square = exponent.to(INT64), base.like(1), base
    for bit in range(6):
        result = where((count & (1 << bit)).ne(0), result * square, result)
        square = square * square
    result = where((count >> 6).ne(0), result * square, result)
    return where((count < 0) & (abs(base) > 1), 0, result)
