"""Starts compiler workers, asks them, and turns their faults into errors with a reproducer."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from .._errors import CompilerError
from .._native import check_library
from .._runtime.machine import usable_cores
from . import toolchain
from .cache import Cache, cache_folder, entry_name
from .messages import Compile, Describe, Failed, Progress, Started

_START = "import sys; from berth._compiler.worker import serve; serve(*map(int, sys.argv[1:]))"
_LOG_TAIL_BYTES = 16 << 10


def _worker_environment() -> dict[str, str]:
    folders = [os.path.abspath(folder) for folder in sys.path if folder]
    if str(toolchain.PACKAGE.parent) not in folders:
        folders.insert(0, str(toolchain.PACKAGE.parent))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(folders),
        "PYTHONHASHSEED": "0",  # equal models give equal code
        "PYTHONWARNINGS": "ignore",
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }


class _Worker:
    def __init__(self) -> None:
        self.settings = toolchain.settings()
        self._log = open(os.memfd_create("berth-compiler-log"), "a+b", buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        theirs.setblocking(True)
        self._connection = Connection(ours.detach())
        reader, writer = os.pipe()
        self._lifeline = open(writer, "wb", buffering=0)  # noqa: SIM115
        with theirs, open(reader, "rb"):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), str(reader)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), reader),
                env=_worker_environment(),
                process_group=0,  # Ctrl-C is for the parent to handle
            )

    def is_usable(self) -> bool:
        try:
            return self.settings == toolchain.settings() and self.ask(None, None) is None
        except (EOFError, OSError):
            return False

    def ask(self, request: Describe | Compile | None, progress: Progress | None) -> Any:
        self._log.truncate(0)
        self._connection.send(request)
        while isinstance(answer := self._connection.recv(), Started):
            if progress:
                progress(answer.step)
        return answer

    def output(self) -> str:
        start = max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")

    def death(self) -> Failed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        status, output = self.process.returncode or 0, self.output()
        cause = (
            f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
        )
        if status == -signal.SIGKILL:
            cause += "; the system may be short of memory"
        lines = output.partition("Fatal Python error")[0].strip().splitlines()
        last_words = f": {lines[-1]}" if lines else ""
        return Failed(CompilerError(f"the compiler's process ended ({cause}){last_words}"), output)

    def stop(self) -> None:
        self.disconnect()  # which ends the processes that it forked, too
        self.process.kill()
        self.process.wait()

    def disconnect(self) -> None:
        for end in (self._lifeline, self._connection, self._log):
            end.close()


class _Workers:
    """Threads that compile at once get a worker each, up to a bound."""

    def __init__(self) -> None:
        self._all: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._vacancies = threading.Semaphore(min(max(usable_cores(), 2), 4))

    def ask(self, request: Describe | Compile, progress: Progress | None) -> Any:
        with self._vacancies:
            worker = self._take()
            try:
                answer = worker.ask(request, progress)
            except (EOFError, ConnectionError):
                failure = worker.death()
                self._discard(worker)
                return failure
            except BaseException:  # Ctrl-C, say: its answer must not reach the next asker
                self._discard(worker)
                raise
            self._idle.append(worker)
            return answer

    def _take(self) -> _Worker:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_usable():
                self._discard(worker)
            return worker
        try:
            worker = _Worker()
        except OSError as error:
            raise CompilerError(f"can't start the compiler's process: {error}") from None
        self._all.add(worker)
        return worker

    def _discard(self, worker: _Worker) -> None:
        self._all.discard(worker)
        worker.stop()

    def stop(self) -> None:
        for worker in list(self._all):
            self._discard(worker)

    def disown(self) -> None:
        """In a forked child, the workers are still the parent's."""
        for worker in self._all:
            worker.disconnect()
            worker.process.returncode = 0


_workers = _Workers()


def _start_afresh() -> None:
    global _workers
    _workers.disown()
    _workers = _Workers()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _workers.stop())


def ask(request: Describe | Compile, progress: Progress | None = None) -> Any:
    check_library("dialect")
    answer = _workers.ask(request, progress)
    if not isinstance(answer, Failed):
        return answer
    if not isinstance(answer.error, CompilerError):
        raise answer.error
    error = CompilerError(f"{answer.error}{_save_reproducer(request)}")
    error.add_note(answer.traceback)
    raise error


def _save_reproducer(request: Describe | Compile) -> str:
    cache = Cache(cache_folder())
    name = entry_name("request", os.urandom(16))
    cache.put(name, request)
    if not cache.touch(name):
        return ""
    command = f"{sys.executable} -m berth._compiler.worker {cache.folder / name}"
    return f"\nTo reproduce this for a bug report, run: {command}"
