"""A session's loaded variants: which one serves a feed, and when one may be unloaded."""

import itertools
from collections.abc import Mapping

import numpy as np

from .._errors import InputError
from .feeds import Signature, value_text
from .loaded import LoadedVariant
from .locks import new_lock

# Of the variants compiled during runs. One that is unloaded is still in the cache on disk.
MAX_VARIANTS = 128


def serves(fixed_values: Mapping[str, str], feeds: Mapping[str, np.ndarray]) -> bool:
    return all(value_text(feeds[name]) == text for name, text in fixed_values.items())


class Lease:
    """A variant is unloaded when its table and every run have let go of it."""

    __slots__ = ("holders", "last_used", "loaded", "signature")

    def __init__(self, signature: Signature, loaded: LoadedVariant, holders: int) -> None:
        self.signature, self.loaded, self.holders = signature, loaded, holders
        self.last_used = 0


class VariantTable:
    def __init__(self) -> None:
        self._lock = new_lock()
        self._leases: dict[Signature, list[Lease]] = {}
        self._evictable: list[Lease] = []
        self._clock = itertools.count()
        self._is_closed = False

    def acquire(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Lease | None:
        with self._lock:
            for lease in self._leases.get(signature, ()):
                fixed_values = lease.loaded.variant.fixed_values
                if not fixed_values or serves(fixed_values, feeds):
                    lease.last_used = next(self._clock)
                    lease.holders += 1
                    return lease
        self.check_open()
        return None

    def release(self, lease: Lease) -> None:
        with self._lock:
            lease.holders -= 1
            if lease.holders:
                return
        lease.loaded.close()

    def add(self, signature: Signature, loaded: LoadedVariant, *, evictable: bool) -> Lease:
        """Takes the variant over, and returns it acquired."""
        lease = Lease(signature, loaded, holders=1)
        with self._lock:
            if self._is_closed:
                return lease
            lease.holders += 1
            lease.last_used = next(self._clock)
            self._leases.setdefault(signature, []).append(lease)
            if evictable:
                self._evictable.append(lease)
            if len(self._evictable) > MAX_VARIANTS:
                self._evict(min(self._evictable, key=lambda other: other.last_used))
        return lease

    def _evict(self, lease: Lease) -> None:
        self._evictable.remove(lease)
        self._leases[lease.signature].remove(lease)
        if not self._leases[lease.signature]:
            del self._leases[lease.signature]
        self.release(lease)

    def check_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            leases, self._leases, self._evictable = self._leases, {}, []
        for lease in itertools.chain(*leases.values()):
            self.release(lease)
