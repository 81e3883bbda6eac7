"""Where a session's memory comes from."""

import math
import numbers
import weakref
from bisect import insort
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol, runtime_checkable

from .._errors import InputError, OutOfMemoryError
from .._plan import aligned
from .devices import find_device
from .devices.base import Device
from .locks import new_lock
from .purpose import Purpose
from .run import Run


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


@dataclass(slots=True, eq=False)
class _Block:
    address: int
    capacity: int
    nbytes: int  # that were last asked for
    user: Run  # the block is idle once this has ended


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
        self._blocks: list[_Block] = []  # the smallest comes first
        # Weights and states go straight back to the device. These are their bytes and purposes.
        self._lasting: dict[int, tuple[int, Purpose]] = {}
        self._peak = self._lasting_bytes = self._lasting_capacity = 0
        weakref.finalize(self, _free_idle, self._device, self._blocks).atexit = False

    def allocate(self, nbytes: int, purpose: Purpose) -> int:
        if nbytes < 0:
            raise InputError(f"can't allocate {nbytes} bytes")
        if purpose not in (Purpose.WEIGHT, Purpose.STATE):
            return self._lend(nbytes, purpose, Run())
        with self._lock:
            capacity = aligned(nbytes or 1)
            address = self._reserve(capacity, purpose)
            self._lasting[address] = nbytes, purpose
            self._lasting_bytes += nbytes
            self._lasting_capacity += capacity
            self._peak = max(self._peak, self._in_use())
        return address

    def free(self, address: int) -> None:
        with self._lock:
            if address in self._lasting:
                nbytes, _ = self._lasting.pop(address)
                self._lasting_bytes -= nbytes
                self._lasting_capacity -= aligned(nbytes or 1)
                self._device.free(address)
                return
            for block in self._blocks:
                if block.address == address and block.user.is_active:
                    block.user.is_active = False
                    return
        raise InputError(f"the address {address!r} is not in use from this allocator")

    def stats(self) -> AllocatorStats:
        with self._lock:
            weights = sum(n for n, purpose in self._lasting.values() if purpose == Purpose.WEIGHT)
            return AllocatorStats(self._in_use(), self._peak, weights, self._reserved())

    def trim(self) -> None:
        """Gives the device back every block that is not in use."""
        with self._lock:
            _free_idle(self._device, self._blocks)

    def _lend(self, nbytes: int, purpose: Purpose, run: Run) -> int:
        """The block comes back when the run ends, with no call that a signal could cut short."""
        # Under a limit, a small request must not take the block that a large one will need.
        largest = math.inf if self._limit is None else 2 * aligned(nbytes)
        in_use, found = self._lasting_bytes + nbytes, None
        with self._lock:
            for block in self._blocks:
                if block.user.is_active:
                    in_use += block.nbytes
                elif not found and nbytes <= block.capacity <= largest:
                    found = block
            found = found or self._add_block(nbytes, purpose, run)
            found.nbytes, found.user = nbytes, run
            if in_use > self._peak:
                self._peak = in_use
        return found.address

    def _add_block(self, nbytes: int, purpose: Purpose, run: Run) -> _Block:
        """It takes the place of the largest idle block that is too small."""
        capacity = aligned(nbytes or 1)
        small = [b for b in self._blocks if b.capacity < nbytes and not b.user.is_active]
        address = 0
        if small:
            self._blocks.remove(outgrown := small[-1])
            self._device.free(outgrown.address)
            # Room to spare, so that sizes which creep up don't each need a new block.
            roomy = aligned(outgrown.capacity * 5 // 4)
            if self._limit is None and roomy > capacity:
                with suppress(OutOfMemoryError):
                    address, capacity = self._device.allocate(roomy), roomy
        block = _Block(address or self._reserve(capacity, purpose), capacity, nbytes, run)
        insort(self._blocks, block, key=attrgetter("capacity"))
        return block

    def _in_use(self) -> int:
        return self._lasting_bytes + sum(b.nbytes for b in self._blocks if b.user.is_active)

    def _reserved(self) -> int:
        return self._lasting_capacity + sum(block.capacity for block in self._blocks)

    def _reserve(self, nbytes: int, purpose: Purpose) -> int:
        if self._limit is not None and self._reserved() + nbytes > self._limit:
            self.trim()
            if self._reserved() + nbytes > self._limit:
                raise OutOfMemoryError(
                    f"a {purpose} request for {nbytes:,} bytes on {self.device} would pass the "
                    f"allocator's limit of {self._limit:,}, as {self._reserved():,} are in use; "
                    "raise limit_bytes or close other sessions"
                )
        try:
            return self._device.allocate(nbytes)
        except OutOfMemoryError:
            self.trim()
            return self._device.allocate(nbytes)


def _free_idle(device: Device, blocks: list[_Block]) -> None:
    for block in [block for block in blocks if not block.user.is_active]:
        blocks.remove(block)
        device.free(block.address)
