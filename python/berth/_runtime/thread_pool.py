"""The threads that run CPU kernels. The pool itself is in `native/thread_pool/`."""

import ctypes
import numbers
import os
import weakref
from functools import cache

from .._errors import InputError
from .._native import load_library
from .locks import new_lock
from .machine import usable_cores

MAX_THREADS = 1024


@cache
def library() -> ctypes.CDLL:
    native = load_library("thread_pool")
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    native.berth_create_pool.argtypes, native.berth_create_pool.restype = [integer], pointer
    native.berth_destroy_pool.argtypes, native.berth_destroy_pool.restype = [pointer], None
    native.berth_run.argtypes, native.berth_run.restype = [ctypes.c_char_p], integer
    return native


def check_threads(threads: int | None) -> int:
    """None and, as in ONNX Runtime, 0 mean every usable core."""
    if threads is None:
        return usable_cores()
    if not isinstance(threads, numbers.Integral) or not 0 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads) or usable_cores()


class _Workers:
    """Owns a native pool, which starts its threads when a kernel first needs them."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.handle = 0
        self._lock = new_lock()
        _ALL_WORKERS.add(self)

    def create(self) -> int:
        with self._lock:
            if not self.handle:
                self.handle = library().berth_create_pool(self.threads)
                self._destroy = weakref.finalize(self, library().berth_destroy_pool, self.handle)
                self._destroy.atexit = False  # a daemon thread may still be in a run
            return self.handle

    def abandon(self) -> None:
        """A forked child has the pool's memory but none of its threads."""
        if self.handle:
            self._destroy.detach()
            self.handle = 0


_ALL_WORKERS: weakref.WeakSet[_Workers] = weakref.WeakSet()


def _abandon_all() -> None:
    for workers in _ALL_WORKERS:
        workers.abandon()


os.register_at_fork(after_in_child=_abandon_all)


class ThreadPool:
    """`threads` counts the calling thread. The others end with the last reference to the pool."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = check_threads(threads)
        self._workers = _Workers(self.threads)

    def limited_to(self, threads: int | None) -> "ThreadPool":
        """The same workers, of which a run uses no more than `threads`."""
        view = ThreadPool(min(check_threads(threads or self.threads), self.threads))
        view._workers = self._workers
        return view

    @property
    def handle(self) -> int:
        return self._workers.handle or self._workers.create()
