"""The `cpu` device: a whole program in native code, with the GIL released."""

import ctypes
import os
import struct
from functools import partial

import numpy as np

from ..._errors import ArtifactError
from ..._plan import Code, Command, If, Launch, Region, Space, Variant, aligned, launches
from .. import thread_pool
from ..machine import cpu_features
from ..thread_pool import ThreadPool
from .base import Bindings, Device, Executable, Observer
from .host import HostDevice
from .shared_library import SharedLibrary

_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_JUMP_TO = 5  # the field of a step


class _Steps:
    """The commands as the `Step` and `Operand` tables of native/thread_pool/Run.cpp."""

    def __init__(self, variant: Variant, library: SharedLibrary) -> None:
        self._entries = [
            [(library.address(entry.symbol), entry.grid[0]) for entry in kernel.entries]
            for kernel in variant.kernels
        ]
        inputs, outputs = len(variant.inputs), len(variant.outputs)
        # Address 1 is the extra scratch, which no operand names.
        self._first_address = {
            Space.ARENA: 0,
            Space.STATUS: 2,
            Space.INPUT: 3,
            Space.OUTPUT: 3 + inputs,
            Space.WEIGHT: 3 + inputs + outputs,
        }
        self.address_count = 3 + inputs + outputs + len(variant.weights)
        self.steps: list[list[int]] = []
        self.operands: list[tuple[int, int]] = []
        self.of_launch: dict[int, tuple[int, int]] = {}
        self._add_commands(variant.commands)

    def _add_commands(self, commands: tuple[Command, ...]) -> None:
        for command in commands:
            if isinstance(command, If):
                self._add_if(command)
            else:
                self._add_launch(command)

    def _add_launch(self, launch: Launch) -> None:
        begin = len(self.steps)
        operands = self._add_operands([operand.region for operand in launch.operands])
        scratch = launch.scratch.offset if launch.scratch else -1
        for function, tasks in self._entries[launch.kernel]:
            self.steps.append([function, tasks, *operands, scratch, 0])
        self.of_launch[launch.step] = begin, len(self.steps)

    def _add_if(self, command: If) -> None:
        skip_then = self._add_jump([command.condition])
        self._add_commands(command.then)
        skip_otherwise = self._add_jump([])
        skip_then[_JUMP_TO] = len(self.steps)
        self._add_commands(command.otherwise)
        skip_otherwise[_JUMP_TO] = len(self.steps)

    def _add_jump(self, unless: list[Region]) -> list[int]:
        self.steps.append([0, 0, *self._add_operands(unless), 0, 0])
        return self.steps[-1]

    def _add_operands(self, regions: list[Region]) -> tuple[int, int]:
        first = len(self.operands)
        for region in regions:
            index = 0 if region.space in (Space.ARENA, Space.STATUS) else region.index
            self.operands.append((self._first_address[region.space] + index, region.offset))
        return first, len(regions)


class CpuExecutable(Executable):
    def __init__(self, variant: Variant, library: SharedLibrary, pool: ThreadPool) -> None:
        steps = _Steps(variant, library)
        self._library, self._pool, self._commands = library, pool, variant.commands
        self._tables = np.array(steps.steps, np.int64), np.array(steps.operands, np.int64)
        self._table_addresses = [table.ctypes.data for table in self._tables]
        self._of_launch, self._step_count = steps.of_launch, len(steps.steps)
        self._pack_run = struct.Struct(f"{7 + steps.address_count}Q").pack
        self._call = thread_pool.library().berth_run

        sizes = [launch.scratch.nbytes for launch in launches(variant.commands) if launch.scratch]
        self._scratch_stride = aligned(max(sizes, default=0))
        self.extra_scratch_bytes = self._scratch_stride * (pool.threads - 1)

    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        if observer is None:
            self._run_steps(bindings, 0, self._step_count)
        else:
            self._run_observed(self._commands, bindings, observer)

    def _run_steps(self, bindings: Bindings, begin: int, end: int) -> None:
        pool = self._pool
        steps, operands = self._table_addresses
        while begin < end:  # a long run comes back now and then, so that Ctrl-C can stop it
            request = self._pack_run(
                steps,
                operands,
                begin,
                end,
                pool.threads,
                self._scratch_stride,
                pool.handle,
                bindings.arena,
                bindings.extra_scratch,
                bindings.status,
                *bindings.inputs,
                *bindings.outputs,
                *bindings.weights,
            )
            begin = self._call(request)

    def _run_observed(
        self, commands: tuple[Command, ...], bindings: Bindings, observer: Observer
    ) -> None:
        for command in commands:
            if isinstance(command, If):
                taken = ctypes.c_uint8.from_address(bindings.address(command.condition)).value
                self._run_observed(command.then if taken else command.otherwise, bindings, observer)
            else:
                run = partial(self._run_steps, bindings, *self._of_launch[command.step])
                observer(command, bindings, run)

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
        _check_machine(code)
        library = SharedLibrary(code.binary)
        try:
            return CpuExecutable(variant, library, pool)
        except BaseException:
            library.close()
            raise


def _check_machine(code: Code) -> None:
    built_for = _ELF_MACHINES.get(int.from_bytes(code.binary[18:20], "little"), "another CPU")
    if code.binary and built_for != os.uname().machine:
        raise ArtifactError(
            f"the program was compiled for {built_for}, but this machine is {os.uname().machine}; "
            "compile the model again here"
        )
    if missing := sorted(set(code.cpu_features) - cpu_features()):
        raise ArtifactError(
            f"the program needs {', '.join(missing)}, which this CPU lacks; compile the model "
            "again here, or for an older target such as cpu:x86-64-v2"
        )


def open_device(ordinal: int) -> Device:
    return CpuDevice()
