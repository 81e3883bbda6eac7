"""Packings that only cut a weight's axes into tiles, so that every element still has an address."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

TILES = "tiles"  # the recipe whose parameters are digits, outermost first


class Digit(NamedTuple):
    """One axis of the packed array: it counts `position[axis] // unit % extent`.

    The highest digit of an axis may reach past its end, and that part holds zeros.
    """

    axis: int
    unit: int
    extent: int


def as_parameters(digits: Sequence[Digit]) -> tuple[int, ...]:
    return tuple(number for digit in digits for number in digit)


def read_digits(parameters: Sequence[int]) -> list[Digit]:
    return [Digit(*parameters[first : first + 3]) for first in range(0, len(parameters), 3)]


def padded_shape(rank: int, digits: Sequence[Digit]) -> tuple[int, ...]:
    return tuple(prod(d.extent for d in digits if d.axis == axis) for axis in range(rank))


def are_tiles_of(shape: Sequence[int], parameters: Sequence[int]) -> bool:
    """Whether the parameters give each element of that shape a place of its own."""
    if len(parameters) % 3:
        return False
    reached = dict.fromkeys(range(len(shape)), 1)
    for axis, unit, extent in sorted(read_digits(parameters)):
        if reached.get(axis) != unit or extent < 1:
            return False
        reached[axis] *= extent
    return all(reached[axis] >= size for axis, size in enumerate(shape))


def pack_tiles(array: np.ndarray, *parameters: int) -> np.ndarray:
    digits, bits = read_digits(parameters), array.view(f"u{array.itemsize}")
    if (shape := padded_shape(array.ndim, digits)) != array.shape:
        bits = np.pad(bits, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])
    strides = [bits.strides[digit.axis] * digit.unit for digit in digits]
    tiles = np.lib.stride_tricks.as_strided(bits, [digit.extent for digit in digits], strides)
    return tiles.view(array.dtype)


def tiles_nbytes(shape: Sequence[int], itemsize: int, *parameters: int) -> int:
    return prod(parameters[2::3]) * itemsize
