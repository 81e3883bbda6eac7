"""Runs that return once their work is in the caller's stream."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ...._errors import InputError
from ...locks import new_lock
from ...plan import Plan, Sizes
from ...purpose import Purpose
from ...run import Run
from ..base import Lender, StreamRuns, Transfer
from .gpu import Gpu
from .transfers import copying_on_device

_MOST_STREAMS = 8  # that keep their memory


class _StreamMemory:
    """A stream runs its work in order, so all its runs can use the same memory."""

    def __init__(self, gpu: Gpu, memory: Lender, plan: Plan) -> None:
        self._gpu, self._memory, self._plan = gpu, memory, plan
        self._holder, self._block, self._capacity = Run(), 0, 0
        self._resources, self._status_bytes = ExitStack(), 4 * plan.variant.status_words
        # Kernels write these in host memory, so that reading them takes no copy.
        self.status = self._resources.enter_context(gpu.pinned(self._status_bytes))
        ctypes.memset(self.status, 0, self._status_bytes)
        self.tables_for: dict[str, int] | None = None  # the sizes that the block has

    def block(self, nbytes: int) -> int:
        if nbytes > self._capacity:
            self._give_back()
            self._block = self._memory.lend(nbytes, Purpose.SCRATCH, self._holder)
            self._capacity = nbytes
            self._memory.device.check_block(self._block)
        return self._block

    def report_earlier_faults(self) -> None:
        if not any(ctypes.string_at(self.status, self._status_bytes)):
            return
        self._gpu.finish_detached()
        try:
            self._plan.check_status(self.status)
        except InputError as error:
            raise InputError(f"in an earlier run on this stream, {error}") from None
        finally:
            ctypes.memset(self.status, 0, self._status_bytes)

    def _give_back(self) -> None:
        if self._capacity:
            self._gpu.finish_detached()
        self._holder.is_active, self._capacity, self.tables_for = False, 0, None
        self._memory.take_back(self._holder)
        self._holder = Run()

    def close(self) -> None:
        with self._resources:
            self._give_back()


class HipStreamRuns(StreamRuns):
    def __init__(self, gpu: Gpu, memory: Lender, plan: Plan) -> None:
        self._gpu, self._memory, self._plan = gpu, memory, plan
        self._lock = new_lock()
        self._streams: dict[int, _StreamMemory] = {}  # the least recently used comes first

    @contextmanager
    def memory(self, stream: int, nbytes: int) -> Iterator[tuple[int, int]]:
        with self._lock, self._gpu.selected():
            own = self._streams.pop(stream, None)
            own = self._streams[stream] = own or _StreamMemory(self._gpu, self._memory, self._plan)
            if len(self._streams) > _MOST_STREAMS:
                self._streams.pop(next(iter(self._streams))).close()
            own.report_earlier_faults()
            yield own.block(nbytes), own.status

    @contextmanager
    def enqueuing(
        self,
        stream: int,
        sizes: Sizes,
        tables: int,
        sent: Sequence[Transfer],
        received: Sequence[Transfer],
        needed: object,
    ) -> Iterator[None]:
        own, gpu = self._streams[stream], self._gpu
        try:
            if own.tables_for != sizes.of_dims:
                gpu.copy(tables, *sizes.kernel_tables, "HostToDevice", stream)
                own.tables_for = sizes.of_dims
            with copying_on_device(gpu, sent, received, stream):
                yield
        finally:
            gpu.detach(stream, (sizes, needed))

    def close(self) -> None:
        if self._gpu.is_inherited:
            return
        with self._lock, self._gpu.selected(), ExitStack() as streams:
            while self._streams:
                streams.callback(self._streams.popitem()[1].close)
