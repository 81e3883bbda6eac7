"""Where a session's memory comes from."""

import numbers
import weakref
from bisect import bisect_left, insort
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, runtime_checkable

from .._errors import InputError, OutOfMemoryError
from .._plan import aligned
from .devices import find_device
from .devices.base import Device
from .locks import new_lock


class Purpose(StrEnum):
    """Why a session asks for memory."""

    WEIGHT = "weight"  # kept until the last session that uses the weight closes
    SCRATCH = "scratch"  # the arena of one run
    STAGING = "staging"  # one run's inputs and outputs, where kernels can't use the caller's arrays


@runtime_checkable
class Allocator(Protocol):
    """Serves the sessions of an environment on one device. Any thread may call it at any time."""

    device: str  # the name of the device whose memory it hands out

    def allocate(self, nbytes: int, purpose: Purpose) -> int:
        """A device address that is a multiple of 64. Raises `OutOfMemoryError`."""

    def free(self, address: int) -> None:
        """Takes back what `allocate` returned."""


@dataclass(frozen=True)
class AllocatorStats:
    in_use_bytes: int  # allocated and not yet freed
    peak_bytes: int  # the most that has been in use
    weight_bytes: int  # the weights among the bytes in use
    reserved_bytes: int  # taken from the device: in use, or kept for the next run


class ArenaAllocator:
    """Keeps the blocks that runs give back, so that a steady run asks the device for nothing.

    It never holds more than `limit_bytes` of the device's memory.
    """

    def __init__(self, device: str = "cpu", limit_bytes: int | None = None) -> None:
        if limit_bytes is not None and (
            not isinstance(limit_bytes, numbers.Real) or not limit_bytes >= 0
        ):
            raise InputError(f"limit_bytes must be a number of bytes, not {limit_bytes!r}")
        self._device = find_device(device)
        self.device = self._device.name
        self._limit = limit_bytes
        self._lock = new_lock()
        self._lent: dict[int, tuple[int, int, bool]] = {}  # requested, capacity, is a weight
        self._idle: list[tuple[int, int]] = []  # capacity and address, in order
        self._in_use = self._peak = self._weights = self._reserved = 0
        weakref.finalize(self, _free_blocks, self._device, self._idle).atexit = False

    def allocate(self, nbytes: int, purpose: Purpose) -> int:
        if nbytes < 0:
            raise InputError(f"can't allocate {nbytes} bytes")
        is_weight, idle = purpose == "weight", self._idle
        with self._lock:
            place = bisect_left(idle, (nbytes, 0))
            if not is_weight and place < len(idle) and idle[place][0] <= 2 * aligned(nbytes):
                capacity, address = idle.pop(place)
            else:
                if not is_weight:
                    # The new block will serve whatever these did.
                    self._release(bisect_left(idle, (nbytes // 2, 0)), place)
                capacity = aligned(nbytes or 1)
                address = self._reserve(capacity, purpose)
            self._lent[address] = nbytes, capacity, is_weight
            self._in_use += nbytes
            if is_weight:
                self._weights += nbytes
            if self._in_use > self._peak:
                self._peak = self._in_use
        return address

    def free(self, address: int) -> None:
        with self._lock:
            if address not in self._lent:
                raise InputError(f"the address {address!r} is not in use from this allocator")
            nbytes, capacity, is_weight = self._lent.pop(address)
            self._in_use -= nbytes
            if is_weight:
                self._weights -= nbytes
                self._reserved -= capacity
                self._device.free(address)
            else:
                insort(self._idle, (capacity, address))

    def stats(self) -> AllocatorStats:
        with self._lock:
            return AllocatorStats(self._in_use, self._peak, self._weights, self._reserved)

    def trim(self) -> None:
        """Gives the device back every block that is not in use."""
        with self._lock:
            self._release(0, len(self._idle))

    def _reserve(self, nbytes: int, purpose: Purpose) -> int:
        if self._limit is not None and self._reserved + nbytes > self._limit:
            self.trim()
            if self._reserved + nbytes > self._limit:
                raise OutOfMemoryError(
                    f"a {purpose} request for {nbytes:,} bytes on {self.device} would pass the "
                    f"allocator's limit of {self._limit:,}, as {self._reserved:,} are in use; "
                    "raise limit_bytes or close other sessions"
                )
        try:
            address = self._device.allocate(nbytes)
        except OutOfMemoryError:
            self.trim()
            address = self._device.allocate(nbytes)
        self._reserved += nbytes
        return address

    def _release(self, begin: int, end: int) -> None:
        blocks = self._idle[begin:end]
        del self._idle[begin:end]
        self._reserved -= sum(capacity for capacity, _ in blocks)
        _free_blocks(self._device, blocks)


def _free_blocks(device: Device, blocks: list[tuple[int, int]]) -> None:
    for _, address in blocks:
        device.free(address)
