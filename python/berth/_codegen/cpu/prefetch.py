"""Software prefetches. They never fault, so their addresses may lie outside the buffer."""

from collections.abc import Callable

from mlir.dialects import memref

from ..._ir.generic import Linear
from ..._ir.types import itemsize
from ..._sizes import Size, ceil_div, minimum
from .place import Place

_LINE_BYTES = 64
STREAMS = 4  # a core reads memory half as fast again from several places as from one
_STREAM_BYTES = 2048  # far enough ahead to cover the latency of DRAM


def prefetch(place: Place, count: int) -> None:
    """Asks for `count` consecutive elements, in the second-level cache."""
    buffer = place.buffer
    for offset in range(0, count, _LINE_BYTES // itemsize(buffer.element)):
        index = buffer.variables.value(place.address + offset)
        memref.prefetch(
            buffer.flat, [index.value], is_write=False, locality_hint=2, is_data_cache=True
        )


def spread_prefetch(
    start: Place, count: int, turn: Linear, turns: Size, steps: int
) -> Callable[[Linear, int], None]:
    """For `multiply`: fetches `count` elements evenly over `turns` tiles of `steps` steps each."""
    line: Size = _LINE_BYTES // itemsize(start.buffer.element)
    share = ceil_div(count, turns)
    pace = ceil_div(share, steps)
    stride = minimum(line, pace)

    def fetch(first: Linear, length: int) -> None:
        if isinstance(pace, int):
            prefetch(start + turn * share + first * pace, length * pace)
            return
        # The code can't grow with the pace: a few tiles fetch only the start, a line at each step.
        for step in range(length):
            prefetch(start + (turn * steps + first + step) * stride, 1)

    return fetch


def stream_prefetch(panel: Place, width: int) -> Callable[[Linear, int], None]:
    """For `multiply`: stays a little ahead in a panel that is read just once."""
    ahead = panel + _STREAM_BYTES // itemsize(panel.buffer.element)
    return lambda first, length: prefetch(ahead + first * width, length * width)
