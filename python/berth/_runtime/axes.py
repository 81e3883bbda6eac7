"""The names by which a user speaks of an input's axes."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from .._errors import InputError
from .._plan import DeclaredTensor
from .names import unknown_name

T = TypeVar("T")

MAX_SIZE = 2**63 - 1
# What exporters write in a dimension's name, such as "past + 2*floor(sequence/2)".
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: Fraction,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "max": max,
    "min": min,
}
_AXIS = re.compile(r"(.*)(?::(\d{1,4})|\[(\d{1,4})\])", re.DOTALL)


def axis_name(input: str, axis: int) -> str:
    """Any axis has this name, whatever the model calls it."""
    return f"{input}:{axis}"


def by_axis_names(inputs: Iterable[DeclaredTensor], dims: Mapping[str, T]) -> dict[str, T]:
    """Checks that each key names something open, and spells `x[0]` as `x:0`."""
    if not isinstance(dims, Mapping):
        raise InputError(f"dims must map dimension names to sizes, but is {dims!r}")
    shapes = {tensor.name: tensor.shape for tensor in inputs}
    declared = [size for shape in shapes.values() for size in shape or () if isinstance(size, str)]
    known = declared + [part for name in declared for part in dimension_parts(name)]
    unnamed = [
        axis_name(name, axis)
        for name, shape in shapes.items()
        for axis, size in enumerate(shape or ())
        if size is None
    ]

    def spell(key: str) -> str:
        if key in known:
            return key
        if isinstance(key, str) and (found := _AXIS.fullmatch(key)) and found[1] in shapes:
            shape, axis = shapes[found[1]], int(found[2] or found[3])
            if shape is None or (axis < len(shape) and not isinstance(shape[axis], int)):
                return axis_name(found[1], axis)
        raise unknown_name("open dimension", key, known + unnamed)

    return {spell(key): value for key, value in dims.items()}


def whole_number(role: str, value: Any, shown: object = None) -> int:
    try:
        if 0 <= (number := operator.index(value)) <= MAX_SIZE:
            return number
    except TypeError:
        pass
    shown = value if shown is None else shown
    raise InputError(f"{role} must be whole numbers that are not negative, but is {shown!r:.200}")


def is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def size_of(name: str, known: Mapping[str, int]) -> int | None:
    """Of a dimension with this name, which may be an expression in the known ones."""
    if name in known:
        return known[name]
    try:
        return math.floor(_evaluate(ast.parse(name.strip(), mode="eval").body, known))
    except (SyntaxError, KeyError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        return None


def _evaluate(node: ast.expr, known: Mapping[str, int]) -> Any:
    match node:
        case ast.Constant(int() as value):
            return value
        case ast.Name(name):
            return known[name]
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, known), _evaluate(right, known))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name.lower()](*(_evaluate(each, known) for each in arguments))
    raise ValueError(node)


def dimension_parts(name: str) -> list[str]:
    """The names that an expression is made of. Any other name is its own only part."""
    parts = re.findall(r"[A-Za-z_]\w*\b(?!\()", name)
    return parts if parts and size_of(name, dict.fromkeys(parts, 1)) is not None else [name]
