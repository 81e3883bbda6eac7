"""Arithmetic on sizes while they are open. What has no exact form here runs as a kernel."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..._sizes import (
    Claim,
    Condition,
    Polynomial,
    Size,
    ceil_div,
    equals,
    exact_quotient,
    fixed,
    indicator,
    is_late,
    known,
    maximum,
    minimum,
    product,
    scaled,
    typical,
)
from .. import limits
from ..broadcasting import broadcast_shapes
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, from_onnx, is_float
from ..registry import SIZE_IMPORTERS, Call
from ..size_arrays import MAX_ENTRIES, Real, objects
from ..sizing import active_solver, any_open, assume, prefer
from ..tensor import Tensor, from_entries, from_sizes, normalize_axes
from .shapes import integers

# An entry of the result from those of the operands. It raises `_NoForm` if there is none.
_Rule = Callable[..., Any]

_TYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64)
_EXACT_IN_F32 = 2**24
_SMALL = 2**12  # the terms of a fraction with which sums and products of sizes stay exact


class _NoForm(Exception):
    pass


def _checked(holds: object) -> None:
    if not holds:
        raise _NoForm


def _granted(claim: Claim) -> bool:
    """A guard on a late dim would refuse runs that a kernel serves."""
    return known(claim) if isinstance(claim, Condition) and is_late(claim.size) else assume(claim)


def _truncated(size: Size, divisor: Size) -> Size:
    """The quotient, rounded towards zero."""
    if isinstance(divisor, int) and divisor < 0:
        return -_truncated(size, -divisor)
    _checked(_granted(divisor > 0))
    if (exact := exact_quotient(size, divisor)) is not None:
        return exact
    if typical(size) >= 0 and prefer(size >= 0):
        return size // divisor
    return maximum(size, 0) // divisor - maximum(-size, 0) // divisor


def _remainder(call: Call, size: Size, divisor: Size) -> Size:
    if call["fmod"]:
        return size - _truncated(size, divisor) * divisor
    _checked(known(divisor < 0) or _granted(divisor > 0))
    return size % divisor


def _flag(claim: Claim) -> Size:
    """0 or 1. It gets a name, as a choice does, because proofs would take it apart by cases."""
    return active_solver().derive(indicator(claim), "flag", limit=1)


def _chosen(flag: Size, a: Size, b: Size) -> Size:
    size = b + flag * (a - b)
    if any_open(flag) and known(a >= 0) and known(b >= 0):
        return active_solver().derive(size, "choice")
    return size


def _comparison(claim: Callable[[Size, Size], Claim]) -> _Rule:
    return lambda a, b: _flag(claim(a, b))


_COMPARISONS = {
    "Equal": equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}

_ON_INTEGERS: dict[str, _Rule] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Neg": operator.neg,
    "Abs": lambda size: maximum(size, -size),
    "Min": minimum,
    "Max": maximum,
    "Not": lambda flag: 1 - flag,
    "And": operator.mul,
    "Or": lambda a, b: a + b - a * b,
    "Xor": lambda a, b: a + b - 2 * a * b,
    "Where": _chosen,
    **{op_type: _comparison(claim) for op_type, claim in _COMPARISONS.items()},
}


def _exact(entry: Real | float) -> tuple[Size, int]:
    """As a fraction, which a float holds without rounding."""
    if isinstance(entry, Real):
        numerator, denominator = entry.numerator, entry.denominator
        _checked(entry.factor == 1 and isinstance(denominator, int))
    else:
        _checked(math.isfinite(entry) and abs(entry) < _EXACT_IN_F32)
        numerator, denominator = entry.as_integer_ratio()
    assert isinstance(denominator, int)
    _checked(denominator < _SMALL and denominator.bit_count() == 1)
    _checked(_granted(numerator <= _EXACT_IN_F32) and _granted(numerator >= -_EXACT_IN_F32))
    return numerator, denominator


def _aligned(function: _Rule) -> _Rule:
    """For a function that commutes with scaling, such as a sum or a maximum."""

    def rule(*entries: Real | float) -> Real:
        fractions = list(map(_exact, entries))
        common = max(denominator for _, denominator in fractions)
        return Real(function(*(size * (common // d) for size, d in fractions)), common)

    return rule


def _real_product(a: Real | float, b: Real | float) -> Real:
    a, b = (a, b) if isinstance(a, Real) else (b, a)
    size, denominator = _exact(a)
    if isinstance(b, Real) or not math.isfinite(b) or b.as_integer_ratio()[1] < _SMALL:
        other, other_denominator = _exact(b)
        return Real(size * other, denominator * other_denominator)
    _checked(denominator == 1 and b > 0)
    return Real(size, 1, b)


def _real_quotient(a: Real | float, b: Real | float) -> Real:
    (size, denominator), (divisor, other_denominator) = _exact(a), _exact(b)
    _checked(_granted(divisor > 0))
    return Real(size * other_denominator, divisor * denominator)


def _rounded(entry: Real | float, rounding: Callable[[Size, Size], Size]) -> Size:
    """A quotient of numbers up to 2^24 is never rounded to a whole number that it is not."""
    if not isinstance(entry, Real):
        _checked(math.isfinite(entry))
        return rounding(*entry.as_integer_ratio())
    size, _ = _exact(Real(entry.numerator))
    if entry.factor == 1:
        return rounding(size, entry.denominator)
    _checked(rounding is not ceil_div and known(size >= 0))
    return scaled(size, entry.factor)


def _whole(entry: Real | float) -> Size:
    size, denominator = _exact(entry)
    _checked(denominator == 1)
    return size


_ON_FLOATS: dict[str, _Rule] = {
    **{name: _aligned(_ON_INTEGERS[name]) for name in ("Add", "Sub", "Neg", "Abs", "Min", "Max")},
    "Mul": _real_product,
    "Div": _real_quotient,
    "Floor": lambda x: Real(_rounded(x, operator.floordiv)),
    "Ceil": lambda x: Real(_rounded(x, ceil_div)),
}


def _map(rule: _Rule, dtype: np.dtype, *operands: Tensor) -> Tensor | None:
    arrays = [operand.listed for operand in operands if operand.listed is not None]
    if len(arrays) < len(operands) or not all(x.dtype in _TYPES for x in operands):
        return None
    shape = fixed(broadcast_shapes(*(array.shape for array in arrays)))
    if product(shape) > MAX_ENTRIES:
        return None
    columns = (np.broadcast_to(array.astype(object), shape).flat for array in arrays)
    try:
        entries = list(map(rule, *columns))
        _checked(all(map(_fits, entries)))
    except _NoForm:
        return None
    return from_entries(objects(entries, shape), dtype)


def _fits(entry: Any) -> bool:
    """Whether it is safe from the overflow that a kernel's arithmetic would have."""
    if isinstance(entry, Real):
        return _fits(entry.numerator) and _fits(entry.denominator)
    if isinstance(entry, Polynomial):
        return all(abs(factor) <= limits.MAX_ELEMENTS for _, factor in entry.terms)
    return isinstance(entry, float) or -(2**63) <= entry < 2**63


