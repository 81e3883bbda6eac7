"""Locks that a forked child never finds held."""

import os
import threading
import weakref

_LOCKS: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    """It is re-entrant, because the garbage collector may close a session on any thread."""
    lock = threading.RLock()
    _LOCKS.add(lock)
    return lock


def _release_all() -> None:
    for lock in _LOCKS:
        lock._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does


os.register_at_fork(after_in_child=_release_all)
