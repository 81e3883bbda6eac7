"""Allocations as the packer sees them."""

from berth._ir.layout import span_bytes
from berth._plan import aligned

from ._aliases import Aliases, Buffer

# The packer's effort in a compile: a fraction of a second, spent only above the lower bound.
EFFORT = 0.1


def rectangles(aliases: Aliases) -> dict[Buffer, tuple[int, int, int]]:
    """The lifetime and aligned size of each allocation that is used."""
    return {
        buffer: (buffer.lifetime.start, buffer.lifetime.stop, aligned(span_bytes(buffer.root)))
        for buffer in aliases.buffers
        if buffer.is_allocation and buffer.accesses
    }
