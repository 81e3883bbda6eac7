"""The `cpu` device: a whole program in the native interpreter, with the GIL released."""

import ctypes
import struct
from functools import partial

from ..._errors import ArtifactError
from ..._plan import Code, Launch, Variant
from .. import native
from ..machine import why_unfit
from ..thread_pool import ThreadPool
from .base import Bindings, Device, Executable, Observer
from .host import HostDevice, copy_on_host
from .shared_library import SharedLibrary
from .walking import run_singly

_REQUEST_WORDS = 11  # of `RunRequest` in native/runtime/Python.cpp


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
            run_singly(self._variant, bindings, observer, copy_on_host, run_launch)

    def _run_launch(self, bindings: Bindings, launch: Launch) -> None:
        assert bindings.sizes
        self._run_steps(bindings, *bindings.sizes.plan.flat.steps_of_launch[launch.step])

    def _run_steps(self, bindings: Bindings, begin: int, end: int) -> None:
        sizes, late = bindings.sizes, bindings.late
        assert sizes
        while True:  # a run comes back for memory, and now and then so that Ctrl-C can stop it
            request = self._pack_request(
                *self._fixed_words,
                sizes.plan.handle,
                sizes.address,
                bindings.arena,
                bindings.status,
                bindings.extra_scratch,
                ctypes.addressof(late.blocks) if late else 0,
                begin,
                end,
                *bindings.inputs,
                *bindings.outputs,
                *bindings.weights,
            )
            if (begin := self._call(request)) >= end:
                return
            if begin < 0:
                raise native.error(-begin)
            if late:
                late.provide(copy_on_host)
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
