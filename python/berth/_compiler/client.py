"""Hands requests to compiler workers, and turns their faults into errors with a reproducer."""

import atexit
import os
import threading
from contextlib import suppress
from typing import Any

from .._errors import CompilerError
from .._native import check_library
from .._runtime.machine import usable_cores
from .cache import Cache, cache_folder, entry_name
from .messages import Compile, Describe, Failed, Listener
from .process import Worker, blame_memory_limit, interpreter

_PATIENCE_SECONDS = 1.0


class _Workers:
    """Threads that compile at once get a worker each.

    Past a few, one more starts each second. So a burst of quick compiles shares the few, and yet
    none waits for slow ones to end.
    """

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._all: set[Worker] = set()
        self._idle: list[Worker] = []
        self._vacancies = threading.Semaphore(min(max(usable_cores(), 2), 4))
        self._queue = threading.Lock()

    def ask(self, request: Describe | Compile, listen: Listener | None) -> Any:
        with self._queue:
            took_vacancy = self._vacancies.acquire(timeout=_PATIENCE_SECONDS)
        try:
            return self._ask(self._take(), request, listen)
        finally:
            if took_vacancy:
                self._vacancies.release()

    def _ask(self, worker: Worker, request: Describe | Compile, listen: Listener | None) -> Any:
        try:
            answer = worker.ask(request, listen)
        except (EOFError, ConnectionError):
            failure = worker.death()
            self._discard(worker)
            return failure
        except BaseException:  # Ctrl-C, say: its answer must not reach the next asker
            self._discard(worker)
            raise
        self._idle.append(worker)
        return answer

    def _take(self) -> Worker:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_usable():
                self._discard(worker)
            return worker
        try:
            worker = Worker()
        except OSError as error:
            raise CompilerError(f"can't start the compiler's process: {error}") from None
        self._all.add(worker)
        return worker

    def _discard(self, worker: Worker) -> None:
        self._all.discard(worker)
        worker.stop()

    def stop(self) -> None:
        for worker in list(self._all):
            self._discard(worker)

    def disown(self) -> None:
        for worker in self._all:
            worker.disown()


_workers = _Workers()


def _own_workers() -> _Workers:
    """A server such as uWSGI forks without running Python's hooks, so each use checks the pid."""
    global _workers
    if (inherited := _workers).pid != os.getpid():
        _workers = _Workers()
        inherited.disown()
    return _workers


os.register_at_fork(after_in_child=_own_workers)
atexit.register(lambda: _own_workers().stop())


def ask(request: Describe | Compile, listen: Listener | None = None) -> Any:
    check_library("dialect")
    answer = _own_workers().ask(request, listen)
    if not isinstance(answer, Failed):
        return answer
    if not isinstance(answer.error, CompilerError):
        raise answer.error
    error = blame_memory_limit(answer) or CompilerError(
        f"{answer.error}{_save_reproducer(request)}"
    )
    error.add_note(answer.traceback)
    raise error


def _save_reproducer(request: Describe | Compile) -> str:
    cache = Cache(cache_folder())
    name = entry_name("request", os.urandom(16))
    cache.put(name, request)
    if not cache.touch(name):
        return ""
    command = f"{interpreter()} -m berth._driver.worker {cache.folder / name}"
    return f"\nTo reproduce this for a bug report, run: {command}"
