"""Memory for the devices that use this process's."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from ..._errors import OutOfMemoryError
from ..._plan import ALIGNMENT
from .base import Device

# Larger blocks come straight from the kernel, so that freeing them shrinks the process.
_MAP_FROM_BYTES = 128 << 10
_HUGE_PAGE_BYTES = 2 << 20


def aligned_bytes(nbytes: int) -> np.ndarray:
    """Undefined bytes that start at a multiple of ALIGNMENT."""
    try:
        if nbytes < _MAP_FROM_BYTES:
            padded = np.empty(nbytes + ALIGNMENT, np.uint8)
            start = -padded.ctypes.data % ALIGNMENT
            return padded[start : start + nbytes]
        # Slack that is never touched costs nothing, and lets the block start on a huge page.
        alignment = _HUGE_PAGE_BYTES if nbytes >= _HUGE_PAGE_BYTES else mmap.PAGESIZE
        pages = mmap.mmap(-1, nbytes + alignment, flags=mmap.MAP_PRIVATE)
    except (OSError, MemoryError, OverflowError):
        raise OutOfMemoryError(f"the system has no room for {nbytes:,} bytes") from None
    padded = np.frombuffer(pages, np.uint8)
    start = -padded.ctypes.data % alignment
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, start, nbytes - nbytes % _HUGE_PAGE_BYTES)
    return padded[start : start + nbytes]


def copy_on_host(destination: int, source: int, nbytes: int, kind: str) -> None:
    ctypes.memmove(destination, source, nbytes)


class HostDevice(Device):
    """A subclass adds `name`, `takes_host_arrays`, `default_target` and `load`."""

    shares_host_memory = True

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray] = {}

    def allocate(self, nbytes: int) -> int:
        block = aligned_bytes(max(nbytes, 1))
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        del self._blocks[address]

    def upload(self, address: int, host: int, nbytes: int) -> None:
        ctypes.memmove(address, host, nbytes)

    def download(self, host: int, address: int, nbytes: int) -> None:
        ctypes.memmove(host, address, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        ctypes.memset(address, byte, nbytes)
