"""The primitives that are ops of their own: pad, concat, scan, scatter and top-k."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from mlir import ir
from mlir.dialects import tensor as tensor_dialect

from .._ir import ops, scalar
from .._ir.buffers import number
from .._ir.generic import loop
from .._ir.scalar import Scalar
from .._ir.types import element_type, i, index
from . import limits
from .constants import as_bits, may_fold
from .dtypes import BOOL, INT64, NATIVE_TYPES, UINT8, compute_dtype
from .element import Element
from .faults import require
from .operands import Lookup, Position
from .primitives import Monoid, compute, stored_as
from .storage import load, store
from .tensor import Tensor, constant, from_ssa, full, replaced


def pad(x: Tensor, low: Sequence[int], high: Sequence[int], value: float = 0) -> Tensor:
    """Negative amounts crop."""
    sides = list(zip(low, x.shape, high, strict=True))
    shape = [sum(side) for side in sides]
    limits.check_shape(shape)
    x = x.slice({d: range(max(-a, 0), n - max(-b, 0)) for d, (a, n, b) in enumerate(sides)})
    if not x.size:
        return full(shape, value, x.dtype)
    low, high = [max(a, 0) for a in low], [max(b, 0) for b in high]
    if not any(low + high):
        return x
    if arrays := _foldable(prod(shape), x):
        padded = np.full(shape, value, x.dtype)
        padded[tuple(slice(a, a + n) for a, n in zip(low, x.shape, strict=True))] = arrays[0]
        return constant(padded)
    if x.dtype not in NATIVE_TYPES:
        value = as_bits(np.array(value, x.dtype)).item()
    element = element_type(x.dtype)
    op = tensor_dialect.PadOp(
        ir.RankedTensorType.get(shape, element), x.materialize(), [], [], low, high
    )
    with ir.InsertionPoint(op.region.blocks.append(*[index()] * x.rank)):
        tensor_dialect.YieldOp(scalar.constant(value, element).value)
    return from_ssa(op.result, x.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    for part in parts:
        require(
            part.rank == first.rank and replaced(part.shape, axis) == replaced(first.shape, axis),
            f"{list(first.shape)} and {list(part.shape)} can't be joined on axis {axis}",
        )
        require(part.dtype == first.dtype, f"{first.dtype} and {part.dtype} can't be joined")
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    limits.check_shape(shape)
    parts = [part for part in parts if part.size]
    if len(parts) <= 1:
        return parts[0] if parts else full(shape, 0, first.dtype)
    if arrays := _foldable(prod(shape), *parts):
        return constant(np.concatenate(arrays, axis))
    result = ir.RankedTensorType.get(shape, element_type(first.dtype))
    values = [part.materialize() for part in parts]
    return from_ssa(tensor_dialect.ConcatOp(result, axis, values).result, first.dtype)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    require(all(part.rank >= axis for part in parts), "the tensors to stack differ in rank")
    return concat([part.unsqueeze(axis) for part in parts], axis)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Strides are never negative, so this is a kernel and not a view."""
    axes = [axis for axis in axes if x.shape[axis] > 1]
    if not axes:
        return x
    if x.array is not None:
        return constant(np.flip(x.array, tuple(axes)))
    at = [loop(d) * -1 + (n - 1) if d in axes else loop(d) for d, n in enumerate(x.shape)]
    return compute(x.shape, x.dtype, lambda table, *p: table(*p), Lookup(x), *map(Position, at))


def scan(x: Tensor, axis: int, monoid: Monoid, *, exclusive: bool, reverse: bool) -> Tensor:
    """The running totals, in the type in which `x` is computed."""
    x = stored_as(x, compute_dtype(x.dtype))
    identity = monoid.identity(x.dtype)
    if not x.size:
        return x
    if arrays := _foldable(x.size, x):
        line = np.moveaxis(arrays[0], axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            line = np.concatenate([np.full_like(line[:1], identity), line[:-1]])
        with np.errstate(all="ignore"):
            totals = monoid.ufunc.accumulate(line, dtype=x.dtype)
        return constant(np.moveaxis(totals[:: -1 if reverse else 1], 0, axis))
    start = number(element_type(x.dtype), identity)
    source = x.materialize()
    op = ops.ScanOp(source.type, source, axis, start, exclusive=exclusive, reverse=reverse)
    _build_combiner(op, x.dtype, monoid.combine)
    return from_ssa(op.result, x.dtype)


def scatter(
    data: Tensor,
    positions: Tensor,
    updates: Tensor,
    monoid: Monoid | None,
    independent: Sequence[int],
) -> Tensor:
    """Combines updates with the elements at row-major positions, or overwrites those.

    Updates that differ on an `independent` axis never have the same position.
    """
    require(
        positions.shape == updates.shape,
        f"its updates have the shape {list(updates.shape)}, not {list(positions.shape)}",
    )
    if not updates.size:
        return data
    if arrays := _foldable(max(data.size, updates.size), data, positions, updates):
        result = arrays[0].flatten()
        if monoid:
            with np.errstate(all="ignore"):
                monoid.ufunc.at(result, arrays[1].reshape(-1), arrays[2].reshape(-1))
        else:
            result[arrays[1].reshape(-1)] = arrays[2].reshape(-1)
        return constant(result.reshape(data.shape))
    operands = [tensor.materialize() for tensor in (updates, positions, data)]
    op = ops.ScatterOp(operands[-1].type, *operands, list(independent))
    _build_combiner(op, data.dtype, monoid.combine if monoid else None)
    return from_ssa(op.result, data.dtype)


def top_k(x: Tensor, axis: int, count: int, *, smallest: bool) -> tuple[Tensor, Tensor]:
    shape = replaced(x.shape, axis, count)
    if 0 in shape:
        return full(shape, 0, x.dtype), full(shape, 0, INT64)
    if arrays := _foldable(x.size, x):
        _, ranks = np.unique(arrays[0].astype(compute_dtype(x.dtype)), return_inverse=True)
        keys = ranks.reshape(x.shape) * (1 if smallest else -1)
        order = np.argsort(keys, axis, stable=True).take(range(count), axis)
        return constant(np.take_along_axis(arrays[0], order, axis)), constant(order, INT64)
    types = (ir.RankedTensorType.get(shape, element) for element in (element_type(x.dtype), i(64)))
    unsigned = x.dtype.kind == "u"
    op = ops.TopKOp(*types, x.materialize(), axis, smallest=smallest, is_unsigned=unsigned)
    return from_ssa(op.values, x.dtype), from_ssa(op.indices, INT64)


def _foldable(steps: int, *tensors: Tensor) -> list[np.ndarray] | None:
    arrays = [tensor.array for tensor in tensors if tensor.array is not None]
    is_constant = len(arrays) == len(tensors)
    return arrays if is_constant and may_fold(steps, tensors[0].dtype, *arrays) else None


def _build_combiner(
    op: ir.OpView, dtype: np.dtype, combine: Callable[[Element, Element], Element] | None
) -> None:
    """Without `combine`, the second argument replaces the first."""
    block = op.combine.blocks.append(*[element_type(dtype)] * 2)
    with ir.InsertionPoint(block):
        result = Scalar(block.arguments[1])
        if combine:
            counted = UINT8 if dtype == BOOL else dtype
            old, new = (load(Scalar(raw), counted) for raw in block.arguments)
            result = store(combine(old, new), dtype)
        ops.YieldOp([result.value])
