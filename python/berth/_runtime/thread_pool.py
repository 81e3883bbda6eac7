"""The threads that run CPU kernels. The pool itself is `native/runtime/ThreadPool.h`."""

import copy
import numbers
import weakref

from .._errors import InputError
from . import native
from .machine import usable_cores

MAX_THREADS = 1024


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
        self.handle = native.pointer_from("berth_py_open_pool", threads)
        # A daemon thread may still be in a run when the process ends.
        weakref.finalize(self, native.library().berth_py_close_pool, self.handle).atexit = False


class ThreadPool:
    """`threads` counts the calling thread. The others end with the last reference to the pool."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = check_threads(threads)
        self._workers = _Workers(self.threads)
        self.handle = self._workers.handle

    def limited_to(self, threads: int | None) -> "ThreadPool":
        """The same workers, of which a run uses no more than `threads`."""
        view = copy.copy(self)
        view.threads = min(check_threads(threads or self.threads), self.threads)
        return view
