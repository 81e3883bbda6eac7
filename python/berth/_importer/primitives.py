"""The loop nests that nearly all ops are made of. Each folds if its operands are constant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from mlir import ir

from .._ir.buffers import number
from .._ir.generic import Access, build_parallel, build_reduction, empty, loop, splat
from .._ir.scalar import Scalar
from .._ir.types import element_type
from .._sizes import Shape, Size, is_empty
from . import limits, size_arrays
from .broadcasting import broadcast_shapes
from .constants import may_fold
from .dtypes import BOOL, UINT8, bounds, compute_dtype
from .element import Element, NeedsSize, symbolic
from .operands import Lookup, Operand, Position, Read
from .sizing import active_solver, any_open, require_filled
from .storage import load, store
from .tensor import Tensor, constant, from_ssa, full

ElementFunction = Callable[..., Element]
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


def unchanged(element: Element) -> Element:
    return element


def compute(
    shape: Sequence[Size], dtype: np.dtype, payload: ElementFunction, *operands: Operand
) -> Tensor:
    """A tensor whose every element is the payload of the operands at its position."""
    shape = tuple(shape)
    bound = _bind(shape, (), operands)
    if _has_no_steps(shape, bound):
        return full(shape, 0, dtype)
    if (folded := _fold(shape, (), dtype, payload, bound)) is not None:
        return constant(folded).broadcast(shape)
    if active_solver().is_draft:
        return from_ssa(empty(shape, element_type(dtype)), dtype)
    inputs, arguments = _prepare(bound)
    (result,) = build_parallel(
        shape, inputs, [element_type(dtype)], lambda *raws: store(payload(*arguments(raws)), dtype)
    )
    return from_ssa(result, dtype)


def elementwise(
    payload: ElementFunction, *tensors: Tensor, dtype: np.dtype | None = None
) -> Tensor:
    """Broadcasts the tensors together. The result has the first one's type unless told."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return compute(shape, tensors[0].dtype if dtype is None else dtype, payload, *tensors)


def cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    return elementwise(lambda x: x.to(dtype), tensor, dtype=dtype)


def stored_as(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """Like `cast`, but a fused kernel may skip the rounding to a 16-bit float."""
    return tensor if tensor.dtype == dtype else elementwise(unchanged, tensor, dtype=dtype)


def accumulate(
    shape: Sequence[Size],
    extents: Sequence[Size],
    dtype: np.dtype,
    monoid: Monoid,
    term: ElementFunction,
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
    if _has_no_steps(shape + extents, bound):
        return full(shape, identity, dtype)
    if (terms := _fold(shape, extents, dtype, term, bound)) is not None:
        terms = np.broadcast_to(
            terms, np.broadcast_shapes(terms.shape, (1,) * len(shape) + extents)
        )
        with np.errstate(all="ignore"):
            totals = monoid.ufunc.reduce(terms, tuple(range(-len(extents), 0)), dtype)
        return constant(totals).broadcast(shape)
    if active_solver().is_draft:
        return from_ssa(empty(shape, element_type(dtype)), dtype)
    inputs, arguments = _prepare(bound)

    def step(*raws: Scalar) -> Scalar:
        element = term(*arguments(raws[:-1])).to(dtype)
        return monoid.combine(load(raws[-1], dtype), element).raw

    initial = splat(shape, number(element_type(dtype), identity))
    return from_ssa(build_reduction(extents, inputs, [initial], step)[0], dtype)


def reduce(
    monoid: Monoid,
    axes: Sequence[int],
    term: ElementFunction,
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
        read = Read.broadcast(operand, first.shape)
        return Read(read.tensor, tuple(at.substitute(loops) for at in read.access))

    extents = [first.shape[dim] for dim in axes]
    dtype = first.dtype if dtype is None else dtype
    return accumulate(shape, extents, dtype, monoid, term, *map(bind, operands))


def contract(
    shape: Sequence[Size],
    extents: Sequence[Size],
    lhs: Read,
    rhs: Read,
    *,
    product: ElementFunction = Element.__mul__,
) -> Tensor:
    """The sum of products, in the form that the back ends' tuned emitters recognise."""
    dtype = (rhs if lhs.tensor.dtype == UINT8 else lhs).tensor.dtype  # bytes may meet floats
    return accumulate(shape, extents, dtype, SUM, product, lhs, rhs)


def _bind(shape: Shape, extents: Shape, operands: Sequence[Operand]) -> list[_Bound]:
    loops = shape + extents
    limits.check_shape(shape)
    limits.check_steps(loops)
    bound = [Read.broadcast(o, shape) if isinstance(o, Tensor) else o for o in operands]
    if is_empty(loops):
        return bound
    for table in (operand.tensor for operand in bound if isinstance(operand, Lookup)):
        require_filled(table.shape, loops, "it takes an element from an empty tensor")
    return [operand.checked(loops) if isinstance(operand, Read) else operand for operand in bound]


def _has_no_steps(loops: Shape, operands: Sequence[_Bound]) -> bool:
    """With an empty table, `_bind` has required that, though the loops' forms may not show it."""
    tables = (operand.tensor.shape for operand in operands if isinstance(operand, Lookup))
    return any(map(is_empty, (loops, *tables)))


def _fold(
    shape: Shape,
    extents: Shape,
    dtype: np.dtype,
    payload: ElementFunction,
    operands: Sequence[_Bound],
) -> np.ndarray | None:
    """The payload at all positions, but of size 1 in loops on which it doesn't depend."""
    if any(o.tensor.ssa is not None for o in operands if not isinstance(o, Position)):
        return None
    loops = shape + extents
    static = [1 if any_open(size) else int(size) for size in loops]
    moving, arrays = set(range(len(shape), len(loops))), []
    elements: dict[_Bound, np.ndarray] = {}
    for operand in operands:
        if isinstance(operand, Position):
            moving.update(operand.at.loops)
        elif (array := operand.tensor.array) is not None:
            arrays.append(array)
            if isinstance(operand, Read):
                if any_open(*(loops[n] for at in operand.access for n in at.loops)):
                    return None
                elements[operand] = operand.strided(static)
                moving.update(n for n, size in enumerate(elements[operand].shape) if size > 1)
        elif operand.tensor.fill is not None and isinstance(operand, Read):
            elements[operand] = operand.tensor.fill.reshape([1] * len(loops))
        else:
            return None
    if any_open(*(loops[n] for n in moving)):
        return None
    if not may_fold(prod(static[n] for n in moving), dtype, *arrays):
        return None

    def argument(operand: _Bound) -> Any:
        if isinstance(operand, Read):
            return load(elements[operand], operand.tensor.dtype)
        return operand.fold(static) if isinstance(operand, Position) else operand.fold()

    try:
        with np.errstate(all="ignore"):
            return store(payload(*map(argument, operands)), dtype)
    except NeedsSize:
        return None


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
        if (value := tensor.uniform) is not None:
            return lambda raws: symbolic(value, compute_dtype(tensor.dtype))
        if (entries := tensor.entries) is not None and entries.size == 1:
            return lambda raws: size_arrays.as_element(entries.item(), tensor.dtype)
        inputs.append((tensor.materialize(), operand.access))
        position = len(inputs) - 1
        return lambda raws: load(raws[position], tensor.dtype)

    sources = list(map(source, operands))
    return inputs, lambda raws: [make(raws) for make in sources]
