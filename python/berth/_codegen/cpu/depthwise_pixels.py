"""Depthwise convolutions of a channels-last input, which they read where it lies.

A unit is a tile of neighbouring pixels with a run of their channels. The innermost loops go along
the channels, so every load and store continues where the last one ended.
"""

from collections.abc import Sequence
from functools import cached_property

from ..._ir.control import counted, update_if
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant, fma, select
from ..._sizes import Size, ceil_div, typical
from ..evaluator import Evaluator
from ..indexing import address
from .base import CpuEmitter, Thread, units_per_task
from .blocks import even_part
from .depthwise import DepthwiseEmitter
from .loops import Steps, each_width, row_major
from .patch import is_inside, padding_value, source_position
from .place import Place
from .vectors import each_vector

_MOST_TAPS, _MOST_PIXELS, _MOST_CHANNELS = 7, 14, 256


class DepthwisePixelsEmitter(DepthwiseEmitter):
    emit_units = CpuEmitter.emit_units

    def applies(self) -> bool:
        lhs, (*_, tap) = self.contraction.lhs, self.steps
        is_last = address(self.port(lhs).layout, lhs.access).coefficient(self.column) == 1
        if not (is_last and self.is_packed and self.steps[tap] <= _MOST_TAPS):
            return False
        slides = [at for at in lhs.access if self.along in at.loops or tap in at.loops]
        return len(slides) == 1 and set(slides[0].loops) == {self.along, tap}

    @property
    def along(self) -> int:
        return self.contraction.m[-1]

    @cached_property
    def pixels(self) -> int:
        """Their sums and a row of the filter stay in registers."""
        *_, taps = self.steps.values()
        free = self.machine.registers // self.tile.vectors - int(taps) - 2
        length = max(typical(self.contraction.extents[self.along]), 1)
        return int(even_part(length, max(min(free, _MOST_PIXELS), 2)))

    @cached_property
    def run(self) -> int:
        """The channels of a unit."""
        return int(even_part(self.panels, _MOST_CHANNELS // self.tile.width)) * self.tile.width

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"sums": self.pixels * self.run}

    @property
    def units(self) -> list[Size]:
        *outer, length = self.box(self.contraction.m).values()
        return [*outer, ceil_div(length, self.pixels), ceil_div(self.columns, self.run)]

    @property
    def grain(self) -> Size:
        return units_per_task(self.pixels * self.run * self.depth // 4)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (*place, part), width = thread, unit, self.tile.width
        origin = dict(zip(self.contraction.m, place, strict=True))
        origin[self.along] *= self.pixels
        first = part * self.run
        left = evaluator.value(origin[self.along] * -1 + self.contraction.extents[self.along])
        weights = self.rhs_panel(thread, origin, part * (self.run // width))
        for channels in each_width(evaluator, part, self.columns, self.run):
            for at in each_vector(evaluator, channels, width):
                start = evaluator.in_lane(at, 0)
                panel = evaluator.variable(evaluator.value(start).unsigned() / width)
                filters = weights + panel * (self.panel_size - width) + at
                totals = self._convolve(evaluator, {**origin, self.column: first + at}, filters)
                (scratch["sums"] + at).store_every(self.run, totals)
            with counted(0, left.minimum(self.pixels)) as index:
                pixel = evaluator.variable(index)
                for at in each_vector(evaluator, channels, width):
                    steps = {
                        **origin,
                        self.along: origin[self.along] + pixel,
                        self.column: first + at,
                    }
                    self.store_total(
                        evaluator, steps, (scratch["sums"] + pixel * self.run + at).load()
                    )

    def _convolve(self, evaluator: Evaluator, origin: Steps, filters: Place) -> list[Scalar]:
        lhs, layout = self.contraction.lhs, self.port(self.contraction.lhs).layout
        *outer, tap = self.steps
        dim = next(dim for dim, at in enumerate(lhs.access) if tap in at.loops)
        stride, dilation = (int(lhs.access[dim].coefficient(n)) for n in (self.along, tap))
        element, lanes = self.machine.float_type, evaluator.lanes(origin[self.column])
        padding = padding_value(evaluator, lhs).unsigned().cast(element).spread(lanes)
        taps, width = int(self.steps[tap]), self.tile.width
        offsets = sorted(
            {p * stride + k * dilation for p in range(self.pixels) for k in range(taps)}
        )

        def add_row(steps: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            first = list(source_position(lhs, {**origin, **dict(zip(outer, steps, strict=True))}))
            row = filters + row_major([*steps, Linear()], [*self.steps.values()]) * width
            weights, start = row.load_every(width, taps), first[dim]

            def load(offset: int) -> Scalar:
                at, size, inside = start + offset, layout.shape[dim], None
                if evaluator.may_leave(at, size):
                    inside = evaluator.value(at).unsigned() < size
                    at = evaluator.variable(select(inside, evaluator.value(at), 0))
                place = address(layout, (*first[:dim], at, *first[dim + 1 :]))
                value = (
                    Place(evaluator.arguments[lhs.argument], place).load().unsigned().cast(element)
                )
                return value if inside is None else select(inside, value, padding)

            def with_inputs() -> list[Scalar]:
                sums = list(totals)
                for offset in offsets:
                    value = load(offset)
                    for k, weight in enumerate(weights):
                        pixel, rest = divmod(offset - k * dilation, stride)
                        if not rest and 0 <= pixel < self.pixels:
                            sums[pixel] = fma(value, weight, sums[pixel])
                return sums

            rows = [
                (at, layout.shape[d])
                for d, at in enumerate(first)
                if set(lhs.access[d].loops) & set(outer)
            ]
            inside = is_inside(evaluator, [at for at, _ in rows], tuple(size for _, size in rows))

            def with_padding() -> list[Scalar]:
                term = padding * sum(weights[1:], weights[0])
                return [total + term for total in totals]

            totals = update_if(inside, totals, with_inputs)
            return update_if(~inside, totals, with_padding)

        zeros = [constant(0, element, lanes)] * self.pixels
        return evaluator.fold([self.steps[number] for number in outer], zeros, add_row)
