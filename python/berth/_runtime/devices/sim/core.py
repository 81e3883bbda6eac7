"""The Python side of `native/simulator`."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from ...._errors import OutOfMemoryError
from ...._native import load_library
from ...._plan import Entry, KernelOperand


class _CheckedRange(ctypes.Structure):
    _fields_ = (("nbytes", ctypes.c_uint64), ("written", ctypes.c_bool))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("pointers", ctypes.POINTER(ctypes.c_void_p)),
        ("operands", ctypes.POINTER(_CheckedRange)),
        ("operand_count", ctypes.c_uint32),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("wave_size", ctypes.c_uint32),
        ("check_memory", ctypes.c_bool),
    )


@cache
def library() -> ctypes.CDLL:
    loaded = load_library("simulator")
    loaded.berth_sim_create_workers.restype = ctypes.c_void_p
    loaded.berth_sim_launch.restype = ctypes.c_bool
    return loaded


def wave_size(target: str) -> int:
    """CDNA has only wave64, and LLVM gives RDNA wave32."""
    return 64 if target.startswith("gfx9") else 32


# By their number of threads. Their stacks cost more to map than a small program does to run.
_idle_workers: defaultdict[int, list[int]] = defaultdict(list)


def launch(
    kernel: int,
    entry: Entry,
    operands: Sequence[KernelOperand],
    addresses: Sequence[int],
    *,
    wave_size: int,
    threads: int,
    check_memory: bool,
) -> str | None:
    """Runs the kernel that the address `kernel` describes. Returns what it did wrong, if any."""
    count = len(operands)
    description = _Launch(
        kernel,
        (ctypes.c_void_p * count)(*addresses),
        (_CheckedRange * count)(*map(_describe, operands)),
        count,
        tuple(entry.grid),
        tuple(entry.block),
        wave_size,
        check_memory,
    )
    message = ctypes.create_string_buffer(512)
    workers = _take_workers(threads)
    try:
        succeeded = library().berth_sim_launch(
            ctypes.c_void_p(workers), ctypes.byref(description), message, ctypes.c_size_t(512)
        )
    finally:
        _idle_workers[threads].append(workers)
    return None if succeeded else message.value.decode()


def _describe(operand: KernelOperand) -> _CheckedRange:
    # The span of an operand with no elements may come out below 0.
    return _CheckedRange(0 if 0 in operand.shape else operand.region.nbytes, operand.written)


def _take_workers(threads: int) -> int:
    try:
        return _idle_workers[threads].pop()
    except IndexError:
        workers = library().berth_sim_create_workers(threads)
    if not workers:
        raise OutOfMemoryError(f"the system has no room for {threads} simulated workgroups")
    return workers
