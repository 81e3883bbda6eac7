"""One GPU as HIP presents it. Every call goes through `Gpu.call`, which checks its status."""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...._errors import DeviceError, OutOfMemoryError
from ...locks import new_lock

WAYS_OUT = (
    'Without a GPU, use device="sim" (--device sim) to simulate the AMD program, '
    'or target="cpu" (--target cpu) to compile for the CPU'
)

_NON_BLOCKING = 1  # hipStreamNonBlocking: doesn't wait for other libraries' default stream
_PROBE = "import mlir.ir; from rocm.bindings import hip; hip.hipGetDeviceCount()"


def _load_bindings() -> Any:
    try:
        return importlib.import_module("rocm.bindings.hip")
    except ImportError:
        raise DeviceError(
            "the hip device needs AMD's bindings; on x86-64, run `pip install rocm-bindings-hip`. "
            + WAYS_OUT
        ) from None


def _refuse_a_clash_with_mlir() -> None:
    """Some builds of HIP abort when they meet the LLVM of MLIR, so another process tries first."""
    if "mlir.ir" not in sys.modules:
        return
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    probe = subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True)
    if probe.returncode < 0:
        raise DeviceError(
            "this HIP runtime can't share a process with MLIR, which berth.passes or other code "
            "has imported; save the program, and run it in another process"
        )


class Gpu:
    def __init__(self, ordinal: int) -> None:
        self.hip = _load_bindings()
        self.name, self._ordinal = f"hip:{ordinal}", ordinal
        self._process, self._lock = os.getpid(), new_lock()
        self._idle_streams: list[Any] = []
        self._users = 0
        _refuse_a_clash_with_mlir()
        if ordinal >= (count := self._count()):
            known = "hip:0" if count == 1 else f"hip:0 to hip:{count - 1}"
            raise DeviceError(f"there is no device {self.name}; this machine has {known}")
        properties = self.call("hipGetDeviceProperties", ordinal)
        # Such as "gfx942:sramecc+:xnack-". Berth's code runs with either setting of both.
        self.architecture: str = properties.gcnArchName.partition(":")[0]

    def _count(self) -> int:
        try:
            status, count = self.hip.hipGetDeviceCount()
        except RuntimeError as error:
            # The bindings' message ends in the loader's own, as the `repr` of its bytes.
            reason = re.sub(r"""^.*?: b(['"])(.*)\1$""", r"\2", str(error))
            raise DeviceError(
                f"can't load ROCm's HIP runtime ({reason}); install ROCm, and set ROCM_PATH if it "
                f"is not in /opt/rocm. {WAYS_OUT}"
            ) from None
        if status != self.hip.hipError_t.hipSuccess or not count:
            raise DeviceError(
                f"HIP finds no AMD GPU ({status.name}); check the amdgpu driver, your access to "
                f"/dev/kfd, and HIP_VISIBLE_DEVICES. {WAYS_OUT}"
            )
        return count

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which must leave its parent's HIP state alone."""
        return self._process != os.getpid()

    def call(self, function: str, *arguments: Any, doing: str = "") -> Any:
        """Returns what the function gives besides its status."""
        if self.is_inherited:
            raise DeviceError(
                f"{self.name} was opened before this process was forked, which HIP doesn't allow; "
                'start processes with the "spawn" method'
            )
        try:
            status, *results = getattr(self.hip, function)(*arguments)
        except (RuntimeError, ValueError) as error:  # no such symbol, or an unknown status
            raise DeviceError(f"{function} failed on {self.name}: {error}") from None
        if status == self.hip.hipError_t.hipSuccess:
            return results[0] if results else None
        # HIP remembers the error, and another library on this thread would take it for its own.
        self.hip.hipGetLastError()
        is_full = status == self.hip.hipError_t.hipErrorOutOfMemory
        raise (OutOfMemoryError if is_full else DeviceError)(
            f"{function} failed on {self.name}{doing and ' while '}{doing}: {status.name}"
        )

    @contextmanager
    def selected(self) -> Iterator[None]:
        """HIP keeps a current device for each thread. The caller gets its own back."""
        previous = self.call("hipGetDevice")
        if previous == self._ordinal:
            yield
            return
        self.call("hipSetDevice", self._ordinal)
        try:
            yield
        finally:
            self.call("hipSetDevice", previous)

    @contextmanager
    def stream(self, doing: str) -> Iterator[Any]:
        """A stream that no other thread uses. Its work has finished when the block is left."""
        with self.selected():
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = self.call("hipStreamCreateWithFlags", _NON_BLOCKING)
            try:
                yield stream
            finally:
                # Also after an error: the caller is about to reuse the memory.
                try:
                    self.call("hipStreamSynchronize", stream, doing=doing)
                finally:
                    self._idle_streams.append(stream)

    def retain(self) -> None:
        """Counts an allocation or a loaded program. The streams last as long as any of these."""
        with self._lock:
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            while not self._users and self._idle_streams:
                self.call("hipStreamDestroy", self._idle_streams.pop())
