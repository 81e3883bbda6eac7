"""The primitives that are ops of their own: pad, concat, scan, scatter and top-k."""

from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import tensor as tensor_dialect

from .._ir import ops
from .._ir.buffers import number
from .._ir.generic import loop
from .._ir.padding import build_pad
from .._ir.scalar import Scalar
from .._ir.types import element_type, i, tensor_type
from .._sizes import (
    Size,
    equals,
    indicator,
    is_empty,
    is_late,
    known,
    maximum,
    minimum,
    product,
    same,
    typical,
)
from . import limits, size_arrays
from .constants import as_bits, may_fold
from .dtypes import BOOL, INT64, NATIVE_TYPES, UINT8, compute_dtype
from .element import Element
from .operands import Lookup, Position
from .primitives import Monoid, compute, stored_as
from .sizing import any_open, assume, is_zero, prefer, require, require_filled
from .storage import load, store
from .tensor import Span, Tensor, constant, from_entries, from_ssa, full, replaced


def pad(x: Tensor, low: Sequence[Size], high: Sequence[Size], value: float = 0) -> Tensor:
    """Negative amounts crop."""
    shape = [a + size + b for a, size, b in zip(low, x.shape, high, strict=True)]
    limits.check_shape(shape)
    x, low, high = crop(x, low, high)
    if x.is_empty:
        return full(shape, value, x.dtype)
    padded = [dim for dim in range(x.rank) if not same((low[dim], high[dim]), (0, 0))]
    if not padded:
        return x.conformed(shape)
    if not any_open(*shape, *low) and (arrays := _foldable(product(shape), x)):
        array = np.full(shape, value, x.dtype)
        array[tuple(slice(a, a + n) for a, n in zip(low, x.shape, strict=True))] = arrays[0]
        return constant(array)
    if not all(prefer(x.shape[dim] > 0, changes_shapes=False) for dim in padded):
        # The source of a `tensor.pad` may not be empty, but a part of a concat may.
        for dim in padded:
            sides = [full(replaced(x.shape, dim, n[dim]), value, x.dtype) for n in (low, high)]
            x = concat([sides[0], x, sides[1]], dim)
        return x.conformed(shape)
    if x.dtype not in NATIVE_TYPES:
        value = as_bits(np.array(value, x.dtype)).item()
    result = build_pad(x.materialize(), low, high, number(element_type(x.dtype), value))
    return from_ssa(result, x.dtype).conformed(shape)


def crop(
    x: Tensor, low: Sequence[Size], high: Sequence[Size]
) -> tuple[Tensor, list[Size], list[Size]]:
    """Applies the negative amounts of a padding, and gives those that are left to do."""
    before, after = ([_positive_part(n) for n in amounts] for amounts in (low, high))
    spans = {}
    for dim, size in enumerate(x.shape):
        start, cut = before[dim] - low[dim], after[dim] - high[dim]
        if same((start, cut), (0, 0)):
            continue
        length, total = size - start - cut, low[dim] + size + high[dim]
        if is_late(length) and not known(length >= 0):
            # The data may crop more than there is, and so some of the other side's padding.
            start, length = minimum(start, size), maximum(length, 0)
            before[dim] = minimum(before[dim], total)
            after[dim] = total - length - before[dim]
        elif not assume(length >= 0):
            length = 0
        spans[dim] = Span(start, length)
    return x.slice(spans), before, after


def _positive_part(amount: Size) -> Size:
    usual = amount >= 0 if typical(amount) >= 0 else amount <= 0
    prefer(usual)
    return maximum(amount, 0)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """As in ONNX Runtime, the other sizes of an empty part don't matter."""
    first = next((part for part in parts if not part.is_empty), parts[0])
    for part in parts:
        require(part.dtype == first.dtype, f"{first.dtype} and {part.dtype} can't be joined")
    joined = [_joinable(part, first, axis) for part in parts]
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in joined if part))
    limits.check_shape(shape)
    parts = [part for part in joined if part and not part.is_empty]
    if len(parts) <= 1:
        return parts[0] if parts else full(shape, 0, first.dtype)
    listed = [part.listed for part in parts if part.listed is not None]
    if len(listed) == len(parts):
        if arrays := _foldable(product(shape), *parts):
            return constant(np.concatenate(arrays, axis))
        if product(shape) <= size_arrays.MAX_ENTRIES:
            entries = np.concatenate([values.astype(object) for values in listed], axis)
            return from_entries(entries, first.dtype)
    result = tensor_type(shape, element_type(first.dtype))
    values = [part.materialize() for part in parts]
    return from_ssa(tensor_dialect.ConcatOp(result, axis, values).result, first.dtype)


