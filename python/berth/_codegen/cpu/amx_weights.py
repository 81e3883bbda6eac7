"""Panels for AMX: the innermost summed loop is padded with zeros, and its steps are grouped."""

import numpy as np
from ml_dtypes import bfloat16
from mlir import ir

from ..._ir.layout import Packing
from ..._ir.types import i
from ..._sizes import Shape
from ..._tiles import Digit
from ..._weights import RECIPES, Recipe
from .amx import Factors
from .narrow import grouped

_MOVED, _CONVERTED, _PANELS = "amx-panels", "amx-converted-panels", RECIPES["panels"]


def matrix_packing(
    panels: Packing, element: ir.Type, factors: Factors, axis: int, channels: int
) -> Packing:
    """Weights of several parts stay as they are, since the parts would take more memory."""
    group = factors.group if factors.rhs_parts == 1 else 1
    keeps_bits = group == 1 or element == (i(8) if group == 4 else ir.BF16Type.get())
    return Packing(
        _MOVED if keeps_bits else _CONVERTED, (group, axis, channels, *panels.parameters)
    )


def _pack(array: np.ndarray, group: int, axis: int, channels: int, *panels: int) -> np.ndarray:
    if group > 1:
        array = array.astype(np.int8) if group == 4 else array.astype(bfloat16).view(np.int16)
    if spare := channels - array.shape[axis]:
        array = np.pad(array, [(0, spare if dim == axis else 0) for dim in range(array.ndim)])
    packed = _PANELS.pack(array, *panels)
    return packed if group == 1 else grouped(packed, group)


def _nbytes(shape: Shape, size: int, group: int, axis: int, channels: int, *panels: int) -> int:
    padded = (*shape[:axis], channels, *shape[axis + 1 :])
    return _PANELS.nbytes(padded, size if group == 1 else 4 // group, *panels)


def _digits(
    shape: tuple[int, ...], size: int, group: int, axis: int, channels: int, *panels: int
) -> list[Digit] | None:
    assert _PANELS.digits
    digits = _PANELS.digits(shape, size, *panels)
    if not digits or channels != shape[axis]:
        return None
    if group == 1:
        return digits
    *outer, lanes = (Digit(axis, group, channels // group) if d.axis == axis else d for d in digits)
    return [*outer, lanes, Digit(axis, 1, group)]


RECIPES[_MOVED] = Recipe(_pack, _nbytes, _digits)
RECIPES[_CONVERTED] = Recipe(_pack, _nbytes)