def _elementwise(call: Call, *operands: Tensor) -> Tensor | None:
    op_type, dtype = call.op_type, operands[-1].dtype
    if op_type in _COMPARISONS and is_float(dtype):
        return _map(lambda *pair: _ON_INTEGERS[op_type](*map(_whole, pair)), BOOL, *operands)
    if is_float(dtype):
        results = _map(_ON_FLOATS[op_type], dtype, *operands) if op_type in _ON_FLOATS else None
        # A size times a factor has a form only as f32 rounds it.
        entries = results.entries.flat if results and results.entries is not None else ()
        is_scaled = any(isinstance(entry, Real) and entry.factor != 1 for entry in entries)
        return None if is_scaled and dtype != FLOAT32 else results
    if op_type == "Mod":
        return _map(lambda *pair: _remainder(call, *pair), dtype, *operands)
    return _map(_ON_INTEGERS[op_type], BOOL if op_type in _COMPARISONS else dtype, *operands)


def _cast(call: Call, x: Tensor, model: Tensor | None = None) -> Tensor | None:
    dtype = model.dtype if model else from_onnx(call["to"])

    def converted(entry: Any) -> Any:
        if is_float(x.dtype) and is_float(dtype):
            return Real(*_exact(entry))
        if dtype == BOOL:
            return 1 - _flag(equals(_whole(entry) if is_float(x.dtype) else entry, 0))
        if is_float(x.dtype):
            return _rounded(entry, _truncated)
        return Real(entry) if is_float(dtype) and any_open(entry) else _number(entry, dtype)

    return _map(converted, dtype, x) if dtype in _TYPES and dtype != x.dtype else None


def _number(entry: Any, dtype: np.dtype) -> Any:
    return entry if any_open(entry) else np.asarray(entry).astype(dtype).item()


_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


def _reduction(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor | None:
    if x.entries is None or x.rank != 1 or x.dtype not in (INT32, INT64):
        return None
    if not normalize_axes(integers(call, "axes", axes) or (), 1) and call["noop_with_empty_axes"]:
        return x
    total = reduce(_ON_INTEGERS[_REDUCTIONS[call.op_type]], x.entries)
    return (
        from_sizes([total], x.dtype).reshape([1] * bool(call["keepdims"])) if _fits(total) else None
    )


SIZE_IMPORTERS.update(dict.fromkeys((*_ON_INTEGERS, *_ON_FLOATS, "Mod"), _elementwise))
SIZE_IMPORTERS.update(dict.fromkeys(("Cast", "CastLike"), _cast))
SIZE_IMPORTERS.update(dict.fromkeys(_REDUCTIONS, _reduction))
