"""What `Session.new_state` gives."""

import weakref
from collections.abc import Sequence
from typing import Any, Self

from ..._errors import InputError
from ..axes import whole_number
from ..loaded import Venue
from ..locks import new_lock
from .holding import Holding
from .pairs import Pair
from .shortcut import Shortcut
from .store import Contents, Store, with_rows


class State:
    """Keeps some of a run's outputs on the device, as the next run's inputs.

    `Session.new_state` makes one. Runs that share a state take turns.
    """

    def __init__(
        self,
        session: object,
        pairs: Sequence[Pair],
        placement: Venue,
        capacity: int | None,
        batch: int,
    ) -> None:
        growing = [pair.input for pair in pairs if pair.axis is not None]
        if capacity is None and growing:
            raise InputError(f"input {growing[0]!r} grows, so its state needs a capacity")
        self._capacity = 0 if capacity is None else whole_number("capacity", capacity)
        batch = whole_number("batch", batch)
        self._session, self._lock = session, new_lock()
        self._stores = {p.input: Store(p, placement, self._capacity, batch) for p in pairs}
        self._stores_by_output = {store.pair.output: store for store in self._stores.values()}
        self._holding = Holding({})
        self._shortcut: Shortcut | None = None
        self._free = weakref.finalize(self, _free_all, list(self._stores.values()))
        self._free.atexit = False  # a daemon thread may still be in a run
        try:
            self.reset()
        except BaseException:
            self.close()
            raise

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def length(self) -> int:
        """The rows of what grows, such as the tokens in a cache; 0 if nothing does."""
        holding = self._holding
        axes = ((self._stores[name].pair.axis, held) for name, held in holding.loose.items())
        return max([holding.rows, *(held.tensor.shape[n] for n, held in axes if n is not None)])

    def truncate(self, length: int) -> None:
        """Forgets all rows after the first `length`. What doesn't grow stays as it is."""
        with self._lock:
            self._check_open()
            if (length := whole_number("a state's length", length)) > self.length:
                raise InputError(f"can't truncate a state of length {self.length} to {length}")
            holding = self._holding
            loose = {name: self._cut(name, length) for name in holding.loose}
            self._holding = Holding(loose, holding.tie, min(holding.rows, length))

    def reset(self) -> None:
        """Makes it as it was when it was new."""
        with self._lock:
            self._check_open()
            self._holding = Holding({name: store.start() for name, store in self._stores.items()})

    def close(self) -> None:
        """Gives back its memory, once a run that is under way has ended."""
        with self._lock:
            self._holding = Holding({})
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InputError("a State can't be pickled or copied")

    def _cut(self, name: str, length: int) -> Contents:
        held, axis = self._holding.loose[name], self._stores[name].pair.axis
        if axis is None or held.tensor.shape[axis] <= length:
            return held
        shape = with_rows(held.tensor.shape, axis, length)
        return Contents(self._stores[name].tensor(held.tensor.address, shape), held.room)

    def _check_open(self) -> None:
        if not self._free.alive:
            raise InputError("the state is closed")


def _free_all(stores: Sequence[Store]) -> None:
    for store in stores:
        store.keep_only(None)
