"""What this machine's CPU offers. `native/runtime/Machine.h` finds that out."""

import ctypes
import os
from functools import cache

from .._plan import Code
from .native import library


@cache
def cpu_features() -> frozenset[str]:
    """As /proc/cpuinfo spells them."""
    return frozenset(library().berth_py_cpu_features().decode().split())


@cache
def cpu_name() -> str:
    return library().berth_py_cpu_name().decode(errors="replace")


def why_unfit(code: Code) -> str:
    """Why this CPU can't run the code; empty if it can."""
    features = " ".join(code.cpu_features).encode(errors="replace")
    return library().berth_py_why_unfit(code.binary, len(code.binary), features).decode()


def usable_cores() -> int:
    """The physical cores that this process may run on, or its container's quota if that is less."""
    return _cores(frozenset(os.sched_getaffinity(0)))


@cache
def _cores(cpus: frozenset[int], root: str = "") -> int:
    numbers = (ctypes.c_int * len(cpus))(*cpus)
    return library().berth_py_usable_cores(numbers, len(cpus), os.fsencode(root))
