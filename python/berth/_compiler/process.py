"""One worker process: how it is started, asked and stopped."""

import fcntl
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import CompilerError, OutOfMemoryError
from . import toolchain
from .messages import Compile, Describe, Failed, Listener, News

# An editable install adds to the native package's path through a hook that only `site` runs.
_START = """
import sys, berth._native
berth._native.__path__[:] = sys.argv[3:]
from berth._driver.worker import serve
serve(*map(int, sys.argv[1:3]))
"""
_LOG_TAIL_BYTES = 16 << 10
_FIRST_FREE_DESCRIPTOR = 3
_QUIET_SECONDS = 0.1
_WANT_OF_MEMORY = re.compile(
    r"MemoryError|bad_alloc|out of memory|Cannot allocate|failed to map|llocation.* failed"
)


class Crosstalk(ConnectionError):
    """The worker answered another request, so another process is using its socket."""


def interpreter() -> str:
    """Where Python is embedded, as in uWSGI, `sys.executable` is the host program, or empty."""
    name = "python{}.{}".format(*sys.version_info)
    candidates = [Path(prefix, "bin", name) for prefix in (sys.prefix, sys.base_prefix)]
    return str(next((path for path in candidates if os.access(path, os.X_OK)), sys.executable))


class Worker:
    """Starting one raises OSError."""

    def __init__(self) -> None:
        self.settings = toolchain.settings()
        log = _past_standard_streams(os.memfd_create("berth-compiler-log"))
        self._log = open(log, "a+b", buffering=0)  # noqa: SIM115
        ours, theirs = (_past_standard_streams(end.detach()) for end in socket.socketpair())
        for end in (ours, theirs):
            os.set_blocking(end, True)  # whatever `socket.setdefaulttimeout` says
        self._connection = Connection(ours)
        with open(theirs, "rb"):
            reader, writer = map(_past_standard_streams, os.pipe())
            self._lifeline = open(writer, "wb", buffering=0)  # noqa: SIM115
            with open(reader, "rb"):
                self.process = subprocess.Popen(
                    [
                        interpreter(),
                        "-P",
                        "-c",
                        _START,
                        str(theirs),
                        str(reader),
                        *_native.__path__,
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=(theirs, reader),
                    env=_environment(),
                    process_group=0,  # Ctrl-C is for the parent to handle
                )

    def is_usable(self) -> bool:
        try:
            return self.settings == toolchain.settings() and self.ask(None, None) is None
        except (EOFError, OSError):
            return False

    def ask(self, request: Describe | Compile | None, listen: Listener | None) -> Any:
        """An answer goes into the cache, so each must show the ticket of its request."""
        self._log.truncate(0)
        ticket = os.urandom(16)
        self._connection.send((ticket, request))
        while True:
            is_quiet = not self._connection.poll(_QUIET_SECONDS)
            shown, answer = (ticket, News()) if is_quiet else self._connection.recv()
            if shown != ticket:
                raise Crosstalk
            if not isinstance(answer, News):
                return answer
            if listen:
                listen(answer)

    def death(self) -> Failed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        status, output = self.process.returncode or 0, self._output()
        cause = (
            f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
        )
        if status == -signal.SIGKILL:
            cause += "; the system may be short of memory"
        lines = output.partition("Fatal Python error")[0].strip().splitlines()
        last_words = f": {lines[-1]}" if lines else ""
        return Failed(CompilerError(f"the compiler's process ended ({cause}){last_words}"), output)

    def stop(self) -> None:
        self._disconnect()  # which ends the processes that it forked, too
        self.process.kill()
        self.process.wait()

    def disown(self) -> None:
        """In a forked child, the worker is still the parent's."""
        self._disconnect()
        self.process.returncode = 0

    def _disconnect(self) -> None:
        for end in (self._lifeline, self._connection, self._log):
            with suppress(OSError):
                end.close()

    def _output(self) -> str:
        start = max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace")


def blame_memory_limit(failure: Failed) -> OutOfMemoryError | None:
    """Under such a limit a library fails to load, or ends the process, and raises nothing clear."""
    limits = {
        "address space (ulimit -v)": resource.RLIMIT_AS,
        "data (ulimit -d)": resource.RLIMIT_DATA,
    }
    if _WANT_OF_MEMORY.search(f"{failure.error} {failure.traceback}"):
        for name, kind in limits.items():
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                return OutOfMemoryError(
                    f"the compiler doesn't fit in this process's limit of {limit >> 20} MiB of "
                    f"{name}; raise it, or compile an artifact elsewhere"
                )
    return None


def _past_standard_streams(descriptor: int) -> int:
    """A daemon may have closed them, and the worker's own would take those numbers."""
    if descriptor >= _FIRST_FREE_DESCRIPTOR:
        return descriptor
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR)
    finally:
        os.close(descriptor)


def _environment() -> dict[str, str]:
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
