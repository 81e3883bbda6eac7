"""`check_memory`: makes a missing fill or a stray write show at run time.

Buffers keep their planned offsets, so what is checked is the plan that would run unchecked.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from .._errors import CompilerError
from .._plan import KernelOperand, Launch, Region, Space, Variant
from .devices.base import Bindings, Device, Observer
from .dtypes import numpy_dtype
from .names import quoted

POISON = 0xFF  # NaN in every float type, and -1 in every integer type
GUARD_BYTES = 1024  # watched on each side of what a launch may write


def download(device: Device, address: int, nbytes: int) -> np.ndarray:
    data = np.empty(nbytes, np.uint8)
    if nbytes:
        device.download(data.ctypes.data, address, nbytes)
    return data


def elements_of(operand: KernelOperand, data: np.ndarray) -> np.ndarray:
    """The operand's part of its region's bytes, with a last dimension for each element's bytes."""
    assert operand.strides is not None, "a packed weight has no strides"
    size = numpy_dtype(operand.dtype).itemsize
    strides = [stride * size for stride in operand.strides]
    return np.ndarray((*operand.shape, size), np.uint8, data, 0, (*strides, 1))


class MemoryCheck:
    """The observer of one run, whose blocks begin as poison and have room for the guards."""

    def __init__(self, device: Device, variant: Variant, inner: Observer | None) -> None:
        self._device, self._inner = device, inner
        fresh = (buffer for buffer in variant.buffers if not buffer.takes_a_box)
        self._unborn = sorted(fresh, key=lambda buffer: -buffer.first_step)

    def __call__(self, launch: Launch, bindings: Bindings, run: Callable[[], object]) -> None:
        # A buffer's first launch may be in a branch that was not taken.
        while self._unborn and self._unborn[-1].first_step <= launch.step:
            buffer = self._unborn.pop()
            buffer = bindings.late.evaluated(buffer) if bindings.late else buffer
            if launch.step <= buffer.last_step and 0 not in buffer.shape:
                region = Region(Space.ARENA, buffer.stage, buffer.offset, buffer.nbytes)
                self._device.fill(bindings.address(region), POISON, int(buffer.nbytes))
        guarded = partial(self._run_guarded, launch, bindings, run)
        if self._inner:
            self._inner(launch, bindings, guarded)
        else:
            guarded()

    def _run_guarded(self, launch: Launch, bindings: Bindings, run: Callable[[], object]) -> None:
        written = list(_written(launch))
        excused = list(written)
        if bindings.late and launch.scratch and launch.scratch.index:
            excused.append(_as_scratch(bindings.late.further_scratch(launch.scratch.index)))
        windows = [
            (
                bindings.address(operand.region) - GUARD_BYTES,
                int(operand.region.nbytes) + 2 * GUARD_BYTES,
            )
            for operand in written
        ]
        before = [download(self._device, *window) for window in windows]
        run()
        for operand, (start, nbytes), old in zip(written, windows, before, strict=True):
            changed = (download(self._device, start, nbytes) != old).view(np.uint8)
            for allowed in excused:
                _excuse(changed, bindings.address(allowed.region) - start, allowed)
            if changed.any():
                raise _stray_write(launch, operand, int(changed.argmax()) - GUARD_BYTES)


def _written(launch: Launch) -> Iterator[KernelOperand]:
    for operand in launch.operands:
        if operand.written and operand.region.space is not Space.STATUS and 0 not in operand.shape:
            yield operand
    if launch.scratch:
        yield _as_scratch(launch.scratch)


def _as_scratch(region: Region) -> KernelOperand:
    return KernelOperand(region, True, "int8", (region.nbytes,), (1,), "scratch")


def _excuse(changed: np.ndarray, offset: int, operand: KernelOperand) -> None:
    """Clears the marks on an operand that starts `offset` bytes into the window."""
    begin, end = max(offset, 0), min(offset + operand.region.nbytes, len(changed))
    if begin >= end:
        return
    if operand.strides is None or end - begin < operand.region.nbytes:
        changed[begin:end] = 0  # the operand's own window has a closer look
    else:
        elements_of(operand, changed[begin:end])[...] = 0


def _stray_write(launch: Launch, operand: KernelOperand, offset: int) -> CompilerError:
    return CompilerError(
        f"check_memory: launch {launch.step}, of the nodes {quoted(launch.nodes)}, wrote outside "
        f"its destination {operand.value!r}: at byte {offset}, where the destination spans "
        f"{operand.region.nbytes} bytes"
    )
