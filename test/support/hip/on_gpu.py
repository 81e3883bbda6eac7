"""A pytest plugin that runs on the GPU what the tests would run on the simulator.

The tests import MLIR, so HIP runs in a child process, to which each run's memory is sent.
`open_session` compiles for the GPU at hand; a test that insists on another target is skipped.
"""

import ctypes
import math
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import berth
from berth._runtime.devices import find_device
from berth._runtime.devices.base import Bindings, Executable
from berth._runtime.devices.sim.device import SimDevice
from berth._runtime.dtypes import numpy_dtype
from berth._runtime.plan import Plan
from berth._runtime.thread_pool import ThreadPool
from support import graphs
from support.hip.child import Child
from support.hip.emulator import emulate
from support.hip.runtime import StandIn, build_library

_stand_ins = []


def pytest_addoption(parser):
    parser.addoption("--emulate", metavar="TARGET", help="use the emulator in place of a GPU")


def pytest_configure(config):
    resources, folder = ExitStack(), None
    config.add_cleanup(resources.close)
    if emulated := config.getoption("--emulate"):
        build_library(folder := resources.enter_context(TemporaryDirectory()))
    child = resources.enter_context(Child(folder))
    try:
        own_target = child.call(open_gpu, emulated)
    except berth.Error as error:
        raise pytest.UsageError(str(error)) from None

    def load(device, target, variant, code, **options):
        if target != own_target:
            pytest.skip(f"the GPU is a {own_target}")
        return RemoteExecutable(partial(child.call, run_on_gpu, emulated, variant, code), variant)

    def open_session(model, target="cpu", *, original=graphs.open_session, **options):
        is_free = target.startswith("gfx") and not isinstance(model, berth.Program)
        return original(model, own_target if is_free else target, **options)

    patch = resources.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(SimDevice, "load", load)
    patch.setattr(graphs, "open_session", open_session)


class RemoteExecutable(Executable):
    def __init__(self, run_remotely, variant):
        self._run_remotely, self._variant = run_remotely, variant

    def run(self, bindings, observer=None):
        """Calls no observer, so that the program runs as a graph."""
        variant = bindings.sizes.static if bindings.sizes else self._variant
        tensors = variant.outputs + variant.inputs
        sizes = [4 * variant.status_words]
        sizes += [math.prod(spec.shape) * numpy_dtype(spec.dtype).itemsize for spec in tensors]
        sizes += [weight.nbytes for weight in variant.weights]
        addresses = [bindings.status, *bindings.outputs, *bindings.inputs, *bindings.weights]
        shapes = [spec.shape for spec in variant.inputs]
        written = self._run_remotely(shapes, list(map(ctypes.string_at, addresses, sizes)))
        for address, data in zip(addresses, written, strict=False):
            ctypes.memmove(address, data, len(data))

    def close(self):
        pass


def open_gpu(emulated):
    if emulated and not _stand_ins:
        _stand_ins.append(StandIn([emulated], emulate))
    return find_device("hip").default_target()


def run_on_gpu(emulated, variant, code, shapes, contents):
    """`contents` are the status words, outputs, inputs and weights. Returns the first two kinds."""
    target, device = open_gpu(emulated), find_device("hip")
    with ExitStack() as resources:

        def place(data):
            resources.callback(device.free, address := device.allocate(len(data)))
            device.upload(address, np.frombuffer(data, np.uint8).ctypes.data, len(data))
            return address

        status, *addresses = map(place, contents)
        outputs, inputs = len(variant.outputs), len(variant.outputs) + len(variant.inputs)
        sizes = Plan(variant).bind(shapes)
        arena = place(b"\xff" * sizes.arena_bytes)
        bindings = Bindings(
            addresses[outputs:inputs], addresses[:outputs], addresses[inputs:], arena, status, sizes
        )
        bindings.kernel_tables = place(ctypes.string_at(*sizes.kernel_tables))
        executable = device.load(target, variant, code, pool=ThreadPool(1), check_memory=False)
        resources.callback(executable.close)
        try:
            executable.run(bindings)
        except berth.DeviceError as error:
            for stand_in in _stand_ins:
                error.add_note("".join(stand_in.misuses[-1:]))
            raise
        written = [np.empty(len(data), np.uint8) for data in contents[: 1 + outputs]]
        for array, address in zip(written, [status, *addresses], strict=False):
            device.download(array.ctypes.data, address, array.nbytes)
        return [array.tobytes() for array in written]
