"""A patch for AMX, which loads 16 rows at one stride.

So a block's rows are numbered as the patch's *pixels* are. The pixels that only a window's later
taps read then become rows too, whose sums nobody stores. A pixel's channels are cut into *chunks*
of one step, and each part of each chunk has a plane of its own.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple, Self

from mlir import ir

from ..._ir.contraction import Factor
from ..._ir.control import update_if
from ..._ir.generic import Linear, loop
from ..._ir.layout import Layout
from ..._ir.scalar import Scalar, select
from ..._ir.types import i
from ..._sizes import Size, ceil_div, product
from ..evaluator import Evaluator
from ..indexing import Variables, address
from .amx import ROW_BYTES, SIDE, Factors, Rows
from .loops import Box, Steps, row_major
from .patch import is_inside, padding_value, source_position
from .place import BitsPlace, Place


class Axis(NamedTuple):
    """Loops `row` and `tap` reach `unit * (stride * row + dilation * tap)` along a dimension.

    That is kept as a *line* and a *phase*, the quotient and remainder by `stride`.
    """

    dim: int
    row: int | None
    tap: int | None
    taps: int
    unit: int
    stride: int
    dilation: int

    @classmethod
    def of(cls, dim: int, at: Linear, rows: Box, steps: Box) -> Self | None:
        """None unless at most one loop of either kind moves along the dimension, forwards."""
        own_rows, own_taps = ([n for n in at.loops if n in box] for box in (rows, steps))
        moving = [at.coefficient(n) for n in own_rows + own_taps]
        if len(own_rows) > 1 or len(own_taps) > 1:
            return None
        if not all(isinstance(step, int) and step > 0 for step in moving):
            return None
        row, tap = next(iter(own_rows), None), next(iter(own_taps), None)
        unit, taps = gcd(*map(int, moving)), 1 if tap is None else int(steps[tap])
        stride = taps if row is None else int(at.coefficient(row)) // unit
        return cls(dim, row, tap, taps, unit, stride, 1 if tap is None else int(moving[-1]) // unit)

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def phases(self) -> int:
        return min(self.stride, self.reach + 1)

    def lines(self, box: Box) -> Size:
        return 1 if self.row is None else box[self.row] + self.reach // self.stride


class Depth(NamedTuple):
    """The summed loops as steps of AMX: those of `outer`, and then a run in `pieces`."""

    outer: dict[int, int]
    pieces: int
    step: int  # the elements of a piece
    chunk: int  # the elements of a pixel in one plane
    chunks: int

    @property
    def steps(self) -> int:
        return int(product(self.outer.values())) * self.pieces


class Windows:
    """How a contraction's rows and steps move through its left-hand side."""

    def __init__(self, axes: Sequence[Axis], steps: Box, factors: Factors) -> None:
        self.axes, self.factors = axes, factors
        *_, (self.channel, channels) = steps.items()
        self.channels, most = int(channels), ROW_BYTES // factors.nbytes
        chunk = min(ceil_div(self.channels, factors.group) * factors.group, most)
        chunks, last = ceil_div(self.channels, chunk), axes[-1]
        outer = {n: int(extent) for n, extent in steps.items() if n != self.channel}
        run = chunks * chunk
        # Few channels fill a step together with those of the next taps.
        if chunks == 1 and last.dilation == 1 and [last.tap] == [*outer][-1:]:
            run *= outer.popitem()[1]
        step = max(n for n in range(factors.group, most + 1, factors.group) if run % n == 0)
        self.depth = Depth(outer, run // step, step, chunk, chunks)

    @classmethod
    def of(cls, lhs: Factor, rows: Box, steps: Box, factors: Factors) -> Self | None:
        """None unless each loop moves along one dimension, and the last step has its own."""
        *taps, channel = steps
        if loop(channel) not in lhs.access or not rows:
            return None
        axes = []
        for number in (*taps, *rows, channel):
            dims = [dim for dim, at in enumerate(lhs.access) if number in at.loops]
            axis = Axis.of(dims[0], lhs.access[dims[0]], rows, steps) if len(dims) == 1 else None
            if not axis:
                return None
            if number in rows or (number in taps and axis.row is None):
                axes.append(axis)
        return cls(axes, steps, factors)


class MatrixPatch:
    """The pixels that a block of `box` reads. The last axis has its phases inside its lines."""

    def __init__(self, windows: Windows, box: Box) -> None:
        self.windows, self.box = windows, box
        axes, self.depth, self.factors = windows.axes, windows.depth, windows.factors
        self.lines = {axis.row: axis.lines(box) for axis in axes if axis.row is not None}
        self._sizes = [
            *(axis.phases for axis in axes[:-1]),
            *(axis.lines(box) for axis in axes),
            axes[-1].phases,
        ]
        self.pixels = product(self._sizes)
        # The spare pixel keeps the planes out of the same cache sets.
        self._plane = (self.pixels + 1) * self.depth.chunk
        self._pitch = axes[-1].phases * self.depth.chunk

    @property
    def rows(self) -> Size:
        """Of a whole block, with those that only lie between its own."""
        last = [Linear((), self.box[row] - 1) for row in self.lines]
        return row_major(last, [*self.lines.values()]).constant + 1

    @property
    def nbytes(self) -> Size:
        """The last tile may read rows beyond the last plane."""
        planes = self.depth.chunks * self.factors.lhs_parts
        return (planes * self._plane + SIDE * self._pitch) * self.factors.nbytes

    def operands(self, patch: Place, row: Linear, step: Scalar) -> list[Rows]:
        """The parts of the left-hand side, from that row on."""
        variables, depth, parts = patch.buffer.variables, self.depth, self.factors.lhs_parts
        *outer, piece = variables.unflatten(step, [*depth.outer.values(), depth.pieces])
        taps = dict(zip(depth.outer, outer, strict=True))
        lines, phases = zip(*(_split(variables, a, taps) for a in self.windows.axes), strict=True)
        first = patch + self._pixel(lines, phases) + row * self._pitch
        first += piece * (depth.step if depth.chunks == 1 else parts * self._plane)
        first = first.computed()
        is_streamed = not depth.outer and len(self.factors.pairs) == 1
        return [Rows(first + n * self._plane, self._pitch, is_streamed) for n in range(parts)]

    def _pixel(self, lines: Sequence[Linear], phases: Sequence[Linear]) -> Linear:
        return row_major([*phases[:-1], *lines, phases[-1]], self._sizes) * self.depth.chunk

    def stage(
        self, evaluator: Evaluator, lhs: Factor, source: Layout, origin: Steps, patch: Place
    ) -> None:
        axes = self.windows.axes
        first = list(source_position(lhs, origin))
        step = address(source, lhs.access).coefficient(self.windows.channel)
        with evaluator.loops(*(n for a in axes for n in (a.lines(self.box), a.phases))) as steps:
            lines, phases = steps[::2], steps[1::2]
            for axis, line, phase in zip(axes, lines, phases, strict=True):
                first[axis.dim] += (line * axis.stride + phase) * axis.unit
            inside = is_inside(evaluator, first, source.shape)
            pixel = Place(evaluator.arguments[lhs.argument], address(source, tuple(first)))
            padding = padding_value(evaluator, lhs)
            self._stage_pixel(
                Rows(pixel, step), inside, padding, patch + self._pixel(lines, phases)
            )

    def _stage_pixel(self, source: Rows, inside: Scalar, padding: Scalar, pixel: Place) -> None:
        variables, chunk = pixel.buffer.variables, self.depth.chunk
        lanes = 1 << (chunk - 1).bit_length()

        if isinstance(source.first.buffer.element, ir.BF16Type):
            source = source._replace(first=BitsPlace(source.first.buffer, source.first.address))
            padding = (padding.bitcast(i(32)) >> 16).cast(i(16))

        def stage_chunk(number: Linear, channels: int) -> None:
            lane = variables.lane(lanes, live=channels)
            element = source.first + (number * chunk + lane) * source.stride
            (value,) = update_if(
                inside, [padding.spread(lanes)], lambda: [element.load().spread(lanes)]
            )
            if channels < chunk:
                value = select(variables.value(variables.lane(lanes)) < channels, value, 0)
            parts = self.factors.left_parts(value)
            first = pixel + number * (len(parts) * self._plane) + variables.lane(lanes, live=chunk)
            first.store_every(self._plane, parts)

        whole, rest = divmod(self.windows.channels, chunk)
        if whole:
            with variables.loops(whole) as (number,):
                stage_chunk(number, chunk)
        if rest:
            stage_chunk(Linear((), whole), rest)


def _split(variables: Variables, axis: Axis, taps: Steps) -> tuple[Linear, Linear]:
    """The line and the phase of a tap."""
    at = Linear() if axis.tap is None else taps.get(axis.tap, Linear()) * axis.dilation
    if axis.stride == 1 or not at.terms:
        return at, Linear()
    reached = variables.value(at).unsigned()
    return variables.variable(reached / axis.stride), variables.variable(reached % axis.stride)
