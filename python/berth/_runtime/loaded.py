"""A variant on a device, ready to run."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._plan import Code, aligned
from .arrays import address_of, new_output
from .blob import Blob
from .devices.base import Bindings, Observer
from .dtypes import numpy_dtype
from .environment import DeviceMemory
from .feeds import value_text
from .late import LateRun
from .plan import Plan, Sizes
from .purpose import Purpose
from .run import Run
from .staging import Stage
from .thread_pool import ThreadPool


@dataclass(frozen=True)
class Venue:
    """Where and how a session runs."""

    target: str
    memory: DeviceMemory
    pool: ThreadPool
    check_memory: bool


class LoadedVariant:
    """Holds the code and a share in each weight. A run borrows all else that it needs."""

    def __init__(
        self, plan: Plan, code: Code, weights: Mapping[str, Blob], placement: Venue
    ) -> None:
        self.plan = plan
        self.variant = variant = plan.variant
        self.memory, device, checks = (
            placement.memory,
            placement.memory.device,
            placement.check_memory,
        )
        self._input_names = [spec.name for spec in variant.inputs]
        self._output_dtypes = [numpy_dtype(spec.dtype) for spec in variant.outputs]
        self._further_threads = placement.pool.threads - 1
        self._status_bytes = aligned(4 * variant.status_words)
        self._checksums: list[str] = []
        self._weights: list[int] = []
        self._executable = device.load(
            placement.target, variant, code, pool=placement.pool, check_memory=checks
        )
        self._stage, self._stream_runs = None, device.stream_runs(self.memory, plan)
        if checks or not device.takes_host_arrays:
            self._stage = Stage(
                self._executable,
                self._weights,
                self.memory,
                self._further_threads,
                checks,
                self._stream_runs,
            )
        try:
            for weight in variant.weights:
                blob = weights[weight.key]
                self._weights.append(self.memory.acquire_weight(blob))
                self._checksums.append(blob.checksum)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """No run may be under way."""
        with ExitStack() as resources:
            while self._checksums:
                resources.callback(self.memory.release_weight, self._checksums.pop())
            resources.callback(self._executable.close)
            if self._stream_runs:
                self._stream_runs.close()

    def has_values_of(self, feeds: Mapping[str, np.ndarray]) -> bool:
        fixed = self.variant.fixed_values
        return all(name in feeds and value_text(feeds[name]) == fixed[name] for name in fixed)

    def bind(
        self, feeds: Mapping[str, np.ndarray], held: int = 0, reserved: int = 0
    ) -> Sizes | str | None:
        """As `Plan.bind`, but None if the variant is for other inputs or other values of them."""
        shapes = [feeds[name].shape for name in self._input_names if name in feeds]
        if not len(feeds) == len(shapes) == len(self._input_names):
            return None
        if self.variant.fixed_values and not self.has_values_of(feeds):
            return None
        return self.plan.bind(shapes, held, reserved)

    def new_outputs(self, sizes: Sizes) -> list[np.ndarray]:
        return [*map(new_output, sizes.output_shapes, self._output_dtypes, sizes.output_bytes)]

    def new_output(self, sizes: Sizes, number: int) -> np.ndarray:
        shape, nbytes = sizes.output_shapes[number], sizes.output_bytes[number]
        return new_output(shape, self._output_dtypes[number], nbytes)

    def _late_run(self, sizes: Sizes, outputs: list[np.ndarray], run: Run) -> LateRun:
        def place_output(known: Sizes, number: int) -> int:
            outputs[number] = self.new_output(known, number)
            return address_of(outputs[number])

        def lend(nbytes: int) -> int:
            return self.memory.lend(nbytes, Purpose.SCRATCH, run)

        return LateRun(sizes, self._further_threads, lend, place_output)

    def run(
        self,
        sizes: Sizes,
        feeds: Mapping[str, np.ndarray],
        outputs: list[Any],
        run: Run,
        observer: Observer | None,
    ) -> None:
        """All arrays are dense and aligned, and have the variant's types and these sizes.

        An output whose shape depends on the data is replaced in the list.
        """
        if self._stage:
            inputs = [feeds[name] for name in self._input_names]
            return self._stage.run(sizes, inputs, outputs, run, observer)
        late = self._late_run(sizes, outputs, run) if self.plan.is_late else None
        addresses = [address_of(feeds[name]) for name in self._input_names]
        return self.run_at(sizes, addresses, [*map(address_of, outputs)], run, observer, late)

    @property
    def takes_addresses(self) -> bool:
        """Whether `run_at` alone can run it."""
        return not (self._stage or self.plan.is_late)

    def run_at(
        self,
        sizes: Sizes,
        inputs: list[int],
        outputs: list[int],
        run: Run,
        observer: Observer | None = None,
        late: LateRun | None = None,
    ) -> None:
        """For tensors at these addresses, which kernels use where they are."""
        status_bytes = self._status_bytes
        extra_bytes = sizes.thread_scratch_bytes * self._further_threads
        nbytes = status_bytes + extra_bytes + sizes.arena_bytes
        status = self.memory.lend(nbytes, Purpose.SCRATCH, run) if nbytes else 0
        extra = status + status_bytes
        bindings = Bindings(
            inputs, outputs, self._weights, extra + extra_bytes, status, sizes, extra, run
        )
        if late:
            bindings.late, bindings.sizes = late, late.sizes
        if status_bytes:
            ctypes.memset(status, 0, status_bytes)
        self._executable.run(bindings, observer)
        if status_bytes:
            self.plan.check_status(status)
