"""Ops that read at positions that a tensor gives."""

from collections.abc import Mapping

import numpy as np

from ..._ir.generic import Linear, identity
from ..._sizes import Size, known, product, typical
from .. import limits, size_arrays
from ..constants import compact
from ..dtypes import INT64
from ..element import Element, check_indices, where
from ..exact_halves import halved
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import compute
from ..registry import Call, imports
from ..sizing import prefer, require, require_all, require_shape
from ..tensor import Span, Tensor, from_entries, replaced


def check_if_constant(indices: Tensor, size: Size) -> None:
    if indices.array is not None:
        check_indices(compact(indices.array), size)


def safe_index(index: Element, indices: Tensor, size: Size) -> Element:
    """An element of `indices` as a position. `check_if_constant` has seen to constant ones."""
    if indices.array is None:
        return index.checked_index(size)
    index = index.to(INT64)
    return where(index < 0, index + size, index)


def remap(x: Tensor, sources: Mapping[int, Tensor]) -> Tensor:
    """Takes these positions, which must be in range, on each of some axes."""
    runs = {axis: _as_span(at, x.shape[axis]) for axis, at in sources.items()}
    x = x.slice({axis: run for axis, run in runs.items() if run})
    tables = {axis: sources[axis] for axis, run in runs.items() if not run}
    if not tables:
        return x
    shape = [tables[dim].size if dim in tables else size for dim, size in enumerate(x.shape)]
    at = [
        Read(tables[d], (e,)) if d in tables else Position(e)
        for d, e in enumerate(identity(x.rank))
    ]
    return compute(shape, x.dtype, lambda table, *at: table(*at), Lookup(x), *at)


def take(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    size, shape = data.shape[axis], replaced(data.shape, axis, *indices.shape)
    check_if_constant(indices, size)
    if run := _as_span(indices, size):
        return data.slice({axis: run}).reshape(shape)
    is_small = known(product(shape) <= size_arrays.MAX_ENTRIES)
    if data.entries is not None and indices.array is not None and is_small:
        taken = data.entries.take(indices.array.reshape(-1), axis)
        return from_entries(taken.reshape(shape), data.dtype)
    loops = identity(len(shape))
    others = loops[:axis] + loops[axis + indices.rank :]

    def element(table: Table, index: Element, *at: Element) -> Element:
        return table(*at[:axis], safe_index(index, indices, size), *at[axis:])

    chosen = Read(indices, loops[axis : axis + indices.rank])
    table = Lookup(data if indices.ssa is None else halved(data))
    return compute(shape, data.dtype, element, table, chosen, *map(Position, others))


def _as_span(indices: Tensor, size: Size) -> Span | None:
    """Constant indices that ascend evenly are a slice, which costs nothing. So is one size."""
    if indices.entries is not None and indices.entries.size == 1:
        (index,) = indices.sizes()
        if not (typical(index) >= 0 and prefer(index >= 0)):
            return None
        require(index < size, f"index {index} is out of range for an axis of {size}")
        return Span(index, 1)
    if indices.array is None or not 0 < indices.array.size <= limits.MAX_FOLDED_STEPS:
        return None
    flat = indices.array.reshape(-1).astype(int)
    flat = flat % size if isinstance(size, int) else flat
    first, last = int(flat[0]), int(flat[-1])
    step = int(flat[1]) - first if len(flat) > 1 else 1
    if step <= 0 or first < 0 <= last or (np.diff(flat) != step).any():
        return None
    return Span(first + size if first < 0 else first, len(flat), step)


@imports("Gather")
def gather(call: Call, data: Tensor, indices: Tensor) -> Tensor:
    return take(data, data.axis(call["axis"]), indices)


def check_within(indices: Tensor, data: Tensor, axis: int) -> None:
    """For the ops whose indices have an element per position, on all axes but one."""
    sizes = zip(replaced(indices.dims(data.rank), axis), replaced(data.shape, axis), strict=True)
    require_all(
        (used <= size for used, size in sizes),
        f"indices of shape {list(indices.shape)} don't fit data of shape {list(data.shape)}",
    )
    check_if_constant(indices, data.shape[axis])


@imports("GatherElements")
def gather_elements(call: Call, data: Tensor, indices: Tensor) -> Tensor:
    axis = data.axis(call["axis"])
    check_within(indices, data, axis)

    def element(table: Table, index: Element, *at: Element) -> Element:
        return table(*replaced(at, axis, safe_index(index, indices, data.shape[axis])))

    return compute(indices.shape, data.dtype, element, Lookup(data), indices, *positions(data.rank))


def index_tuples(indices: Tensor, data: Tensor, first: int) -> list[Read]:
    """The coordinates in the last axis of `indices`, which address `data` from axis `first`."""
    require(
        0 <= first < indices.rank and first + int(indices.shape[-1]) <= data.rank,
        f"indices of shape {list(indices.shape)} don't fit data of shape {list(data.shape)}",
    )
    last, reads = indices.rank - 1, []
    for number in range(indices.shape[-1]):
        if indices.array is not None:
            check_if_constant(indices.select(last, number), data.shape[first + number])
        reads.append(Read(indices, (*identity(last), Linear((), number))))
    return reads


@imports("GatherND")
def gather_nd(call: Call, data: Tensor, indices: Tensor) -> Tensor:
    batch = call.get("batch_dims", 0)
    coordinates = index_tuples(indices, data, batch)
    require_shape(
        indices.shape[:batch], data.shape[:batch], "its operands' batch dimensions differ"
    )
    depth, outer = len(coordinates), indices.shape[:-1]
    shape = outer + data.shape[batch + depth :]
    at = positions(len(shape))

    def element(table: Table, *at: Element) -> Element:
        chosen = (
            safe_index(at[dim], indices, data.shape[dim]) for dim in range(batch, batch + depth)
        )
        return table(*at[:batch], *chosen, *at[batch + depth :])

    leading, trailing = at[:batch], at[len(outer) :]
    return compute(shape, data.dtype, element, Lookup(data), *leading, *coordinates, *trailing)
