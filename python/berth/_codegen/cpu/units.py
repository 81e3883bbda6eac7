"""Emitters whose work is a box of independent units, which they group into tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._plan import Entry
from ..serial import SerialKernel, serial_kernel
from .base import CpuEmitter, Tasks
from .loops import each_width, pieces

_SERIAL_LANES = 32  # whole cache lines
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
        order = self.site.results[0].layout.order if body.name == "scan" else range(len(body.shape))
        moving = [dim for dim in order if body.shape[dim] > 1]
        if body.name != "top_k" and moving and moving[-1] not in body.serial:
            self._emit_in_lanes(symbol, body, moving[-1])
        else:
            unit_elements = prod(body.shape) // prod(body.domain)
            with self.units(symbol, body.domain, unit_elements) as (tasks, unit):
                body.emit(tasks.evaluator, unit)
        return self.entries

    def _emit_in_lanes(self, symbol: str, body: SerialKernel, across: int) -> None:
        """Neighbouring scans or scatters take the same steps, so each can have a lane."""
        width = _SERIAL_LANES
        box = [-(-n // width) if dim == across else n for dim, n in enumerate(body.domain)]
        with self.units(symbol, box, prod(body.shape) // prod(box)) as (tasks, unit):
            evaluator, part = tasks.evaluator, unit[across]
            for count in each_width(evaluator, part, body.domain[across], width):
                for lane in pieces(evaluator, count):
                    unit[across] = part * width + lane
                    body.emit(evaluator, unit)
