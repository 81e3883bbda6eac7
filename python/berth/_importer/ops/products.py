"""Matrix products."""

from dataclasses import replace

from ..._ir.generic import broadcast_access, identity, loop
from ..._sizes import equals
from ..broadcasting import broadcast_shapes
from ..dtypes import FLOAT64, is_float
from ..element import Element
from ..exact_halves import halved
from ..integer_products import IntegerFactors
from ..operands import Read
from ..primitives import ElementFunction, compute, contract, stored_as
from ..quantized_weights import Dequantized
from ..registry import Call, imports
from ..sizing import require, require_shape
from ..tensor import Tensor, replaced


def matmul(a: Tensor, b: Tensor, product: ElementFunction = Element.__mul__) -> Tensor:
    """NumPy's `matmul`, in the type in which `a` is computed."""
    message = f"{list(a.shape)} and {list(b.shape)} can't be multiplied"
    require(a.rank and b.rank and equals(a.shape[-1], b.shape[-min(b.rank, 2)]), message)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.fitted(batch + x.shape[-2:]) for x in (a, b))
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]  # a vector has neither
    shape = batch + rows + columns
    m, n, k = (
        [loop(len(batch))] * len(rows),
        [loop(len(shape) - 1)] * len(columns),
        loop(len(shape)),
    )
    lhs = Read(a, (*broadcast_access(a.shape[:-2], batch), *m, k))
    rhs = Read(b, (*broadcast_access(b.shape[:-2], batch), k, *n))
    return contract(shape, a.shape[-1:], lhs, rhs, product=product)


def multiply_integers(integers: IntegerFactors) -> Tensor:
    a, b = integers.lhs, integers.rhs
    total, axis = matmul(a, b, integers.product), b.axis(-min(b.rank, 2))
    rows = [1] * (a.rank > 1 and b.rank > 2)
    return integers.corrected(total, [axis], replaced(b.shape, axis, *rows))


@imports("MatMul")
def matmul_(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return stored_as(_times_quantized(a, b) or matmul(a, _as_factor(b, a)), a.dtype)


def _times_quantized(a: Tensor, b: Tensor, is_transposed: bool = False) -> Tensor | None:
    order = (1, 0) if is_transposed else (0, 1)
    if b.rank == 2 and (integers := IntegerFactors.of_decoded(a, b, order[1])):
        integers = replace(integers, rhs=integers.rhs.transpose(*order))
        return integers.scaled(multiply_integers(integers), -1)
    b = b.transpose(*order) if is_transposed else b
    matrix = b.as_matrix() if isinstance(b, Dequantized) and a.ssa is not None else None
    return matrix.multiplied(a) if matrix else None


def _as_factor(weight: Tensor, other: Tensor) -> Tensor:
    return weight if other.ssa is None else halved(weight)


@imports("Gemm")
def gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if call.version < 29:
        a.dims(2)
    flip_a, flip_b = (-1 if call[name] else 1 for name in ("transA", "transB"))
    left, right = a.shape[:-2] + a.shape[-2:][::flip_a], b.dims(2)[::flip_b]
    require_shape(left[-1:], right[:1], f"{list(left)} and {list(right)} can't be multiplied")
    *outer, n, k = identity(a.rank + 1)
    lhs = Read(a, (*outer[:-1], *(*outer[-1:], k)[::flip_a]))
    product = None if call["transA"] else _times_quantized(a, b, flip_b < 0)
    product = product or contract(
        (*left[:-1], right[1]), right[:1], lhs, Read(_as_factor(b, a), (k, n)[::flip_b])
    )
    alpha, beta = call["alpha"], call["beta"]
    if c and beta:
        return compute(
            product.shape, a.dtype, lambda p, c: _scaled(p, alpha) + _scaled(c, beta), product, c
        )
    if alpha == 1:
        return stored_as(product, a.dtype)
    return compute(product.shape, a.dtype, lambda p: _scaled(p, alpha), product)


def _scaled(x: Element, factor: float) -> Element:
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) else (x.to(FLOAT64) * factor).to(x.dtype)
