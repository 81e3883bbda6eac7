"""Ops that choose elements by their position or by a mask."""

from ..._ir.generic import identity, loop
from ..dtypes import INT64
from ..element import Element, where
from ..measuring import allow_measuring
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import cast, compute
from ..registry import Call, imports
from ..sizing import any_open, require_all
from ..tensor import Tensor, constant, normalize_axes, replaced


@imports("Trilu")
def trilu(call: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    diagonal = loop(x.axis(-1)) + loop(x.axis(-2)) * -1

    def element(x: Element, diagonal: Element, k: Element) -> Element:
        return where(diagonal >= k if call["upper"] else diagonal <= k, x, 0)

    offset = k.scalar() if k else constant(0, INT64)
    return compute(x.shape, x.dtype, element, x, Position(diagonal), offset)


@imports("OneHot")
def one_hot(call: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    if depth.ssa is not None:
        allow_measuring(depth := cast(depth, INT64), "depth")
    (axis,), (count,) = normalize_axes([call["axis"]], indices.rank + 1), depth.scalar().sizes()
    message = "it needs a positive depth and two values"
    require_all((count > 0, any_open(count) or count < 2**63), message)
    shape = (*indices.shape[:axis], count if any_open(count) else int(count), *indices.shape[axis:])
    values = values.conformed([2], message)

    def element(index: Element, at: Element, off: Element, on: Element) -> Element:
        index = index.to(INT64)
        return where(where(index < 0, index + shape[axis], index).eq(at), on, off)

    chosen, at = Read(indices, replaced(identity(len(shape)), axis)), Position(loop(axis))
    return compute(
        shape, values.dtype, element, chosen, at, values.select(0, 0), values.select(0, 1)
    )


@imports("ReverseSequence")
def reverse_sequence(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = normalize_axes([call["time_axis"], call["batch_axis"]], x.rank)
    steps = x.shape[time]

    def element(table: Table, length: Element, *at: Element) -> Element:
        length = where(length < 0, steps + 1, length).checked_index(steps + 1)
        return table(*replaced(at, time, where(at[time] < length, length - 1 - at[time], at[time])))

    length = Read(lengths, (loop(batch),))
    return compute(x.shape, x.dtype, element, Lookup(x), length, *positions(x.rank))
