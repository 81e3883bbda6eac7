"""What sessions share: allocators, weights and threads."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from .._errors import InputError, OutOfMemoryError
from .._plan import ALIGNMENT
from .allocators import Allocator, ArenaAllocator
from .blob import Blob, chunks
from .devices import device_name
from .devices.base import Device
from .locks import new_lock
from .purpose import Purpose
from .run import Run
from .thread_pool import ThreadPool


class DeviceMemory:
    """An environment's memory on one device. It holds each weight once, while that has a user."""

    def __init__(self, device: Device, allocator: Allocator | None) -> None:
        self.device = device
        self._maps_weights = allocator is None and device.shares_host_memory
        self._allocator = ArenaAllocator(device.name) if allocator is None else allocator
        self.free = self._allocator.free
        # `lend(nbytes, purpose, run)` gives memory that `take_back(run)` frees.
        self.lend: Callable[[int, Purpose, Run], int] = (
            self._allocator._lend if type(self._allocator) is ArenaAllocator else self._lend
        )
        self._lock = new_lock()
        self._users: Counter[str] = Counter()
        self._addresses: dict[str, int] = {}
        self._mapped: dict[str, Blob] = {}

    def allocate(self, nbytes: int, purpose: Purpose) -> int:
        try:
            address = self._allocator.allocate(nbytes, purpose)
        except MemoryError:
            address = 0
        if not address:
            raise OutOfMemoryError(f"the allocator has no room for {nbytes:,} bytes")
        if isinstance(address, int | np.integer):
            if not int(address) % ALIGNMENT:
                return int(address)
            self.free(int(address))
        raise InputError(
            f"{type(self._allocator).__name__}.allocate returned {address!r}; "
            f"it must return an address that is a multiple of {ALIGNMENT}"
        )

    def _lend(self, nbytes: int, purpose: Purpose, run: Run) -> int:
        run.borrowed += (self.allocate(nbytes, purpose),)
        return run.borrowed[-1]

    def take_back(self, run: Run) -> None:
        while run.borrowed:
            address, run.borrowed = run.borrowed[-1], run.borrowed[:-1]
            self.free(address)

    def acquire_weight(self, blob: Blob) -> int:
        """The weight's address on the device, which holds until `release_weight`."""
        with self._lock:
            self._users[blob.checksum] += 1
            try:
                if blob.checksum not in self._addresses:
                    self._addresses[blob.checksum] = self._place(blob)
            except BaseException:
                self.release_weight(blob.checksum)
                raise
            return self._addresses[blob.checksum]

    def release_weight(self, checksum: str) -> None:
        with self._lock:
            self._users[checksum] -= 1
            if self._users[checksum]:
                return
            del self._users[checksum]
            address = self._addresses.pop(checksum, None)
            if self._mapped.pop(checksum, None) is None and address is not None:
                self.free(address)

    def _place(self, blob: Blob) -> int:
        if self._maps_weights:
            self._mapped[blob.checksum] = blob
            return blob.data.ctypes.data
        address = position = self.allocate(blob.data.nbytes or 1, Purpose.WEIGHT)
        try:
            for chunk in chunks(blob.data):
                self.device.upload(position, chunk.ctypes.data, chunk.nbytes)
                position += chunk.nbytes
        except BaseException:
            self.free(address)
            raise
        return address


class Environment:
    """Sessions opened with one environment share its allocators, its threads and equal weights.

    `threads` is the size of its pool; the default is every usable core.
    """

    def __init__(self, *, threads: int | None = None) -> None:
        self._pool = ThreadPool(threads)
        self._lock = new_lock()
        self._allocators: dict[str, Allocator] = {}
        self._memories: dict[str, DeviceMemory] = {}

    def register_allocator(self, allocator: Allocator) -> None:
        """Sessions opened from now on take all their memory on its device from `allocator`."""
        # From Python 3.12 on, `isinstance` doesn't see what a wrapper's `__getattr__` forwards.
        if not all(hasattr(allocator, name) for name in ("device", "allocate", "free")):
            raise InputError(
                f"{type(allocator).__name__} is not a berth.Allocator, which has `device`, "
                "`allocate(nbytes, purpose)` and `free(address)`"
            )
        name = device_name(allocator.device)
        with self._lock:
            if name in self._allocators:
                raise InputError(f"this environment already has an allocator for {name}")
            self._allocators[name] = allocator
            self._memories.pop(name, None)

    def _memory(self, device: Device) -> DeviceMemory:
        with self._lock:
            if device.name not in self._memories:
                self._memories[device.name] = DeviceMemory(
                    device, self._allocators.get(device.name)
                )
            return self._memories[device.name]
