"""The loop nests that nearly all ops are made of. Each folds if its operands are constant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from mlir import ir

from .._ir.buffers import number
from .._ir.generic import Access, build_parallel, build_reduction, loop, splat
from .._ir.scalar import Scalar
from .._ir.types import element_type
from . import limits
from .constants import may_fold, uniform_value
from .dtypes import BOOL, UINT8, bounds, compute_dtype, kernel_type
from .element import Element, symbolic
from .faults import require
from .operands import Lookup, Operand, Position, Read
from .storage import load, store
from .tensor import Tensor, broadcast_shapes, constant, from_ssa, full

Payload = Callable[..., Element]
_Bound = Read | Position | Lookup


@dataclass(frozen=True)
class Monoid:
    combine: Callable[[Element, Element], Element]
    identity: Callable[[np.dtype], float]
    ufunc: np.ufunc


SUM = Monoid(Element.__add__, lambda dtype: 0, np.add)
PRODUCT = Monoid(Element.__mul__, lambda dtype: 1, np.multiply)
MAXIMUM = Monoid(Element.maximum, lambda dtype: bounds(dtype)[0], np.maximum)
MINIMUM = Monoid(Element.minimum, lambda dtype: bounds(dtype)[1], np.minimum)


def same(element: Element) -> Element:
    return element


def compute(shape: Sequence[int], dtype: np.dtype, payload: Payload, *operands: Operand) -> Tensor:
    """A tensor whose every element is the payload of the operands at its position."""
    shape, dtype = tuple(shape), kernel_type(dtype)
    bound = _bind(shape, (), operands)
    if 0 in shape:
        return full(shape, 0, dtype)
    if (folded := _fold(shape, (), dtype, payload, bound)) is not None:
        return constant(np.broadcast_to(folded, shape))
    inputs, arguments = _prepare(bound)
    (result,) = build_parallel(
        shape, inputs, [element_type(dtype)], lambda *raws: store(payload(*arguments(raws)), dtype)
    )
    return from_ssa(result, dtype)


def elementwise(payload: Payload, *tensors: Tensor, dtype: np.dtype | None = None) -> Tensor:
    """Broadcasts the tensors together. The result has the first one's type unless told."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return compute(shape, tensors[0].dtype if dtype is None else dtype, payload, *tensors)


def cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    return elementwise(lambda x: x.to(dtype), tensor, dtype=dtype)


