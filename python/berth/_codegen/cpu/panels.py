"""Weights packed into panels: a tile's columns side by side, for one step after another."""

from collections.abc import Sequence

import numpy as np

from ..._ir.contraction import Contraction, Factor
from ..._ir.generic import loop
from ..._ir.layout import Packing
from ..._sizes import Shape, ceil_div, product
from ..._tiles import Digit
from ..._weights import RECIPES, Recipe
from ..backend import Site


def _pack(array: np.ndarray, width: int, batch_rank: int, *order: int) -> np.ndarray:
    """`[*batch, column, *steps]`, once in `order`, becomes `[*batch, panel, *steps, lane]`."""
    array = array.transpose(order)
    batch, (columns, *steps) = array.shape[:batch_rank], array.shape[batch_rank:]
    if columns % width:
        padded = np.zeros_like(array, shape=(*batch, ceil_div(columns, width) * width, *steps))
        padded[tuple(map(slice, array.shape))] = array
        array = padded
    return np.moveaxis(array.reshape(*batch, -1, width, *steps), batch_rank + 1, -1)


def _nbytes(shape: Shape, itemsize: int, width: int, batch_rank: int, *order: int) -> int:
    columns = shape[order[batch_rank]]
    return int(product(shape) // columns * ceil_div(columns, width)) * width * itemsize


def _digits(
    shape: tuple[int, ...], _: int, width: int, batch_rank: int, *order: int
) -> list[Digit]:
    digits, column = [Digit(axis, 1, shape[axis]) for axis in order], order[batch_rank]
    digits[batch_rank] = Digit(column, width, ceil_div(shape[column], width))
    return [*digits, Digit(column, 1, width)]


RECIPES["panels"] = Recipe(_pack, _nbytes, _digits)


def panel_packing(
    site: Site, factor: Factor, width: int, batch: Sequence[int], column: int, steps: Sequence[int]
) -> Packing | None:
    """The packing with those loops; None if the factor is no weight, or they don't index it."""
    number = factor.argument
    uses = list(factor.source.uses)
    if number >= len(site.inputs) or not site.inputs[number].is_weight:
        return None
    shape, loops = site.inputs[number].layout.shape, (*batch, column, *steps)
    if not all(isinstance(size, int) for size in (*shape, *site.inputs[number].layout.strides)):
        return None
    moving = {at: dim for dim, at in enumerate(factor.access) if shape[dim] > 1}
    if factor.is_padded or len(uses) > 1 or set(moving) != set(map(loop, loops)):
        return None
    order = [moving[loop(each)] for each in loops]
    units = [dim for dim, size in enumerate(shape) if size == 1]
    if len(order + units) < len(shape):
        return None
    return Packing("panels", (width, len(batch), *order, *units))


def step_order(contraction: Contraction) -> list[int]:
    """The summed loops with a window's first, so that channels-last inputs are read in order."""
    windows = {n for at in contraction.lhs.access if len(at.terms) > 1 for n in at.loops}
    return sorted(contraction.k, key=lambda number: number not in windows)
