"""Arithmetic with Python's operators, on scalars and on vectors alike.

Python numbers and sizes become values of the other operand's type, and a scalar that meets a vector
is broadcast. Integers are signed unless marked `.unsigned()`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import arith, math, vector

from .._sizes import Polynomial, Size
from . import ops
from .buffers import number
from .types import compute_type, i, index, is_float

_Float, _Integer = arith.CmpFPredicate, arith.CmpIPredicate
_Builder = Callable[..., Any]
Number = float | Size


@dataclass(frozen=True, eq=False)
class Scalar:
    """An SSA value: an integer, index or float, or a 1-D vector with one of them in each lane."""

    value: ir.Value
    signed: bool = True

    @property
    def element(self) -> ir.Type:
        own = self.value.type
        return own.element_type if isinstance(own, ir.VectorType) else own

    @property
    def lanes(self) -> int | None:
        own = self.value.type
        return own.shape[0] if isinstance(own, ir.VectorType) else None

    @property
    def is_float(self) -> bool:
        return is_float(self.element)

    def unsigned(self) -> Scalar:
        return Scalar(self.value, signed=False)

    def like(self, other: Scalar | Number) -> Scalar:
        """`other`, or the number as a constant of this value's type."""
        if isinstance(other, Scalar):
            return other
        return Scalar(constant(other, self.element, self.lanes).value, self.signed)

    def spread(self, lanes: int | None) -> Scalar:
        """The scalar in each of `lanes` lanes. A vector stays as it is."""
        if lanes is None or self.lanes is not None:
            return self
        return Scalar(vector.broadcast(shaped(self.element, lanes), self.value), self.signed)

    def _binary(
        self, other: Scalar | Number, floats: _Builder, signed: _Builder, unsigned: _Builder | None
    ) -> Scalar:
        if (
            type(other) is int
            and abs(other) < 2**63
            and isinstance(own := self.value.type, ir.IndexType)
        ):
            # Most of a kernel's ops are of this kind, and the general way takes twice as long.
            operand = arith.ConstantOp(own, ir.IntegerAttr.get(own, other)).result
            build = signed if self.signed or unsigned is None else unsigned
            return Scalar(build(self.value, operand).result, self.signed)
        a, b = align(self, self.like(other))
        both_signed = a.signed and b.signed
        build = floats if a.is_float else signed if both_signed or unsigned is None else unsigned
        return Scalar(build(a.value, b.value).result, both_signed)

    def __add__(self, other: Scalar | Number) -> Scalar:
        return self._binary(other, arith.AddFOp, arith.AddIOp, None)

    def __sub__(self, other: Scalar | Number) -> Scalar:
        return self._binary(other, arith.SubFOp, arith.SubIOp, None)

    def __mul__(self, other: Scalar | Number) -> Scalar:
        return self._binary(other, arith.MulFOp, arith.MulIOp, None)

    def __truediv__(self, other: Scalar | Number) -> Scalar:
        """As in C: integers round towards zero, and the divisor must be safe."""
        return self._binary(other, arith.DivFOp, arith.DivSIOp, arith.DivUIOp)

    def __mod__(self, other: Scalar | Number) -> Scalar:
        """As in C: the result has the dividend's sign."""
        return self._binary(other, arith.RemFOp, arith.RemSIOp, arith.RemUIOp)

    def __and__(self, other: Scalar | Size) -> Scalar:
        return self._binary(other, arith.AndIOp, arith.AndIOp, None)

    def __or__(self, other: Scalar | Size) -> Scalar:
        return self._binary(other, arith.OrIOp, arith.OrIOp, None)

    def __xor__(self, other: Scalar | Size) -> Scalar:
        return self._binary(other, arith.XOrIOp, arith.XOrIOp, None)

    def __lshift__(self, other: Scalar | Size) -> Scalar:
        return self._binary(other, arith.ShLIOp, arith.ShLIOp, None)

    def __rshift__(self, other: Scalar | Size) -> Scalar:
        return self._binary(other, arith.ShRSIOp, arith.ShRSIOp, arith.ShRUIOp)

    def __radd__(self, other: Number) -> Scalar:
        return self + other

    def __rmul__(self, other: Number) -> Scalar:
        return self * other

    def __rsub__(self, other: Number) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return Scalar(arith.negf(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __abs__(self) -> Scalar:
        if self.is_float:
            return Scalar(math.absf(self.value))
        return self.maximum(-self) if self.signed else self

    def maximum(self, other: Scalar | Number) -> Scalar:
        """NaN if either is."""
        return self._binary(other, arith.MaximumFOp, arith.MaxSIOp, arith.MaxUIOp)

    def minimum(self, other: Scalar | Number) -> Scalar:
        """NaN if either is."""
        return self._binary(other, arith.MinimumFOp, arith.MinSIOp, arith.MinUIOp)

    def _compare(self, other: Scalar | Number, floats: Any, signed: Any, unsigned: Any) -> Scalar:
        a, b = align(self, self.like(other))
        if a.is_float:
            return Scalar(arith.cmpf(floats, a.value, b.value))
        return Scalar(arith.cmpi(signed if a.signed and b.signed else unsigned, a.value, b.value))

    def __lt__(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.OLT, _Integer.slt, _Integer.ult)

    def __le__(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.OLE, _Integer.sle, _Integer.ule)

    def __gt__(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.OGT, _Integer.sgt, _Integer.ugt)

    def __ge__(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.OGE, _Integer.sge, _Integer.uge)

    def eq(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.OEQ, _Integer.eq, _Integer.eq)

    def ne(self, other: Scalar | Number) -> Scalar:
        return self._compare(other, _Float.UNE, _Integer.ne, _Integer.ne)

    def __bool__(self) -> bool:
        raise TypeError("an SSA value has no truth value at compile time; use select() or when()")

    def cast(self, element: ir.Type, *, signed: bool = True) -> Scalar:
        """Converts as C does. `signed` describes an integer result; i1 widens to 0 or 1."""
        source, result = self.element, shaped(element, self.lanes)
        from_signed = self.signed and source != i(1)
        if source == element:
            return Scalar(self.value, signed)
        if self.is_float and is_float(element):
            if source.width == element.width:
                return self.widened().cast(element)
            build = arith.extf if source.width < element.width else arith.truncf
        elif isinstance(source, ir.IndexType) or isinstance(element, ir.IndexType):
            if self.is_float or is_float(element):
                return self.cast(i(64)).cast(element)
            build = arith.index_cast if from_signed else arith.index_castui
        elif self.is_float:
            build = arith.fptosi if signed else arith.fptoui
        elif is_float(element):
            build = arith.sitofp if from_signed else arith.uitofp
        elif source.width > element.width:
            build = arith.trunci
        else:
            build = arith.extsi if from_signed else arith.extui
        return Scalar(build(result, self.value), signed)

    def bitcast(self, element: ir.Type) -> Scalar:
        return Scalar(arith.bitcast(shaped(element, self.lanes), self.value))

    def widened(self) -> Scalar:
        """f16 and bf16 as f32; any other value as it is."""
        wide = compute_type(self.element)
        if wide == self.element:
            return self
        flags = arith.FastMathFlags.contract
        return Scalar(arith.extf(shaped(wide, self.lanes), self.value, fastmath=flags))

    def narrowed(self, storage: ir.Type) -> Scalar:
        """Undoes `widened`. Unlike a `cast`, a fused kernel may skip this rounding."""
        if storage == self.element:
            return self
        flags = arith.FastMathFlags.contract
        return Scalar(arith.truncf(shaped(storage, self.lanes), self.value, fastmath=flags))

    def apply(self, function: _Builder, *others: Scalar | Number) -> Scalar:
        """Calls a builder, such as `math.exp`, with this value and the others."""
        return Scalar(function(*(s.value for s in align(self, *map(self.like, others)))))


def shaped(element: ir.Type, lanes: int | None) -> ir.Type:
    return element if lanes is None else ir.VectorType.get([lanes], element)


def _size_op(size: Polynomial) -> Scalar:
    return Scalar(ops.SizeOp(index(), str(size)).result)


_READ_SIZE: ContextVar[Callable[[Polynomial], Scalar]] = ContextVar("read_size", default=_size_op)


@contextmanager
def sizes_from(read: Callable[[Polynomial], Scalar]) -> Iterator[None]:
    """In this block an open size becomes what `read` builds, and not a `berth.size`."""
    token = _READ_SIZE.set(read)
    try:
        yield
    finally:
        _READ_SIZE.reset(token)


def constant(value: Number, element: ir.Type, lanes: int | None = None) -> Scalar:
    if isinstance(value, Polynomial):
        return _READ_SIZE.get()(value).cast(element).spread(lanes)
    attribute = number(element, value)
    if lanes is not None:
        attribute = ir.DenseElementsAttr.get_splat(shaped(element, lanes), attribute)
    return Scalar(arith.ConstantOp(attribute.type, attribute).result)


def align(*values: Scalar) -> list[Scalar]:
    """The values as vectors, if any of them is one."""
    lanes = next((value.lanes for value in values if value.lanes is not None), None)
    return [value.spread(lanes) for value in values]


def select(condition: Scalar, if_true: Scalar | Number, if_false: Scalar | Number) -> Scalar:
    """One of the two alternatives must be a `Scalar`."""
    model = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(model, Scalar)
    operands = align(condition, model.like(if_true), model.like(if_false))
    return Scalar(arith.select(*(operand.value for operand in operands)), model.signed)


def fma(a: Scalar, b: Scalar | Number, c: Scalar | Number) -> Scalar:
    """`a * b + c`, with one rounding where the target has such an instruction."""
    a, b, c = align(a, a.like(b), a.like(c))
    flags = arith.FastMathFlags.contract
    return Scalar(arith.addf(arith.mulf(a.value, b.value, fastmath=flags), c.value, fastmath=flags))
