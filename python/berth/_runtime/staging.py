"""A run whose kernels can't use the caller's arrays: on a GPU, `sim`, or under `check_memory`."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._plan import aligned
from .allocators import Purpose
from .arrays import address_of
from .devices.base import Bindings, Executable, Observer
from .environment import DeviceMemory
from .memory_check import GUARD_BYTES, POISON, MemoryCheck
from .plan import Sizes
from .run import Run


@dataclass(frozen=True)
class Stage:
    executable: Executable
    weights: Sequence[int]
    memory: DeviceMemory
    further_threads: int
    checks_memory: bool

    def run(
        self,
        sizes: Sizes,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        run: Run,
        observer: Observer | None,
    ) -> None:
        """One block holds the kernels' sizes, the inputs, the status words and the outputs."""
        device, status = self.memory.device, (ctypes.c_int32 * sizes.plan.variant.status_words)()
        sent = [sizes.kernel_tables, *((address_of(array), array.nbytes) for array in inputs)]
        received = [(ctypes.addressof(status), ctypes.sizeof(status))]
        received += [(address_of(array), array.nbytes) for array in outputs]
        staged = self._borrow([nbytes or 1 for _, nbytes in sent + received], Purpose.STAGING, run)
        going, coming = staged[: len(sent)], staged[len(sent) :]
        scratch = [sizes.arena_bytes, sizes.thread_scratch_bytes * self.further_threads]
        arena, extra = self._borrow(scratch, Purpose.SCRATCH, run)

        for (host, nbytes), address in zip(sent, going, strict=True):
            if nbytes:
                device.upload(address, host, nbytes)
        if status:
            device.fill(coming[0], 0, ctypes.sizeof(status))
        if self.checks_memory:
            observer = MemoryCheck(device, sizes.static, observer)
        bindings = Bindings(
            going[1:], coming[1:], self.weights, arena, coming[0], sizes, extra, run, going[0]
        )
        self.executable.run(bindings, observer)
        for (host, nbytes), address in zip(received, coming, strict=True):
            if nbytes:
                device.download(host, address, nbytes)
        sizes.plan.check_status(ctypes.addressof(status))

    def _borrow(self, parts: Sequence[int], purpose: Purpose, run: Run) -> list[int]:
        """Their addresses in one block. With `checks_memory` it is poison, and has gaps."""
        gap = GUARD_BYTES if self.checks_memory else 0
        offsets, end = [], gap
        for nbytes in parts:
            offsets.append(end)
            end += aligned(nbytes) + gap
        block = self.memory.lend(end, purpose, run) if end else 0
        if self.checks_memory:
            self.memory.device.fill(block, POISON, end)
        return [block + offset for offset in offsets]
