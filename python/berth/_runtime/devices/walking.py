"""Goes through a plan's commands in Python, for a device or an observer that takes each launch."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from ..._errors import InputError
from ..._plan import Command, If, Launch, Loop, Measure, Put, Region, Take, Variant
from ..flat_plan import unequal_trips
from ..late import Copy, LateRun
from .base import Bindings, Observer


class Walk:
    def __init__(self, bindings: Bindings, copy: Copy) -> None:
        self._bindings, self._copy = bindings, copy

    def stretches(self, commands: Sequence[Command]) -> Iterator[list[Launch]]:
        """The launches that a run reaches, in rows with nothing for the host to do between.

        A row must be under way before the next is asked for, which may read what it writes.
        """
        for _, group in groupby(commands, type):
            for command in (row := list(group)):
                match command:
                    case Launch():
                        yield row  # type: ignore[misc]
                        break
                    case If():
                        is_set = self._read(command.condition, ctypes.c_uint8())
                        yield from self.stretches(command.then if is_set else command.otherwise)
                    case Loop():
                        yield from self._trips(command)
                    case Measure():
                        numbers = [self._read(each, ctypes.c_int64()) for each in command.numbers]
                        self._enter(command.stage, numbers)
                    case Put():
                        self._put(command)
                    case Take():
                        self._take(command)

    @property
    def _late(self) -> LateRun:
        assert self._bindings.late
        return self._bindings.late

    def _read(self, region: Region, number: ctypes.c_uint8 | ctypes.c_int64) -> int:
        address = self._bindings.address(region)
        self._copy(ctypes.addressof(number), address, ctypes.sizeof(number), "DeviceToHost")
        return number.value

    def _trips(self, loop: Loop) -> Iterator[list[Launch]]:
        counters = range(self._bindings.size(loop.trips))
        for counter in reversed(counters) if loop.is_backward else counters:
            if self._bindings.run:
                self._bindings.run.check_wanted()
            if loop.condition and not self._read(loop.condition, ctypes.c_uint8()):
                return
            self._enter(loop.stage, [counter])
            yield from self.stretches(loop.body)

    def _enter(self, stage: int, numbers: list[int]) -> None:
        late, tables = self._late, self._bindings.kernel_tables
        late.enter(stage, numbers, self._copy)
        if tables and stage in late.flat.stages_of_kernels:
            self._copy(tables, *late.sizes.kernel_tables, "HostToDevice")

    def _put(self, put: Put) -> None:
        box = self._late.blocks[self._late.flat.box_blocks[put.box]]
        box.wanted = box.used + (nbytes := self._bindings.size(put.source.nbytes))
        self._late.provide(self._copy)
        source = self._bindings.address(put.source)
        self._copy(box.address + box.used, source, nbytes, "DeviceToDevice")
        box.used += nbytes

    def _take(self, take: Take) -> None:
        box = self._late.blocks[self._late.flat.box_blocks[take.box]]
        if box.used != self._bindings.size(take.destination.nbytes):
            raise InputError(unequal_trips(take))
        self._copy(
            self._bindings.address(take.destination), box.address, box.used, "DeviceToDevice"
        )
        box.used = 0


def run_singly(
    variant: Variant,
    bindings: Bindings,
    observer: Observer | None,
    copy: Copy,
    run_launch: Callable[[Launch], float | None],
) -> None:
    """Runs one launch at a time. `run_launch` gets it with ints for its sizes."""
    late = bindings.late
    commands = bindings.sizes.static.commands if bindings.sizes and not late else variant.commands
    for row in Walk(bindings, copy).stretches(commands):
        for launch in map(late.evaluated, row) if late else row:
            if bindings.run:
                bindings.run.check_wanted()
            if not bindings.entries(variant, launch):
                continue
            if observer:
                observer(launch, bindings, partial(run_launch, launch))
            else:
                run_launch(launch)