def _joinable(part: Tensor, first: Tensor, axis: int) -> Tensor | None:
    """The part with the other sizes of `first`, or None for an empty one that lacks them."""
    if part.rank == first.rank and same(replaced(part.shape, axis), replaced(first.shape, axis)):
        return part
    if part.is_empty and not first.is_empty:
        if part.rank != first.rank:
            return None
        # In a run where it has those sizes after all, `first` is empty too, and its length counts.
        pairs = zip(replaced(part.shape, axis), replaced(first.shape, axis), strict=True)
        length = part.shape[axis] * product(indicator(equals(*pair)) for pair in pairs)
        shape = replaced(first.shape, axis, length)
        return None if known(equals(length, 0)) else full(shape, 0, part.dtype)
    message = f"{list(first.shape)} and {list(part.shape)} can't be joined on axis {axis}"
    require(part.rank == first.rank, message)
    lengths, shape = (
        (part.shape[axis], first.shape[axis]),
        replaced(first.shape, axis, part.shape[axis]),
    )
    for own, size in zip(part.shape, shape, strict=True):
        if any_open(*lengths) and not known(product(lengths) > 0) and not known(equals(own, size)):
            require(equals((own - size) * product(lengths), 0), message)
            if not assume(equals(own, size)) and any(map(is_zero, lengths)):
                return None
    return part.conformed(shape, message)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    require(all(part.rank >= axis for part in parts), "the tensors to stack differ in rank")
    for part in parts:
        part.conformed(parts[0].shape, "the tensors to stack differ in shape")
    return concat([part.unsqueeze(axis) for part in parts], axis)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Strides are never negative, so this is a kernel and not a view."""
    axes = [axis for axis in axes if not known(x.shape[axis] <= 1)]
    if not axes or x.fill is not None:
        return x
    if x.array is not None:
        return constant(np.flip(x.array, tuple(axes)))
    if x.entries is not None:
        return from_entries(np.flip(x.entries, tuple(axes)), x.dtype)
    at = [loop(d) * -1 + (n - 1) if d in axes else loop(d) for d, n in enumerate(x.shape)]
    return compute(x.shape, x.dtype, lambda table, *p: table(*p), Lookup(x), *map(Position, at))


def scan(x: Tensor, axis: int, monoid: Monoid, *, exclusive: bool, reverse: bool) -> Tensor:
    """The running totals, in the type in which `x` is computed."""
    x = stored_as(x, compute_dtype(x.dtype))
    identity = monoid.identity(x.dtype)
    if x.is_empty:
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
    message = f"its updates have the shape {list(updates.shape)}, not {list(positions.shape)}"
    updates = updates.conformed(positions.shape, message)
    if updates.is_empty:
        return data
    require_filled(data.shape, updates.shape, "it writes an element of an empty tensor")
    if data.is_empty:
        return data
    if arrays := _foldable(maximum(data.size, updates.size), data, positions, updates):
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


def top_k(x: Tensor, axis: int, count: Size, *, smallest: bool) -> tuple[Tensor, Tensor]:
    shape = replaced(x.shape, axis, count)
    if is_empty(shape):
        return full(shape, 0, x.dtype), full(shape, 0, INT64)
    if not any_open(count) and (arrays := _foldable(x.size, x)):
        _, ranks = np.unique(arrays[0].astype(compute_dtype(x.dtype)), return_inverse=True)
        keys = ranks.reshape(x.shape) * (1 if smallest else -1)
        order = np.argsort(keys, axis, stable=True).take(range(count), axis)
        return constant(np.take_along_axis(arrays[0], order, axis)), constant(order, INT64)
    types = (tensor_type(shape, element) for element in (element_type(x.dtype), i(64)))
    unsigned = x.dtype.kind == "u"
    op = ops.TopKOp(*types, x.materialize(), axis, smallest=smallest, is_unsigned=unsigned)
    return from_ssa(op.values, x.dtype), from_ssa(op.indices, INT64)


def _foldable(steps: Size, *tensors: Tensor) -> list[np.ndarray] | None:
    arrays = [tensor.array for tensor in tensors if tensor.array is not None]
    is_constant = len(arrays) == len(tensors)
    return arrays if is_constant and may_fold(int(steps), tensors[0].dtype, *arrays) else None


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
