"""Pad."""

from ..._ir.generic import loop
from ..._sizes import Size, maximum, same
from .. import structure
from ..dtypes import BOOL, INT64
from ..element import Element, where
from ..operands import Position
from ..primitives import compute, elementwise
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor, full, normalize_axes
from .gather import remap
from .shapes import sizes_of


@imports("Pad")
def pad(
    call: Call,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    dims = normalize_axes(axes.numbers() if axes else range(x.rank), x.rank)
    amounts = sizes_of(call, "pads", pads)
    require(len(amounts) == 2 * len(dims), f"it has {len(amounts)} pads for {len(dims)} axes")
    low: list[Size] = [0] * x.rank
    high: list[Size] = [0] * x.rank
    for dim, before, after in zip(dims, amounts[: len(dims)], amounts[len(dims) :], strict=True):
        low[dim], high[dim] = before, after
    mode = call.one_of("mode", "constant", "edge", "reflect", "wrap")
    value = value.scalar() if value and not value.is_empty else None
    if mode == "constant" and (not value or value.array is not None):
        return structure.pad(x, low, high, value.number() if value else call.get("value", 0))
    if mode == "constant" and value:
        inside = structure.pad(full(x.shape, True, BOOL), low, high)
        return elementwise(where, inside, structure.pad(x, low, high), value, dtype=x.dtype)
    x, low, high = structure.crop(x, low, high)
    padded = (dim for dim in dims if not same((low[dim], high[dim]), (0, 0)))
    return remap(x, {dim: _sources(x.shape[dim], low[dim], high[dim], mode) for dim in padded})


def _sources(size: Size, low: Size, high: Size, mode: str) -> Tensor:
    require(size, f"an empty axis can't be padded in mode {mode}")

    def source(at: Element) -> Element:
        if mode == "edge":
            return at.clamp(0, size - 1)
        if mode == "wrap":
            return (at % size + size) % size
        period = maximum(2 * size - 2, 1)
        phase = abs(at) % period
        return phase.minimum(period - phase)

    return compute([low + size + high], INT64, source, Position(loop(0) + -low))
