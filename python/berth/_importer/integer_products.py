"""Products of quantised bytes, in the form that lets a back end multiply them as integers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from mlir import ir
from mlir.dialects import arith

from .._ir.types import i
from .._sizes import same
from .dtypes import FLOAT16, FLOAT32, bits, compute_dtype, is_float
from .element import Element
from .primitives import Payload, compute
from .tensor import Tensor, full


def centered(x: Tensor, zero: Tensor | None, dtype: np.dtype) -> Tensor:
    """`x - zero`. Nine bits are exact even in f16, for which products have tuned code."""
    wide, zero = compute_dtype(dtype), zero or full((), 0, x.dtype)
    return compute(x.shape, dtype, lambda x, zero: x.to(wide) - zero.to(wide), x, zero)


def integer_product(lhs_zero: Tensor | None, rhs: Tensor) -> Payload:
    """Multiplies centered bytes, and tells the back ends that they may do so as integers."""
    is_byte = rhs.array is not None and bool(np.all((rhs.array >= -128) & (rhs.array < 128)))
    left, right = {"berth.integer_bits": 9}, {"berth.integer_bits": 8 if is_byte else 9}
    if lhs_zero is None or same(lhs_zero.size, 1):
        left["berth.integer_span"] = 255

    def product(a: Element, b: Element) -> Element:
        for factor, promises in ((a, left), (b, right)):
            if factor.is_symbolic and isinstance(widening := factor.raw.value.owner, arith.ExtFOp):
                for name, value in promises.items():
                    widening.attributes[name] = ir.IntegerAttr.get(i(64), value)
        return a * b

    return product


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
        is_byte = bits(codes.values.dtype) == 8 and not is_float(codes.values.dtype)
        is_f32 = plain.dtype == codes.scale.dtype == FLOAT32
        return cls(**vars(plain), codes=codes) if is_byte and is_f32 else plain


@dataclass(frozen=True)
class IntegerFactors:
    """A product of two decoded tensors is that of their centered codes, times their scales."""

    lhs: Tensor
    rhs: Tensor
    product: Payload
    scales: tuple[Tensor, Tensor]

    @classmethod
    def of(cls, x: Tensor, weight: Tensor, column_axis: int) -> Self | None:
        """None unless `x` has one scale, and the constant `weight` at most one for each column."""
        left, right = (each.codes if isinstance(each, Decoded) else None for each in (x, weight))
        if not left or not right or x.ssa is None or right.values.array is None or weight.is_empty:
            return None
        shape = (1,) * (weight.rank - right.scale.rank) + right.scale.shape
        if left.scale.rank or not same(right.scale.size, shape[column_axis]):
            return None
        lhs, rhs = (centered(codes.values, codes.zero, FLOAT16) for codes in (left, right))
        scales = left.scale, right.scale.reshape((right.scale.size,))
        return cls(lhs, rhs, integer_product(left.zero, rhs), scales)

    def scaled(self, total: Tensor, column_axis: int) -> Tensor:
        first, second = self.scales
        second = second.reshape((second.size, *[1] * (total.rank - 1 - total.axis(column_axis))))
        scale = compute(second.shape, FLOAT32, Element.__mul__, first, second)
        return compute(total.shape, FLOAT32, Element.__mul__, total, scale)
