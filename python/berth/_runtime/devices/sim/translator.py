"""The process that turns a program's LLVM IR into host code.

LLVM stays out of the caller's process: it ends the process on some errors, and HIP brings an LLVM
of its own.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass

from ...._errors import CompilerError, DeviceError, Error
from ...locks import new_lock

DESCRIPTION_SUFFIX = ".sim"  # of the symbol of a kernel's `berth::Kernel`

# It belongs to the compiler, which the runtime never imports.
_SERVER = "berth._codegen.simulator.host_code"
_MAIN = f"import sys; sys.path[:] = sys.argv[1:]; import {_SERVER} as m; m.serve()"


@dataclass(frozen=True)
class Request:
    modules: tuple[str, ...]
    target: str
    check_memory: bool
    optimize: bool
    runtime_path: str  # of the library that defines what the kernels call


class _Process:
    def __init__(self) -> None:
        self.parent = os.getpid()
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
            self._child = subprocess.Popen(
                [sys.executable, "-c", _MAIN, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            raise DeviceError(f"can't start the simulator's translator: {error}") from None

    def is_usable(self) -> bool:
        return self.parent == os.getpid() and self._child.poll() is None

    def ask(self, request: Request) -> bytes | Error:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._log.seek(0)
            said = self._log.read()[-2000:].decode(errors="replace")
            raise CompilerError(f"the simulator failed to translate the program:\n{said}") from None

    def stop(self) -> None:
        """A forked child only lets go of its parent's process."""
        if self.parent == os.getpid():
            self._child.kill()
        with suppress(OSError), self._log, self._child:
            pass


class Translator:
    """Starts its process on first use, and another if that one dies."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._process: _Process | None = None
        atexit.register(self._stop)

    def translate(self, request: Request) -> bytes:
        """A shared library that describes each kernel as `native/simulator/launch.h` says."""
        with self._lock:
            if self._process is None or not self._process.is_usable():
                self._stop()
                self._process = _Process()
            try:
                answer = self._process.ask(request)
            except BaseException:
                self._stop()  # its answer would be taken for that of the next request
                raise
        if isinstance(answer, Error):
            raise answer
        return answer

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()
