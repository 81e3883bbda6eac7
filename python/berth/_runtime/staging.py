"""A run whose kernels can't use the caller's arrays: on a GPU, `sim`, or under `check_memory`."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from .._plan import ALIGNMENT, aligned
from .arrays import address_of, new_output
from .device_tensor import DEFAULT_STREAM, AnyTensor, DeviceTensor, Resident
from .devices.base import Bindings, Executable, Observer, StreamRuns, Transfer
from .environment import DeviceMemory
from .late import LateRun
from .memory_check import GUARD_BYTES, POISON, MemoryCheck
from .plan import Sizes
from .purpose import Purpose
from .run import Run


@dataclass(frozen=True, slots=True)
class _Part:
    """Some of the caller's memory."""

    address: int
    nbytes: int
    is_on_device: bool = False
    is_staged: bool = True  # or else kernels use it where it is

    @property
    def room(self) -> int:
        return (self.nbytes or 1) * self.is_staged


def _transfers(parts: Sequence[_Part], places: Sequence[int]) -> list[Transfer]:
    return [
        Transfer(place, part.address, part.nbytes, part.is_on_device)
        for part, place in zip(parts, places, strict=True)
        if part.is_staged and part.nbytes
    ]


def _addresses(parts: Sequence[_Part], places: Sequence[int]) -> list[int]:
    pairs = zip(parts, places, strict=True)
    return [place if part.is_staged else part.address for part, place in pairs]


@dataclass(frozen=True)
class Stage:
    executable: Executable
    weights: Sequence[int]
    memory: DeviceMemory
    further_threads: int
    checks_memory: bool
    stream_runs: StreamRuns | None

    def run(
        self,
        sizes: Sizes,
        inputs: Sequence[AnyTensor],
        outputs: list[AnyTensor],
        run: Run,
        observer: Observer | None,
    ) -> None:
        going, coming = list(map(self._part, inputs)), list(map(self._part, outputs))
        needs_host = any(part.nbytes and not part.is_on_device for part in going + coming)
        if sizes.plan.is_late:
            self._run_late(sizes, going, coming, outputs, run, observer)
        elif run.stream is None or needs_host or observer or self.checks_memory:
            self._run_and_wait(sizes, going, coming, run, observer)
        else:
            self._run_in_stream(sizes, going, coming, run, (inputs, outputs))

    def _part(self, tensor: AnyTensor) -> _Part:
        if not isinstance(tensor, DeviceTensor):
            return _Part(address_of(tensor), tensor.nbytes)
        if type(tensor) is Resident:  # as with the host's memory, the run waits for its end
            return _Part(tensor.address, tensor.nbytes, is_staged=False)
        is_staged = self.checks_memory or tensor.address % ALIGNMENT > 0 or not tensor.nbytes
        return _Part(tensor.address, tensor.nbytes, True, is_staged)

    def _run_late(
        self,
        sizes: Sizes,
        going: list[_Part],
        coming: list[_Part],
        outputs: list[AnyTensor],
        run: Run,
        observer: Observer | None,
    ) -> None:
        """An output whose shape depends on the data gets its memory on the way."""
        places: dict[int, int] = {}

        def place_output(known: Sizes, number: int) -> int:
            nbytes, dtype = known.output_bytes[number], outputs[number].dtype
            (places[number],) = self._borrow([nbytes or 1], Purpose.STAGING, run)
            outputs[number] = new_output(known.output_shapes[number], dtype, nbytes)
            return places[number]

        def lend(nbytes: int) -> int:
            return self._borrow([nbytes], Purpose.SCRATCH, run)[0]

        late = LateRun(sizes, self.further_threads, lend, place_output)
        self._run_and_wait(late.sizes, going, coming, run, observer, late)
        for number, place in places.items():
            part = self._part(outputs[number])
            self.memory.device.download(part.address, place, part.nbytes)

    def _run_and_wait(
        self,
        sizes: Sizes,
        inputs: list[_Part],
        outputs: list[_Part],
        run: Run,
        observer: Observer | None,
        late: LateRun | None = None,
    ) -> None:
        """One block holds the kernels' sizes, the inputs, the status words and the outputs.

        So all that goes to the device lies together, and so does all that comes back.
        """
        device, status = self.memory.device, (ctypes.c_int32 * sizes.plan.variant.status_words)()
        words = _Part(ctypes.addressof(status), ctypes.sizeof(status))
        parts, middle = [_Part(*sizes.kernel_tables), *inputs, words, *outputs], 1 + len(inputs)
        places = self._borrow([part.room for part in parts], Purpose.STAGING, run)
        scratch = [sizes.arena_bytes, sizes.thread_scratch_bytes * self.further_threads]
        arena, extra = self._borrow(scratch, Purpose.SCRATCH, run)
        at = _addresses(parts, places)
        bindings = Bindings(
            at[1:middle],
            at[middle + 1 :],
            self.weights,
            arena,
            at[middle],
            sizes,
            extra,
            run,
            at[0],
        )
        bindings.has_callers_tensors = any(part.is_on_device for part in parts)
        bindings.late = late
        if self.checks_memory:
            observer = MemoryCheck(device, sizes.plan.variant if late else sizes.static, observer)
        # A tensor's producer has made the default stream wait for it, if it was told of no other.
        stream = (
            DEFAULT_STREAM if run.stream is None and bindings.has_callers_tensors else run.stream
        )
        sent = _transfers(parts[: middle + 1], places[: middle + 1])
        received = _transfers(parts[middle:], places[middle:])
        with device.transferring(sent, received, stream) as bindings.stream:
            self.executable.run(bindings, observer)
        sizes.plan.check_status(words.address)

    def _run_in_stream(
        self, sizes: Sizes, inputs: list[_Part], outputs: list[_Part], run: Run, needed: object
    ) -> None:
        assert self.stream_runs and run.stream is not None
        rooms = [sizes.kernel_tables[1], sizes.arena_bytes, *(p.room for p in inputs + outputs)]
        *offsets, nbytes = accumulate(map(aligned, rooms), initial=0)
        with self.stream_runs.memory(run.stream, nbytes) as (block, status):
            tables, arena, *places = (block + offset for offset in offsets)
            going, coming = (inputs, places[: len(inputs)]), (outputs, places[len(inputs) :])
            addresses = _addresses(*going), _addresses(*coming)
            bindings = Bindings(*addresses, self.weights, arena, status, sizes, 0, run, tables)
            bindings.stream, bindings.has_callers_tensors = run.stream, True
            transfers = _transfers(*going), _transfers(*coming)
            with self.stream_runs.enqueuing(run.stream, sizes, tables, *transfers, needed):
                self.executable.run(bindings)

    def _borrow(self, parts: Sequence[int], purpose: Purpose, run: Run) -> list[int]:
        """Their addresses in one block. With `checks_memory` it is poison, and has gaps."""
        gap = GUARD_BYTES if self.checks_memory else 0
        *offsets, end = accumulate((aligned(nbytes) + gap for nbytes in parts), initial=gap)
        if not end:
            return offsets
        self.memory.device.check_block(block := self.memory.lend(end, purpose, run))
        if self.checks_memory:
            self.memory.device.fill(block, POISON, end)
        return [block + offset for offset in offsets]
