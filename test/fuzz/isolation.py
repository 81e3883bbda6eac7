"""Judges cases in a child process, which a faulty kernel may crash, and keeps it while it lives."""

import os
import signal
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context

from .case import Verdict

_SECONDS = 300  # for one case


def _with_deadline(function, *arguments):
    signal.alarm(_SECONDS)
    try:
        return function(*arguments)
    finally:
        signal.alarm(0)


class Isolated:
    """`with Isolated() as call:` gives `call(function, *arguments)`. It has a cache of its own."""

    def __enter__(self):
        self._cache = tempfile.TemporaryDirectory(prefix="berth-fuzz-")
        os.environ.update(BERTH_CACHE_DIR=self._cache.name, BERTH_CACHE_MAX_BYTES=str(2**26))
        self._start()
        return self._call

    def __exit__(self, *error):
        self._child.shutdown()
        self._cache.cleanup()

    def _start(self):
        self._child = ProcessPoolExecutor(1, get_context("spawn"))

    def _call(self, function, *arguments):
        try:
            return self._child.submit(_with_deadline, function, *arguments).result()
        except BrokenProcessPool:
            self._start()
            return Verdict("crash", f"the process died, or took over {_SECONDS} s")
