"""Reads a size from its text, which is what `str` gives: `384*b*s + floordiv(h + 1, 2)`."""

import ast
import operator
from functools import lru_cache

from .polynomial import Atom, Size, named

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITIES = {"floordiv": 2, "min": 2, "max": 2, "scale": 3}


@lru_cache(maxsize=8192)
def parse(text: str) -> Size:
    """Raises ValueError. It uses no fact about the dims, so a text always gives one form."""
    try:
        line = " ".join(text.split())
        return _read(ast.parse(line, mode="eval").body, line.encode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"{text!r} is not a size, which is made of whole numbers, the names of dims, "
            f"+, -, * and the functions {', '.join(_ARITIES)}"
        ) from None


def _read(node: ast.expr, line: bytes) -> Size:
    match node:
        case ast.Constant(value) if type(value) is int:
            return value
        case ast.Name(name):
            return named(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_read(operand, line)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_read(left, line), _read(right, line))
        case ast.Call(ast.Name(name), arguments, []) if len(arguments) == _ARITIES.get(name):
            # A plan repeats the same few arguments, which `parse` remembers by their texts.
            sizes = [parse(line[a.col_offset : a.end_col_offset].decode()) for a in arguments]
            if name != "scale" or all(isinstance(n, int) and n > 0 for n in sizes[1:]):
                return Atom.call(name, *sizes).size
    raise ValueError(node)