def stored_as(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """Like `cast`, but a fused kernel may skip the rounding to a 16-bit float."""
    return tensor if tensor.dtype == dtype else elementwise(same, tensor, dtype=dtype)


def accumulate(
    shape: Sequence[int],
    extents: Sequence[int],
    dtype: np.dtype,
    monoid: Monoid,
    term: Payload,
    *operands: Operand,
) -> Tensor:
    """Combines `term` over loops of `extents`, which are numbered after those of `shape`.

    The result has the type in which `dtype` is computed: f32 for f16, and uint8 for bool.
    """
    shape, extents = tuple(shape), tuple(extents)
    identity, dtype = monoid.identity(dtype), UINT8 if dtype == BOOL else compute_dtype(dtype)
    if not extents:
        return compute(shape, dtype, term, *operands)
    bound = _bind(shape, extents, operands)
    if 0 in shape + extents:
        return full(shape, identity, dtype)
    if (terms := _fold(shape, extents, dtype, term, bound)) is not None:
        terms = np.broadcast_to(
            terms, np.broadcast_shapes(terms.shape, (1,) * len(shape) + extents)
        )
        with np.errstate(all="ignore"):
            totals = monoid.ufunc.reduce(terms, tuple(range(-len(extents), 0)), dtype)
        return constant(np.broadcast_to(totals, shape))
    inputs, arguments = _prepare(bound)

    def step(*raws: Scalar) -> Scalar:
        element = term(*arguments(raws[:-1])).to(dtype)
        return monoid.combine(load(raws[-1], dtype), element).raw

    initial = splat(shape, number(element_type(dtype), identity))
    return from_ssa(build_reduction(extents, inputs, [initial], step)[0], dtype)


def reduce(
    monoid: Monoid,
    axes: Sequence[int],
    term: Payload,
    *operands: Tensor | int,
    keepdims: bool = True,
    dtype: np.dtype | None = None,
) -> Tensor:
    """Accumulates over axes of the first operand, to whose shape the others are broadcast.

    An integer among the operands stands for the position on that axis.
    """
    first = operands[0]
    assert isinstance(first, Tensor)
    axes = sorted(axes)
    kept = [dim for dim in range(first.rank) if keepdims or dim not in axes]
    shape = [1 if dim in axes else first.shape[dim] for dim in kept]
    loops = [
        loop(len(kept) + axes.index(dim) if dim in axes else kept.index(dim))
        for dim in range(first.rank)
    ]

    def bind(operand: Tensor | int) -> Operand:
        if isinstance(operand, int):
            return Position(loops[operand])
        access = Read.broadcast(operand, first.shape).access
        return Read(operand, tuple(at.substitute(loops) for at in access))

    extents = [first.shape[dim] for dim in axes]
    dtype = first.dtype if dtype is None else dtype
    return accumulate(shape, extents, dtype, monoid, term, *map(bind, operands))


def contract(
    shape: Sequence[int],
    extents: Sequence[int],
    lhs: Read,
    rhs: Read,
    *,
    product: Payload = Element.__mul__,
) -> Tensor:
    """The sum of products, in the form that the back ends' tuned emitters recognise."""
    return accumulate(shape, extents, lhs.tensor.dtype, SUM, product, lhs, rhs)


def _bind(
    shape: tuple[int, ...], extents: tuple[int, ...], operands: Sequence[Operand]
) -> list[_Bound]:
    limits.check_shape(shape)
    limits.check_steps(shape + extents)
    bound = [Read.broadcast(o, shape) if isinstance(o, Tensor) else o for o in operands]
    if 0 not in shape + extents:
        for operand in operands:
            if isinstance(operand, Read):
                operand.check(shape + extents)
            elif isinstance(operand, Lookup):
                require(operand.tensor.size, "it takes an element from an empty tensor")
    return bound


def _fold(
    shape: tuple[int, ...],
    extents: tuple[int, ...],
    dtype: np.dtype,
    payload: Payload,
    operands: Sequence[_Bound],
) -> np.ndarray | None:
    """The payload at all positions, but of size 1 in loops on which it doesn't depend."""
    tensors = [operand.tensor for operand in operands if not isinstance(operand, Position)]
    arrays = [tensor.array for tensor in tensors if tensor.array is not None]
    if len(arrays) < len(tensors):
        return None
    loops = shape + extents
    reads = {o: o.strided(loops) for o in operands if isinstance(o, Read)}
    moving = {n for array in reads.values() for n, size in enumerate(array.shape) if size > 1}
    moving.update(n for o in operands if isinstance(o, Position) for n in o.at.loops)
    moving.update(range(len(shape), len(loops)))
    if not may_fold(prod(loops[n] for n in moving), dtype, *arrays):
        return None

    def argument(operand: _Bound) -> Any:
        if isinstance(operand, Read):
            return load(reads[operand], operand.tensor.dtype)
        return operand.fold(loops) if isinstance(operand, Position) else operand.fold()

    with np.errstate(all="ignore"):
        return store(payload(*map(argument, operands)), dtype)


def _prepare(
    operands: Sequence[_Bound],
) -> tuple[list[tuple[ir.Value, Access]], Callable[[Sequence[Scalar]], list[Any]]]:
    """A generic's inputs, and a function from their elements to the payload's arguments."""
    inputs: list[tuple[ir.Value, Access]] = []

    def source(operand: _Bound) -> Callable[[Sequence[Scalar]], Any]:
        if isinstance(operand, Position):
            return lambda raws: operand.build()
        tensor = operand.tensor
        if isinstance(operand, Lookup):
            table = operand.build(tensor.materialize())
            return lambda raws: table
        if tensor.array is not None and (value := uniform_value(tensor.array)) is not None:
            return lambda raws: symbolic(value, compute_dtype(tensor.dtype))
        inputs.append((tensor.materialize(), operand.access))
        position = len(inputs) - 1
        return lambda raws: load(raws[position], tensor.dtype)

    sources = list(map(source, operands))
    return inputs, lambda raws: [make(raws) for make in sources]
