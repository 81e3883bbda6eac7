"""Allocations as the packer sees them."""

from collections.abc import Callable

from berth._ir.layout import span_bytes
from berth._plan import aligned
from berth._sizes import Size, typical

from ._aliases import AliasAnalysis, RootBuffer

# The packer's effort in a compile: a fraction of a second, spent only above the lower bound.
EFFORT = 0.1

Rectangle = tuple[int, int, int]


def rectangles(
    aliases: AliasAnalysis, value: Callable[[Size], int] = typical
) -> dict[RootBuffer, Rectangle]:
    """The lifetime and aligned size of each allocation that is used."""
    return {
        buffer: (*_times(buffer), aligned(max(value(span_bytes(buffer.root)), 0)))
        for buffer in aliases.buffers
        if buffer.is_allocation and buffer.accesses
    }


def _times(buffer: RootBuffer) -> tuple[int, int]:
    return buffer.lifetime.start, buffer.lifetime.stop
