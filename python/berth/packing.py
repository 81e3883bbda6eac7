"""Places buffers of known lifetimes in one arena, as small as it can find."""

import math
import operator
from collections.abc import Iterable

from ._errors import InputError
from ._packing.problem import Request, most_live
from ._packing.solver import solve

__all__ = ["lower_bound", "pack"]

_MOST_BYTES = 2**60


def lower_bound(buffers: Iterable[tuple[int, int, int]]) -> int:
    """The most bytes that are live at once. No packing needs less."""
    return most_live(_read(buffers))


def pack(buffers: Iterable[tuple[int, int, int]], *, effort: float = 1.0) -> list[int]:
    """The offsets of `(start, end, size)` triples, which are half-open in time.

    Buffers that are live together don't overlap. If all sizes are multiples of some alignment, so
    are the offsets. It returns as soon as the arena equals `lower_bound`; short of that it
    searches, for a few seconds at an `effort` of 1 and not at all at 0. Effort counts steps, not
    time, so equal arguments give equal offsets on any machine.
    """
    if not (isinstance(effort, int | float) and 0 <= effort < math.inf):
        raise InputError(f"effort must be a number of at least 0, not {effort!r}")
    return solve(_read(buffers), effort)


def _read(buffers: Iterable[tuple[int, int, int]]) -> list[Request]:
    if not isinstance(buffers, Iterable):
        raise InputError(f"buffers must be (start, end, size) triples, not {buffers!r}")
    triples = []
    for number, buffer in enumerate(buffers):
        try:
            start, end, size = map(operator.index, buffer)
        except (TypeError, ValueError):
            raise InputError(
                f"buffer {number} must be three whole numbers (start, end, size), not {buffer!r}"
            ) from None
        if end < start or size < 0:
            fault = "ends before it starts" if end < start else "has a negative size"
            raise InputError(f"buffer {number} {fault}: {buffer!r}")
        triples.append((start, end, size))
    if sum(size for _, _, size in triples) > _MOST_BYTES:
        raise InputError("the buffers' sizes add up to more than 2 ** 60")
    return triples
