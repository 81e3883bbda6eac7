"""Programs whose kernels are written in C, to test the runtime with faults no compiler makes."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import berth
from berth import _plan
from berth._plan import Region
from berth._runtime.bundle import Bundle

_PRELUDE = """
#include <stdint.h>
#include <unistd.h>
#define KERNEL(name) extern "C" void name(int32_t **p, int64_t begin, int64_t end, int64_t *scratch)
#define EACH_TASK for (int64_t i = begin; i < end; ++i)
"""


@cache
def build(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library]
        subprocess.run(command, input=_PRELUDE + source, text=True, check=True)
        return library.read_bytes()


def ints(space, count, *, offset=0, written=False, stride=1):
    """An int32 operand in the first input or output, or in the arena."""
    region = Region(space, 0, offset, 4 * ((count - 1) * stride + 1))
    return _plan.KernelOperand(region, written, "int32", (count,), (stride,), "value")


def launch(step, kernel, *operands, scratch=None):
    return _plan.Launch(step, kernel, operands, (f"node{step}",), scratch=scratch)


def buffer(offset, count, first_step, last_step):
    return _plan.PlannedBuffer(
        offset, 4 * count, first_step, last_step, "", "int32", (count,), (1,)
    )


def program(source, tasks, commands, *, count, buffers=(), arena_bytes=0, features=()):
    """Takes `x` and gives `y`, each `count` int32s. `tasks` has each kernel's number of tasks."""
    kernels = tuple(
        _plan.Kernel(name, "handmade", (_plan.Entry(name, (number, 1, 1)),), 0, 0)
        for name, number in tasks.items()
    )
    x, y = (_plan.TensorSpec(name, "int32", (count,)) for name in "xy")
    variant = _plan.Variant(
        (x,), (y,), {}, kernels, tuple(commands), (), tuple(buffers), arena_bytes, arena_bytes, 0
    )
    inputs, outputs = ((_plan.DeclaredTensor(name, "int32", (count,)),) for name in "xy")
    code = _plan.Code(build(source), features)
    return berth.Program(Bundle("cpu", inputs, outputs, ((variant, code),), {}))
