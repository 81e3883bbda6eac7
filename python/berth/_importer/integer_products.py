"""Products of quantised bytes, in the form that lets a back end multiply them as integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from ml_dtypes import float8_e4m3fn
from mlir import ir
from mlir.dialects import arith

from .._ir.types import i
from .._sizes import Shape, same
from .dtypes import FLOAT16, FLOAT32, UINT8, bits, compute_dtype, is_float
from .element import Element
from .primitives import compute, elementwise
from .tensor import Tensor, constant, full
from .window import Window


def centered(x: Tensor, zero: Tensor | None, dtype: np.dtype) -> Tensor:
    """`x - zero`. Nine bits are exact even in f16, for which products have tuned code."""
    wide, zero = compute_dtype(dtype), zero or full((), 0, x.dtype)
    return compute(x.shape, dtype, lambda x, zero: x.to(wide) - zero.to(wide), x, zero)


def _unsigned(x: Tensor) -> Tensor:
    """Signed bytes plus 128."""
    return x if x.dtype == UINT8 else elementwise(lambda x: x.to(UINT8) ^ 128, x, dtype=UINT8)


def _is_e4m3(x: Tensor, zero: Tensor | None) -> bool:
    is_centered = zero is None or (zero.array is not None and not zero.array.astype(FLOAT32).any())
    return x.dtype == float8_e4m3fn and is_centered


class Codes(NamedTuple):
    """They stand for `(values - zero) * scale`. The last two are shaped to broadcast."""

    values: Tensor
    scale: Tensor
    zero: Tensor


@dataclass(eq=False)
class Decoded(Tensor):
    """The result of a `DequantizeLinear`, which remembers its operands."""

    codes: Codes | None = None

    @classmethod
    def from_codes(cls, plain: Tensor, codes: Codes) -> Tensor:
        own = codes.values.dtype
        is_byte = _is_e4m3(codes.values, codes.zero) or (bits(own) == 8 and not is_float(own))
        is_f32 = plain.dtype == codes.scale.dtype == FLOAT32
        return cls(**vars(plain), codes=codes) if is_byte and is_f32 else plain


@dataclass(frozen=True)
class IntegerFactors:
    """`rhs` is centered. So is `lhs`, unless it can stay unsigned bytes, which stand on `zero`."""

    lhs: Tensor
    rhs: Tensor
    zero: Tensor | None = None
    scales: tuple[Tensor, ...] = ()  # of the input, and of each column
    promises: Literal["integers", "e4m3", "nothing"] = "integers"  # the others are float8

    @classmethod
    def of(cls, x: Tensor, zero: Tensor | None, weight: Tensor, weight_zero: Tensor | None) -> Self:
        rhs, zero = centered(weight, weight_zero, FLOAT16), zero or full((), 0, x.dtype)
        if is_float(x.dtype) or is_float(weight.dtype):
            are_e4m3 = _is_e4m3(x, zero) and _is_e4m3(weight, weight_zero)
            return cls(centered(x, zero, FLOAT16), rhs, promises="e4m3" if are_e4m3 else "nothing")
        if x.ssa is None or rhs.array is None or not same(zero.size, 1):
            return cls(centered(x, zero, FLOAT16), rhs)
        return cls(_unsigned(x), rhs, _unsigned(zero.scalar()))

    @classmethod
    def of_decoded(cls, x: Tensor, weight: Tensor, column_axis: int) -> Self | None:
        """None unless `x` has one scale, and the constant `weight` at most one for each column."""
        left, right = (each.codes if isinstance(each, Decoded) else None for each in (x, weight))
        if not left or not right or x.ssa is None or right.values.array is None or weight.is_empty:
            return None
        shape = (1,) * (weight.rank - right.scale.rank) + right.scale.shape
        if left.scale.rank or not same(right.scale.size, shape[column_axis]):
            return None
        factors = cls.of(left.values, left.zero, right.values, right.zero)
        return replace(factors, scales=(left.scale, right.scale.reshape((right.scale.size,))))

    def sliced(self, lhs_axis: int, rhs_axis: int, cut: range) -> Self:
        return replace(
            self, lhs=self.lhs.slice({lhs_axis: cut}), rhs=self.rhs.slice({rhs_axis: cut})
        )

    def product(self, a: Element, b: Element) -> Element:
        """Tells the back ends that they may multiply these floats as integers, or as float8."""
        array = self.rhs.array
        is_byte = array is not None and bool(np.all((array >= -128) & (array < 128)))
        for factor, size in ((a, 9), (b, 8 if is_byte else 9)):
            if factor.is_symbolic and isinstance(widening := factor.raw.value.owner, arith.ExtFOp):
                if self.promises == "integers":
                    widening.attributes["berth.integer_bits"] = ir.IntegerAttr.get(i(64), size)
                elif self.promises == "e4m3":
                    widening.attributes["berth.is_e4m3"] = ir.UnitAttr.get()
        return a.to(FLOAT32) * b

    def pad(self, window: Window, x: Tensor) -> Tensor:
        """Pads `lhs`, or a view of it, with what stands for 0."""
        if not self.zero:
            return window.pad(x, 0)
        if self.zero.uniform is not None:
            return window.pad(x, int(self.zero.uniform))
        padded = window.pad(elementwise(Element.__sub__, x, self.zero), 0)  # it wraps around
        return x if same(padded.shape, x.shape) else elementwise(Element.__add__, padded, self.zero)

    def corrected(self, total: Tensor, summed: Sequence[int], shape: Shape) -> Tensor:
        """Takes out the zero point's share, which needs the sums of `rhs` in that shape."""
        if not self.zero or self.zero.uniform == 0 or self.rhs.array is None:
            return total
        sums = constant(np.asarray(self.rhs.array.sum(tuple(summed), FLOAT32))).reshape(shape)
        share = elementwise(lambda sums, zero: sums * zero.to(FLOAT32), sums, self.zero)
        return elementwise(Element.__sub__, total, share)

    def scaled(self, total: Tensor, column_axis: int) -> Tensor:
        first, second = self.scales
        second = second.reshape((second.size, *[1] * (total.rank - 1 - total.axis(column_axis))))
        scale = compute(second.shape, FLOAT32, Element.__mul__, first, second)
        return compute(total.shape, FLOAT32, Element.__mul__, total, scale)
