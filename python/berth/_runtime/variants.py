"""A session's loaded variants: which one serves a feed, and when one may be unloaded."""

import itertools
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from .._errors import InputError
from .feeds import Signature
from .loaded import LoadedVariant
from .locks import new_lock
from .plan import Growing, Sizes
from .run import Run

# Of the variants compiled during runs. One that is unloaded is still in the cache on disk.
MAX_VARIANTS = 128
# Of the signatures whose sizes are kept. Binding them again takes microseconds.
_MAX_RECENT = 64


class Lease:
    """A variant is unloaded when its table has let go of it and its runs have ended."""

    __slots__ = ("is_kept", "last_used", "loaded", "runs", "signature")

    def __init__(self, loaded: LoadedVariant, signature: Signature | None) -> None:
        self.loaded, self.signature = loaded, signature
        self.is_kept, self.last_used = True, 0
        self.runs: set[Run] = set()


Match = tuple[Lease, Sizes]


class VariantTable:
    def __init__(self) -> None:
        self._lock = new_lock()
        self._leases: dict[Signature | None, list[Lease]] = {}  # None for those with open dims
        self._evictable: list[Lease] = []
        self._recent: dict[Signature, Match] = {}
        self._clock = itertools.count()
        self._is_closed = False

    def acquire(
        self, signature: Signature, feeds: Mapping[str, np.ndarray], run: Run
    ) -> Match | None:
        """The first variant that serves the feed. It stays loaded while the run is active."""
        with self._lock:
            match = self._recent.get(signature)
            if not match or (
                match[0].loaded.variant.fixed_values and not match[0].loaded.has_values_of(feeds)
            ):
                match = self._search(signature, feeds)
            if match:
                match[0].last_used = next(self._clock)
                match[0].runs.add(run)
            return match

    def _search(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Match | None:
        self.check_open()
        for lease in (*self._leases.get(signature, ()), *self._leases.get(None, ())):
            if type(sizes := lease.loaded.bind(feeds)) is Sizes:
                if len(self._recent) >= _MAX_RECENT:
                    del self._recent[next(iter(self._recent))]
                self._recent[signature] = lease, sizes
                return lease, sizes
        return None

    def acquire_extending(
        self, growing: Growing, held: int, reserved: int, feeds: Mapping[str, np.ndarray], run: Run
    ) -> Match | None:
        """For a feed that leaves a state's rows out. None if that leaves the choice in doubt."""
        with self._lock, suppress(InputError):  # which has a clearer message with the rows fed
            for lease in self._leases.get(None, ()):
                if not lease.loaded.has_values_of(feeds):
                    continue
                if lease.loaded.plan.growing != growing:
                    break
                if type(sizes := lease.loaded.bind(feeds, held, reserved)) is Sizes:
                    lease.last_used = next(self._clock)
                    lease.runs.add(run)
                    return lease, sizes
        return None

    def acquire_if_first(self, lease: Lease, feeds: Mapping[str, np.ndarray], run: Run) -> bool:
        """Whether it is still the first with open dims that a feed with these values would try."""
        with self._lock:
            fitting = (o for o in self._leases.get(None, ()) if o.loaded.has_values_of(feeds))
            if is_first := next(fitting, None) is lease:
                lease.last_used = next(self._clock)
                lease.runs.add(run)
            return is_first

    def refusals(self, feeds: Mapping[str, np.ndarray]) -> list[str]:
        """Why each variant with open dims doesn't serve the feed."""
        answers = (lease.loaded.bind(feeds) for lease in list(self._leases.get(None, ())))
        return list(dict.fromkeys(answer for answer in answers if isinstance(answer, str)))

    def release(self, lease: Lease, run: Run | None) -> None:
        with self._lock:
            lease.runs.discard(run)
            # A run that a signal kept from this call is still in the set.
            if lease.is_kept or any(other.is_active for other in lease.runs):
                return
            lease.is_kept = True  # so that it is closed only once
        lease.loaded.close()

    def add(self, loaded: LoadedVariant, signature: Signature | None, *, evictable: bool) -> None:
        """Takes the variant over. `signature` is the only one that it serves, if it is static."""
        lease = Lease(loaded, signature)
        with self._lock:
            if self._is_closed:
                self._let_go(lease)
                return
            lease.last_used = next(self._clock)
            self._leases.setdefault(signature, []).append(lease)
            if evictable:
                self._evictable.append(lease)
            if len(self._evictable) > MAX_VARIANTS:
                self._evict(min(self._evictable, key=lambda other: other.last_used))

    def _evict(self, lease: Lease) -> None:
        self._recent.clear()
        self._evictable.remove(lease)
        self._leases[lease.signature].remove(lease)
        if not self._leases[lease.signature]:
            del self._leases[lease.signature]
        self._let_go(lease)

    def _let_go(self, lease: Lease) -> None:
        lease.is_kept = False
        self.release(lease, None)

    def variants(self) -> list[LoadedVariant]:
        with self._lock:
            return [lease.loaded for leases in self._leases.values() for lease in leases]

    def check_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            leases, self._leases, self._evictable, self._recent = self._leases, {}, [], {}
        for lease in itertools.chain(*leases.values()):
            self._let_go(lease)
