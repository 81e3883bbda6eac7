"""Emitters whose work is a box of independent units, which they group into tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._plan import Entry
from ..serial import serial_kernel
from .base import CpuEmitter, Tasks

TASK_ELEMENTS = 8192  # less work than this isn't worth another thread


class UnitEmitter(CpuEmitter):
    entries: list[Entry]

    @contextmanager
    def units(
        self, symbol: str, box: Sequence[int], unit_elements: int
    ) -> Iterator[tuple[Tasks, list[Linear]]]:
        """Builds the kernel's one entry around the code of a unit, and sets `entries`."""
        count, grain = prod(box), -(-TASK_ELEMENTS // unit_elements)
        self.entries = [Entry(symbol, (-(-count // grain), 1, 1))]
        with (
            self.entry(symbol) as tasks,
            counted(tasks.begin * grain, (tasks.end * grain).minimum(count)) as unit,
        ):
            yield tasks, tasks.evaluator.unflatten(unit, box)


class SerialEmitter(UnitEmitter):
    name = "serial"

    def emit(self, symbol: str) -> list[Entry]:
        body = serial_kernel(self.site.kernel)
        assert body
        unit_elements = prod(body.shape) // prod(body.domain)
        with self.units(symbol, body.domain, unit_elements) as (tasks, unit):
            body.emit(tasks.evaluator, unit)
        return self.entries
