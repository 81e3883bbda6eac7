"""Pad."""

import numpy as np

from .. import limits, structure
from ..dtypes import BOOL
from ..element import where
from ..faults import require
from ..primitives import elementwise
from ..registry import Call, imports
from ..tensor import Tensor, full, normalize_axes
from .gather import remap
from .shapes import integers


@imports("Pad")
def pad(
    call: Call,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    dims = normalize_axes(axes.numbers() if axes else range(x.rank), x.rank)
    amounts = integers(call, "pads", pads) or []
    require(len(amounts) == 2 * len(dims), f"it has {len(amounts)} pads for {len(dims)} axes")
    low, high = [0] * x.rank, [0] * x.rank
    for dim, before, after in zip(dims, amounts[: len(dims)], amounts[len(dims) :], strict=True):
        low[dim], high[dim] = before, after
    mode = call.one_of("mode", "constant", "edge", "reflect", "wrap")
    value = value.scalar() if value and value.size else None
    if mode == "constant" and (not value or value.array is not None):
        return structure.pad(x, low, high, value.number() if value else call.get("value", 0))
    if mode == "constant" and value:
        inside = structure.pad(full(x.shape, True, BOOL), low, high)
        return elementwise(where, inside, structure.pad(x, low, high), value, dtype=x.dtype)
    x = structure.pad(x, [min(n, 0) for n in low], [min(n, 0) for n in high])
    sides = {d: (max(low[d], 0), max(high[d], 0)) for d in dims if max(low[d], high[d]) > 0}
    return remap(x, {dim: _sources(x.shape[dim], side, mode) for dim, side in sides.items()})


def _sources(size: int, side: tuple[int, int], mode: str) -> np.ndarray:
    require(size, f"an empty axis can't be padded in mode {mode}")
    limits.check_table(size + sum(side))
    return np.pad(np.arange(size), side, mode)  # type: ignore[call-overload]
