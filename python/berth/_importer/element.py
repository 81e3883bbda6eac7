"""The arithmetic of payloads. Written once, a payload builds IR or folds constants with NumPy."""

from __future__ import annotations

import math as python_math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, math

from .._ir import ops, scalar
from .._ir.scalar import Number, Scalar
from .._ir.types import element_type, i
from .._sizes import Polynomial, Size, is_empty, known
from .dtypes import BOOL, FLOAT32, INT32, INT64, NATIVE_TYPES, compute_dtype, is_float
from .sizing import require, require_all

# The functions of the `math` dialect whose namesakes in NumPy are missing or different.
_FOLDERS: dict[str, Callable[..., Any]] = {
    "absf": np.abs,
    "erf": np.vectorize(python_math.erf, otypes=[float]),
    "powf": np.power,
    "roundeven": np.rint,
}


class NeedsSize(Exception):
    """A payload can't be folded, because it uses an open size."""


@dataclass(frozen=True, eq=False)
class Element:
    """One element as an SSA value, or all of them at once as an array.

    Its type knows its sign, and a bool is an `i1`. Numbers and sizes take the other's type.
    """

    raw: Any  # a Scalar, or an array
    dtype: np.dtype

    @property
    def is_symbolic(self) -> bool:
        return isinstance(self.raw, Scalar)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def like(self, other: Element | Number) -> Element:
        if isinstance(other, Element):
            assert other.dtype == self.dtype, f"{other.dtype} meets {self.dtype}"
            return other
        if self.is_symbolic:
            return symbolic(other, self.dtype)
        if isinstance(other, Polynomial):
            raise NeedsSize
        return Element(np.asarray(other).astype(self.dtype), self.dtype)

    def _binary(
        self,
        other: Element | Number,
        build: Callable[..., Any],
        fold: Callable[..., Any] | None = None,
        dtype: np.dtype | None = None,
    ) -> Element:
        function = build if self.is_symbolic else fold or build
        result = function(self.raw, self.like(other).raw)
        return Element(result, self.dtype if dtype is None else dtype)

    def __add__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.add)

    def __sub__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.sub)

    def __mul__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.mul)

    def __truediv__(self, other: Element | Number) -> Element:
        """Integers round towards zero, and give 0 for a divisor of 0."""
        if self.is_float:
            return self._binary(other, operator.truediv)
        safe = self._safe_divisor(other)
        quotient = self._binary(safe, operator.truediv, lambda a, b: (a - np.fmod(a, b)) // b)
        if isinstance(safe, Element):
            # For the divisors 0 and -1, the product is the answer.
            return where(safe.eq(other), quotient, self * other)
        return quotient

    def __mod__(self, other: Element | Number) -> Element:
        """Has the dividend's sign, as in C. Integers give 0 for a divisor of 0."""
        divisor = other if self.is_float else self._safe_divisor(other)
        return self._binary(divisor, operator.mod, np.fmod)

    def _safe_divisor(self, divisor: Element | Number) -> Element | Number:
        if not isinstance(divisor, Element) and known(divisor > 0):
            return divisor
        divisor = self.like(divisor)
        traps = divisor.eq(0) if self.dtype.kind == "u" else divisor.eq(0) | divisor.eq(-1)
        return where(traps, 1, divisor)

    def __and__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.and_)

    def __or__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.or_)

    def __xor__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.xor)

    def __lshift__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.lshift)

    def __rshift__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.rshift)

    def __radd__(self, other: Number) -> Element:
        return self + other

    def __rmul__(self, other: Number) -> Element:
        return self * other

    def __rsub__(self, other: Number) -> Element:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Element:
        return self.like(other) / self

    def __neg__(self) -> Element:
        return Element(-self.raw, self.dtype) if self.is_float else 0 - self

    def __invert__(self) -> Element:
        return Element(~self.raw, self.dtype)

    def __abs__(self) -> Element:
        return Element(abs(self.raw), self.dtype)

    def __lt__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.lt, dtype=BOOL)

    def __le__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.le, dtype=BOOL)

    def __gt__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.gt, dtype=BOOL)

    def __ge__(self, other: Element | Number) -> Element:
        return self._binary(other, operator.ge, dtype=BOOL)

    def eq(self, other: Element | Number) -> Element:
        return self._binary(other, Scalar.eq, np.equal, BOOL)

    def ne(self, other: Element | Number) -> Element:
        return self._binary(other, Scalar.ne, np.not_equal, BOOL)

    def maximum(self, other: Element | Number) -> Element:
        return self._binary(other, Scalar.maximum, np.maximum)

    def minimum(self, other: Element | Number) -> Element:
        return self._binary(other, Scalar.minimum, np.minimum)

    def clamp(self, low: Element | Number, high: Element | Number) -> Element:
        return self.maximum(low).minimum(high)

    def __bool__(self) -> bool:
        raise TypeError("an element has no truth value at compile time; use where()")

    def apply(self, function: str, *others: Element | Number) -> Element:
        """Calls a function of the `math` dialect. On integers its result is rounded to zero."""
        if not self.is_float:
            return self.to(np.dtype("float64")).apply(function, *others).to(self.dtype)
        raws = [self.like(other).raw for other in others]
        if self.is_symbolic:
            return Element(self.raw.apply(getattr(math, function), *raws), self.dtype)
        fold = _FOLDERS.get(function) or getattr(np, function)
        return Element(fold(self.raw, *raws).astype(self.dtype, copy=False), self.dtype)

    def quick_exp(self) -> Element:
        """A cheaper `exp`, whose subnormal results may be 0."""
        if not self.is_symbolic:
            return self.apply("exp")
        flags = arith.FastMathFlags.afn
        return Element(Scalar(math.exp(self.raw.value, fastmath=flags)), self.dtype)

    def quick_over(self, divisor: Element) -> Element:
        """A division of floats that may multiply by the reciprocal."""
        if not self.is_symbolic:
            return self / divisor
        flags = arith.FastMathFlags.arcp
        return Element(
            Scalar(arith.divf(self.raw.value, divisor.raw.value, fastmath=flags)), self.dtype
        )

    def to(self, dtype: np.dtype) -> Element:
        """Converts as ONNX's Cast does. A 16-bit float is fit only to be stored, or widened."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        if dtype not in NATIVE_TYPES:
            return self.to(compute_dtype(dtype))  # storing it does the rest
        if compute_dtype(dtype) != dtype:
            return self.to(FLOAT32)._convert(dtype)
        if self.is_float and not is_float(dtype):
            return self._truncate(dtype)
        return self._convert(dtype)

    def _truncate(self, dtype: np.dtype) -> Element:
        """Out of range, LLVM's conversion is poison. This gives what x86's instructions give."""
        wide = INT32 if np.can_cast(dtype, INT32) else INT64
        limit = 2.0 ** (8 * wide.itemsize - 1)
        result = where(abs(self) < limit, self, -limit)._convert(wide).to(dtype)
        if dtype == np.uint64:
            is_large = (self >= limit) & (self < 2 * limit)
            return where(is_large, where(is_large, self, 0)._convert(dtype), result)
        return result

    def _convert(self, dtype: np.dtype) -> Element:
        if self.is_symbolic:
            return Element(self.raw.cast(element_type(dtype), signed=dtype.kind != "u"), dtype)
        return Element(np.asarray(self.raw).astype(dtype), dtype)

    def bitcast(self, dtype: np.dtype) -> Element:
        if self.is_symbolic:
            value = self.raw.bitcast(element_type(dtype)).value
            return Element(Scalar(value, dtype.kind != "u"), dtype)
        return Element(np.asarray(self.raw).view(dtype), dtype)

    def checked_index(self, size: Size) -> Element:
        """A user's index into an axis of `size`; a negative one counts from the end."""
        index = self.to(INT64)
        require(not is_empty([size]), "it takes an element from an empty axis")
        if self.is_symbolic:
            return Element(Scalar(ops.CheckIndexOp(i(64), index.raw.value, size).result), INT64)
        check_indices(index.raw, size)
        return where(index < 0, index + size, index)


def check_indices(indices: np.ndarray, size: Size) -> None:
    for index in map(int, (indices.min(), indices.max())) if indices.size else ():
        message = f"index {index} is out of range for an axis of {size}"
        require_all((size >= -index, size > index), message)


def symbolic(value: Number, dtype: np.dtype) -> Element:
    if isinstance(value, Polynomial) and dtype != INT64:
        return symbolic(value, INT64).to(dtype)
    element: ir.Type = i(1) if dtype == BOOL else element_type(dtype)
    return Element(Scalar(scalar.constant(value, element).value, dtype.kind != "u"), dtype)


def where(condition: Element, if_true: Element | Number, if_false: Element | Number) -> Element:
    """One of the two alternatives must be an `Element`."""
    model = if_true if isinstance(if_true, Element) else if_false
    assert isinstance(model, Element)
    select = scalar.select if condition.is_symbolic else np.where
    raw = select(condition.raw, model.like(if_true).raw, model.like(if_false).raw)
    return Element(raw, model.dtype)
