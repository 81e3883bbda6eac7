"""A variant on a device, ready to run."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._errors import InputError
from .._plan import ALIGNMENT, Code, Space, TensorSpec, Variant, aligned, launches
from .allocators import Purpose
from .blob import Blob
from .devices.base import Bindings, Observer
from .dtypes import numpy_dtype
from .environment import DeviceMemory
from .memory_check import GUARD_BYTES, POISON, MemoryCheck
from .thread_pool import ThreadPool

# Kernels keep temporaries in outputs, and a vector that straddles two cache lines is slow.
_ALIGN_OUTPUTS_FROM_BYTES = 16 << 10

_first_byte: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer


def _address(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(_first_byte(array))  # a third of the cost of `array.ctypes`
    except (TypeError, ValueError):  # read-only, or of a type that has no buffer
        return array.ctypes.data


def _lay_out(sizes: Sequence[int], gap: int) -> tuple[list[int], int]:
    """The offsets of parts in one block, with a gap around each, and the block's size."""
    offsets, end = [], gap
    for nbytes in sizes:
        offsets.append(end)
        end += aligned(nbytes) + gap
    return offsets, end


def _nbytes(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * numpy_dtype(spec.dtype).itemsize


def _output_maker(spec: TensorSpec) -> Callable[[], np.ndarray]:
    dtype, nbytes = numpy_dtype(spec.dtype), _nbytes(spec)
    if nbytes < _ALIGN_OUTPUTS_FROM_BYTES:
        return partial(np.empty, spec.shape, dtype)

    def make_aligned() -> np.ndarray:
        padded = np.empty(nbytes + ALIGNMENT, np.uint8)
        return np.ndarray(spec.shape, dtype, padded, -_address(padded) % ALIGNMENT)

    return make_aligned


@dataclass(frozen=True)
class Placement:
    """Where and how a session runs."""

    target: str
    memory: DeviceMemory
    pool: ThreadPool
    check_memory: bool


class LoadedVariant:
    """Holds the code and a share in each weight. A run borrows all else that it needs."""

    def __init__(
        self, variant: Variant, code: Code, weights: Mapping[str, Blob], placement: Placement
    ) -> None:
        self.variant = variant
        self._memory, self._device = placement.memory, placement.memory.device
        self._check_memory = placement.check_memory
        self._executable = self._device.load(
            placement.target, variant, code, pool=placement.pool, check_memory=self._check_memory
        )
        self._checksums: list[str] = []
        self._weights: list[int] = []
        try:
            self._plan_blocks()
            for weight in variant.weights:
                blob = weights[weight.key]
                self._weights.append(self._memory.acquire_weight(blob))
                self._checksums.append(blob.checksum)
        except BaseException:
            self.close()
            raise

    def _plan_blocks(self) -> None:
        variant, gap = self.variant, GUARD_BYTES if self._check_memory else 0
        self._input_names = [spec.name for spec in variant.inputs]
        self.output_makers = [_output_maker(spec) for spec in variant.outputs]
        self._status_bytes = 4 * variant.status_words
        self._scratch_offsets, self._scratch_bytes = _lay_out(
            [variant.arena_bytes, self._status_bytes, self._executable.extra_scratch_bytes], gap
        )
        self._is_staged = self._check_memory or not self._device.takes_host_arrays
        self._staging_offsets, self._staging_bytes = _lay_out(
            [_nbytes(spec) or 1 for spec in variant.inputs + variant.outputs], gap
        )

    def close(self) -> None:
        """No run may be under way."""
        try:
            self._executable.close()
        finally:
            while self._checksums:
                self._memory.release_weight(self._checksums.pop())

    def run(
        self,
        feeds: Mapping[str, np.ndarray],
        outputs: Sequence[np.ndarray],
        observer: Observer | None,
    ) -> None:
        """All arrays are dense and aligned, and have the variant's types and shapes."""
        if self._is_staged:
            self._run_staged([feeds[name] for name in self._input_names], outputs, observer)
        else:
            inputs = [_address(feeds[name]) for name in self._input_names]
            self._execute(inputs, [*map(_address, outputs)], observer)

    def _run_staged(
        self, inputs: list[np.ndarray], outputs: Sequence[np.ndarray], observer: Observer | None
    ) -> None:
        device = self._device
        block = self._memory.allocate(self._staging_bytes or 1, Purpose.STAGING)
        try:
            if self._check_memory:
                device.fill(block, POISON, self._staging_bytes)
                observer = MemoryCheck(device, self.variant, observer)
            addresses = [block + offset for offset in self._staging_offsets]
            staged_inputs, staged_outputs = addresses[: len(inputs)], addresses[len(inputs) :]
            for array, address in zip(inputs, staged_inputs, strict=True):
                if array.nbytes:
                    device.upload(address, _address(array), array.nbytes)
            self._execute(staged_inputs, staged_outputs, observer)
            for array, address in zip(outputs, staged_outputs, strict=True):
                if array.nbytes:
                    device.download(_address(array), address, array.nbytes)
        finally:
            self._memory.free(block)

    def _execute(self, inputs: list[int], outputs: list[int], observer: Observer | None) -> None:
        if not self._scratch_bytes:
            self._executable.run(Bindings(inputs, outputs, self._weights, 0, 0), observer)
            return
        block = self._memory.allocate(self._scratch_bytes, Purpose.SCRATCH)
        try:
            arena, status, extra = self._scratch_offsets
            bindings = Bindings(
                inputs, outputs, self._weights, block + arena, block + status, block + extra
            )
            if self._check_memory:
                self._device.fill(block, POISON, self._scratch_bytes)
            if self._status_bytes:
                self._device.fill(bindings.status, 0, self._status_bytes)
            self._executable.run(bindings, observer)
            if self._status_bytes:
                self._check_status(bindings.status)
        finally:
            self._memory.free(block)

    def _check_status(self, address: int) -> None:
        status = (ctypes.c_int32 * self.variant.status_words)()
        self._device.download(ctypes.addressof(status), address, self._status_bytes)
        if not any(status):
            return
        for launch in launches(self.variant.commands):
            for operand in launch.operands:
                region = operand.region
                if region.space is Space.STATUS and (word := status[region.offset // 4]):
                    raise InputError(
                        f"node {launch.checks[word - 1]!r} met an index that is out of range; "
                        "check the values of the inputs that it depends on"
                    )
