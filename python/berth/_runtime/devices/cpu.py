"""The `cpu` device: a whole program in the native interpreter, with the GIL released."""

import ctypes
import struct
from functools import partial

from ..._errors import ArtifactError, OutOfMemoryError
from ..._plan import Code, Launch, Variant
from .. import native
from ..machine import why_unfit
from ..thread_pool import ThreadPool
from .base import Bindings, Device, Executable, Observer, run_singly
from .host import HostDevice, read_byte
from .shared_library import SharedLibrary

_REQUEST_WORDS = 10  # of `RunRequest` in native/runtime/Python.cpp


class CpuExecutable(Executable):
    def __init__(self, variant: Variant, library: SharedLibrary, pool: ThreadPool) -> None:
        self._variant, self._library, self._pool = variant, library, pool
        entries = [library.address(e.symbol) for kernel in variant.kernels for e in kernel.entries]
        self._entries = (ctypes.c_void_p * len(entries))(*entries)
        self._fixed_words = ctypes.addressof(self._entries), pool.handle, pool.threads
        addresses = len(variant.inputs) + len(variant.outputs) + len(variant.weights)
        self._pack_request = struct.Struct(f"{_REQUEST_WORDS + addresses}Q").pack
        self._call = native.library().berth_py_run

    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        if observer is None:
            assert bindings.sizes
            self._run_steps(bindings, 0, bindings.sizes.plan.step_count)
        else:
            run_launch = partial(self._run_launch, bindings)
            run_singly(self._variant, bindings, observer, read_byte, run_launch)

    def _run_launch(self, bindings: Bindings, _: Variant, launch: Launch) -> None:
        assert bindings.sizes
        self._run_steps(bindings, *bindings.sizes.plan.flat.steps_of_launch[launch.step])

    def _run_steps(self, bindings: Bindings, begin: int, end: int) -> None:
        sizes = bindings.sizes
        assert sizes
        while True:  # a long run comes back now and then, so that Ctrl-C can stop it
            request = self._pack_request(
                *self._fixed_words,
                sizes.plan.handle,
                sizes.address,
                bindings.arena,
                bindings.status,
                bindings.extra_scratch,
                begin,
                end,
                *bindings.inputs,
                *bindings.outputs,
                *bindings.weights,
            )
            if (begin := self._call(request)) >= end:
                return
            if begin < 0:
                raise OutOfMemoryError(native.last_message())
            if bindings.run:
                bindings.run.check_wanted()

    def close(self) -> None:
        self._library.close()
        del self._pool  # its threads end with their last user


class CpuDevice(HostDevice):
    name = "cpu"
    takes_host_arrays = True

    def default_target(self) -> str:
        return "cpu"

    def load(
        self, target: str, variant: Variant, code: Code, *, pool: ThreadPool, check_memory: bool
    ) -> Executable:
        if reason := why_unfit(code):
            raise ArtifactError(reason)
        library = SharedLibrary(code.binary)
        try:
            return CpuExecutable(variant, library, pool)
        except BaseException:
            library.close()
            raise


def open_device(ordinal: int) -> Device:
    return CpuDevice()
