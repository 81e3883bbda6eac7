"""Deals the independent slices of a scatter, a scan or a top-k to tasks and lanes."""

from functools import cached_property

from ..._ir.generic import Linear
from ..._sizes import Size, ceil_div, minimum, product
from ..backend import Site
from ..serial import SerialKernel, TopK
from .base import CpuEmitter, Thread, units_per_task
from .loops import each_width
from .machine import Machine
from .vectors import each_piece

_LANES = 32  # whole cache lines


class SerialEmitter(CpuEmitter):
    name = "serial"

    def __init__(self, site: Site, machine: Machine, body: SerialKernel) -> None:
        super().__init__(site, machine)
        self.body = body
        if isinstance(body, TopK):
            body.lanes = machine.lanes

    @cached_property
    def across(self) -> int | None:
        """Neighbouring scans or scatters take the same steps, so each can have a lane."""
        body = self.body
        order = self.site.results[0].layout.order if body.name == "scan" else range(len(body.shape))
        moving = [dim for dim in order if body.shape[dim] != 1]
        has_lanes = body.name != "top_k" and moving and moving[-1] not in body.serial
        return moving[-1] if has_lanes else None

    @property
    def units(self) -> list[Size]:
        domain = enumerate(self.body.domain)
        return [ceil_div(size, _LANES) if dim == self.across else size for dim, size in domain]

    @property
    def grain(self) -> Size:
        body = self.body
        lanes = 1 if self.across is None else minimum(body.domain[self.across], _LANES)
        return units_per_task(lanes * product(body.shape[dim] for dim in body.serial))

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, across = thread.evaluator, self.across
        if across is None:
            self.body.emit(evaluator, unit)
            return
        part = unit[across]
        for count in each_width(evaluator, part, self.body.domain[across], _LANES):
            for lane in each_piece(evaluator, count, _LANES):
                unit[across] = part * _LANES + lane
                self.body.emit(evaluator, unit)
