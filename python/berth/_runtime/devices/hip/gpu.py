"""One GPU as HIP presents it. Every call goes through `Gpu.call`, which checks its status."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...._errors import DeviceError, OutOfMemoryError
from ...locks import new_lock
from .library import load_hip

OLDEST_ROCM = (6, 2)  # the first that loads version 6 of AMD's code objects

_NON_BLOCKING = 1  # hipStreamNonBlocking: doesn't wait for other libraries' default stream
_NO_TIMING = 2  # hipEventDisableTiming
_SMALLEST_PINNED_BYTES = 4096


class Gpu:
    def __init__(self, ordinal: int) -> None:
        self.hip, count = load_hip()
        self.name, self.ordinal = f"hip:{ordinal}", ordinal
        self._process, self._lock = os.getpid(), new_lock()
        self._idle_streams: list[int] = []
        self._idle_events: list[Any] = []
        self._idle_pinned: list[tuple[int, int]] = []  # the bytes and address of each block
        self._detached: deque[tuple[Any, object]] = deque()  # events, and what their work needs
        self._users = 0
        if ordinal >= count:
            known = "hip:0" if count == 1 else f"hip:0 to hip:{count - 1}"
            raise DeviceError(f"there is no device {self.name}; this machine has {known}")
        self.version = divmod(self.call("hipRuntimeGetVersion") // 100_000, 100)
        if self.version < OLDEST_ROCM:
            found, needed = ("{}.{}".format(*each) for each in (self.version, OLDEST_ROCM))
            raise DeviceError(f"this is HIP {found}, but Berth needs ROCm {needed} or later")
        properties = self.call("hipGetDeviceProperties", ordinal)
        self.card: str = properties.name
        # Such as "gfx942:sramecc+:xnack-". Berth's code runs with either setting of both.
        self.architecture: str = properties.gcnArchName.partition(":")[0]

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
        if previous == self.ordinal:
            yield
            return
        self.call("hipSetDevice", self.ordinal)
        try:
            yield
        finally:
            self.call("hipSetDevice", previous)

    @contextmanager
    def stream(self, doing: str, callers: int | None = None) -> Iterator[int]:
        """The caller's, or one that no other thread uses. Its work finishes with the block."""
        with self.selected(), ExitStack() as borrowed:
            if (stream := callers) is None:
                try:
                    stream = self._idle_streams.pop()
                except IndexError:
                    stream = int(self.call("hipStreamCreateWithFlags", _NON_BLOCKING))
                borrowed.callback(self._idle_streams.append, stream)
            try:
                yield stream
            finally:
                # Also after an error: the caller is about to reuse the memory.
                self.call("hipStreamSynchronize", stream, doing=doing)

    def copy(self, destination: int, source: int, nbytes: int, kind: str, stream: int) -> None:
        if nbytes:
            direction = self.hip.hipMemcpyKind[f"hipMemcpy{kind}"]
            self.call("hipMemcpyAsync", destination, source, nbytes, direction, stream)

    @contextmanager
    def pinned(self, nbytes: int) -> Iterator[int]:
        """Host memory that the GPU can reach, so that a copy needs no wait of its own."""
        if not nbytes:
            yield 0
            return
        with self._lock:
            capacity, address = self._idle_pinned.pop() if self._idle_pinned else (0, 0)
        if capacity < nbytes:
            with self.selected():
                if address:
                    self.call("hipHostFree", address)
                capacity = max(nbytes, capacity * 5 // 4, _SMALLEST_PINNED_BYTES)
                doing = f"pinning {capacity:,} bytes"
                address = int(self.call("hipHostMalloc", capacity, 0, doing=doing))
        try:
            yield address
        finally:
            self._idle_pinned.append((capacity, address))

    def detach(self, stream: int, needed: object) -> None:
        """Keeps `needed` until the work that is now in the stream has finished."""
        with self._lock:
            while self._detached and self._has_passed(self._detached[0][0]):
                self._idle_events.append(self._detached.popleft()[0])
            if not self._idle_events:
                self._idle_events.append(self.call("hipEventCreateWithFlags", _NO_TIMING))
            self.call("hipEventRecord", self._idle_events[-1], stream)
            self._detached.append((self._idle_events.pop(), needed))

    def _has_passed(self, event: Any) -> bool:
        (status,) = self.hip.hipEventQuery(event)
        return bool(status == self.hip.hipError_t.hipSuccess)

    def finish_detached(self) -> None:
        """Comes before anything is freed that a run in a caller's stream may still use."""
        with self._lock:
            while self._detached:
                event, _ = self._detached.popleft()
                self._idle_events.append(event)
                self.call("hipEventSynchronize", event, doing="finishing a run in a stream")

    def retain(self) -> None:
        """Counts an allocation or a loaded program. What is idle lasts as long as any of these."""
        with self._lock:
            self._users += 1

    def release(self) -> None:
        with self._lock, ExitStack() as idle:
            self._users -= 1
            if self._users:
                return
            while self._idle_streams:
                idle.callback(self.call, "hipStreamDestroy", self._idle_streams.pop())
            while self._idle_events:
                idle.callback(self.call, "hipEventDestroy", self._idle_events.pop())
            while self._idle_pinned:
                idle.callback(self.call, "hipHostFree", self._idle_pinned.pop()[1])
