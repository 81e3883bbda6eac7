"""3x3 convolutions by Winograd's F(4x4, 3x3), with 36 multiplications in place of 144.

Inputs and filters are transformed into 6x6 *points*. Each point is a product of its own, whose
rows are the 4x4 *squares* of the result. Transformed filters would be four times as large and
stream from DRAM, so a task transforms them as it goes, a few channels at a time.
"""

from collections.abc import Sequence
from functools import cached_property
from math import prod

from ..._ir.control import counted, update_if
from ..._ir.generic import Linear, loop
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import f32
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import assemble, extract
from .blocks import Block, Blocks
from .contraction import ContractionEmitter
from .loops import Run, Steps, at_steps, each_width
from .panels import panel_packing, step_order
from .patch import padded_element
from .place import Place
from .prefetch import spread_prefetch
from .scratch import Scratch
from .tile import Tile, multiply

_TAPS, _SIDE, _POINTS = 3, 4, 6  # along each axis: of a filter, of a square, of their transforms
_SQUARES = 0  # the number of the one loop that `Blocks` splits
_MAX_SQUARES, _MIN_SQUARES = 30, 12
_MAX_CHANNELS = 32  # transformed at a time

# The interpolation points are 0, 1, -1, 2, -2 and infinity. The output transform has the scales.
_FILTER_ROWS = ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1))


def _transform_filter(g: Sequence[Scalar]) -> list[Scalar]:
    even, even_doubled = g[0] + g[2], fma(g[2], 4, g[0])
    doubled = [fma(g[1], 2, even_doubled), fma(g[1], -2, even_doubled)]
    return [g[0], even + g[1], even - g[1], *doubled, g[2]]


def _transform_input(d: Sequence[Scalar]) -> list[Scalar]:
    even, odd = fma(d[2], -4, d[4]), fma(d[1], -4, d[3])
    even_doubled, odd_doubled = d[4] - d[2], d[3] - d[1]
    return [
        fma(d[0] - d[2], 4, even_doubled),
        even + odd,
        even - odd,
        fma(odd_doubled, 2, even_doubled),
        fma(odd_doubled, -2, even_doubled),
        fma(odd_doubled, -4, d[5] - d[3]),
    ]


def _transform_output(m: Sequence[Scalar]) -> list[Scalar]:
    even, odd = (m[1] + m[2]) * (-1 / 6), (m[1] - m[2]) * (-1 / 6)
    even_doubled, odd_doubled = m[3] + m[4], m[3] - m[4]
    return [
        fma(m[0], 1 / 4, fma(even_doubled, 1 / 24, even)),
        fma(odd_doubled, 1 / 12, odd),
        fma(even_doubled, 1 / 6, even),
        fma(odd_doubled, 1 / 3, odd + m[5]),
    ]


class WinogradEmitter(ContractionEmitter):
    name = "winograd"

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.columns)

    @cached_property
    def packing(self) -> Packing | None:
        *taps, channel = step_order(self.contraction)
        steps, rhs = [channel, *taps], self.contraction.rhs
        return panel_packing(self.site, rhs, self.tile.width, [], self.column, steps)

    @cached_property
    def axes(self) -> dict[int, int]:
        """The result's loop for each dimension of the input along which a window of 3 slides."""
        contraction = self.contraction
        windows = [tap for tap in step_order(contraction) if contraction.extents[tap] == _TAPS]
        return {
            contraction.lhs.access.index(loop(row) + loop(tap)): row
            for tap in windows
            for row in contraction.m
            if loop(row) + loop(tap) in contraction.lhs.access
        }

    @cached_property
    def channel(self) -> int:
        return step_order(self.contraction)[-1]

    @property
    def channels(self) -> int:
        return self.contraction.extents[self.channel]

    def applies(self) -> bool:
        """To a dense 3x3 convolution with stride 1 and a constant filter, where it saves time."""
        contraction = self.contraction
        if contraction.batch or len(contraction.n) != 1 or len(contraction.k) != 3:
            return False
        if len(self.axes) != 2 or loop(self.channel) not in contraction.lhs.access:
            return False
        return bool(self.packing) and self.channels % self.machine.lanes == 0 and self._pays()

    def _pays(self) -> bool:
        """Compares the vector operations per channel and panel, for one image."""
        sides = [self.contraction.extents[row] for row in self.axes.values()]
        squares = prod(-(-side // _SIDE) for side in sides)
        filters = 3 * -(-squares // _MAX_SQUARES)
        inputs, outputs = 6 * squares / self.columns, 6 * squares / self.channels
        return _POINTS**2 * (max(squares, 4) + filters + inputs + outputs) < 8 * prod(sides)

    @cached_property
    def squares(self) -> dict[int, int]:
        """How many there are along each of the result's loops."""
        rows = self.box(self.contraction.m)
        return rows | {row: -(-rows[row] // _SIDE) for row in self.axes.values()}

    @cached_property
    def blocks(self) -> Blocks:
        fitting = 2 * self.machine.l2_bytes // (4 * _POINTS**2 * self.channels)
        limit = min(max(fitting, _MIN_SQUARES), _MAX_SQUARES)
        return Blocks.of({_SQUARES: prod(self.squares.values())}, limit)

    @cached_property
    def chunk(self) -> int:
        lanes = self.machine.lanes
        return max(n for n in range(lanes, _MAX_CHANNELS + 1, lanes) if self.channels % n == 0)

    @property
    def filter_size(self) -> int:
        """Of one point's panel, and a spare row that keeps the six out of the same cache sets."""
        return (self.chunk + 1) * self.tile.width

    @property
    def scratch_sizes(self) -> dict[str, int]:
        squares, width = self.blocks.rows, self.tile.width
        return {
            "filters": _POINTS * self.filter_size,  # [point column, channel, lane]
            "square": _POINTS**2 * max(self.chunk, width),  # between the halves of a transform
            "sums": _POINTS**2 * squares * width,  # [point, square, lane]
            "inputs": _POINTS**2 * squares * self.channels,  # [chunk, point, square, channel]
        }

    def emit(self, symbol: str) -> list[Entry]:
        panels = -(-self.columns // self.tile.width)
        grid = [*self.blocks.grid, panels]
        with self.entry(symbol) as tasks:
            evaluator, scratch = tasks.evaluator, tasks.scratch
            with counted(tasks.begin, tasks.end) as task:
                *position, panel = evaluator.unflatten(task, grid)
                block = Block(self.blocks, evaluator, position)
                with scratch.unless_staged(task / panels), block.each_row() as (row, steps):
                    self._stage_square(evaluator, self._corner(evaluator, steps), row, scratch)
                self._multiply(evaluator, block, panel, scratch)
                with block.each_row() as (row, steps):
                    self._finish(evaluator, self._corner(evaluator, steps), row, panel, scratch)
        return [Entry(symbol, (prod(grid), 1, 1))]

    def _corner(self, evaluator: Evaluator, steps: Steps) -> dict[int, Linear]:
        """The first position of a square in the result."""
        position = evaluator.unflatten(evaluator.value(steps[_SQUARES]), [*self.squares.values()])
        corner = dict(zip(self.squares, position, strict=True))
        return corner | {row: corner[row] * _SIDE for row in self.axes.values()}

    def _stage_square(
        self, evaluator: Evaluator, corner: Steps, row: Linear, scratch: Scratch
    ) -> None:
        """Transforms the 6x6 inputs of a square: first its columns, then its rows."""
        chunk, lanes, (down, across) = self.chunk, self.machine.lanes, self.axes.values()
        point_size = self.blocks.rows * chunk
        with evaluator.loops(self.channels // chunk) as (number,):
            with evaluator.loops(_POINTS, chunk // lanes) as (x, vector):
                channel = vector * lanes + evaluator.lane(lanes)
                at = {**corner, across: corner[across] + x, self.channel: number * chunk + channel}
                column = [self._input(evaluator, at | {down: at[down] + y}) for y in range(_POINTS)]
                for y, value in enumerate(_transform_input(column)):
                    (scratch["square"] + (x + y * _POINTS) * chunk + channel).store(value)
            with evaluator.loops(_POINTS, chunk // lanes) as (y, vector):
                channel = vector * lanes + evaluator.lane(lanes)
                source = scratch["square"] + y * (_POINTS * chunk) + channel
                target = scratch["inputs"] + (number * _POINTS + y) * (_POINTS * point_size)
                values = [(source + x * chunk).load() for x in range(_POINTS)]
                for x, value in enumerate(_transform_input(values)):
                    (target + x * point_size + row * chunk + channel).store(value)

    def _input(self, evaluator: Evaluator, steps: Steps) -> Scalar:
        """Unlike the evaluator, this allows for squares that reach beyond the padding."""
        lhs = self.contraction.lhs
        position = [at_steps(at, steps) + -low for at, low in zip(lhs.access, lhs.low, strict=True)]
        return padded_element(evaluator, lhs, position)

    def _multiply(
        self, evaluator: Evaluator, block: Block, panel: Linear, scratch: Scratch
    ) -> None:
        chunk, width, squares = self.chunk, self.tile.width, self.blocks.rows
        chunks, tiles = self.channels // chunk, self.tile.heights(squares).total()
        size = _TAPS**2 * self.channels * width
        weights = Place(evaluator.arguments[self.contraction.rhs.argument], panel * size)
        with evaluator.loops(chunks, _POINTS) as (number, y):
            self._stage_filters(
                evaluator, weights + number * (size // chunks), y, scratch["filters"]
            )
            with evaluator.loops(_POINTS) as (x,):
                point = y * _POINTS + x
                product = number * _POINTS**2 + point
                for tile, first, height in block.tiles(self.tile):
                    inputs = scratch["inputs"] + (product * squares + first) * chunk
                    turn, turns = product * tiles + tile, chunks * _POINTS**2 * tiles
                    totals = multiply(
                        self.tile,
                        [inputs + row * chunk for row in range(height)],
                        [Run(chunk, 1)],
                        scratch["filters"] + x * self.filter_size,
                        spread_prefetch(weights + size, size, turn, turns, chunk),
                    )
                    sums = scratch["sums"] + (point * squares + first) * width
                    self._add_to(sums, totals, evaluator.value(number) > 0)

    def _add_to(self, sums: Place, totals: dict[Linear, Scalar], has_sums: Scalar) -> None:
        def added() -> list[Scalar]:
            return [total + (sums + at).load() for at, total in totals.items()]

        for at, total in zip(totals, update_if(has_sums, [*totals.values()], added), strict=True):
            (sums + at).store(total)

    def _stage_filters(
        self, evaluator: Evaluator, weights: Place, y: Linear, filters: Place
    ) -> None:
        """Row `y` of the transformed filters of one chunk of channels."""
        width, lanes = self.tile.width, self.machine.lanes
        factors = [
            extract(assemble([constant(f, f32()) for f in column]), evaluator.value(y))
            for column in zip(*_FILTER_ROWS, strict=True)
        ]
        with evaluator.loops(self.chunk) as (channel,):
            for vector in range(self.tile.vectors):
                lane = evaluator.lane(lanes) + vector * lanes
                first = weights + channel * (_TAPS**2 * width) + lane
                taps = [(first + tap * width).load() for tap in range(_TAPS**2)]
                mixed = [
                    fma(bottom, factors[2], fma(middle, factors[1], top * factors[0]))
                    for top, middle, bottom in (taps[x::_TAPS] for x in range(_TAPS))
                ]
                for x, value in enumerate(_transform_filter(mixed)):
                    (filters + x * self.filter_size + channel * width + lane).store(value)

    def _finish(
        self,
        evaluator: Evaluator,
        corner: Steps,
        row: Linear,
        panel: Linear,
        scratch: Scratch,
    ) -> None:
        """Transforms the 6x6 sums of a square into its 4x4 results."""
        width, square = self.tile.width, scratch["square"]
        point_size, lanes = self.blocks.rows * width, self.machine.lanes
        with evaluator.loops(_POINTS, self.tile.vectors) as (x, vector):
            lane = vector * lanes + evaluator.lane(lanes)
            sums = scratch["sums"] + x * point_size + row * width + lane
            column = [(sums + y * _POINTS * point_size).load() for y in range(_POINTS)]
            for y, value in enumerate(_transform_output(column)):
                (square + (x + y * _POINTS) * width + lane).store(value)
        with evaluator.loops(_SIDE, self.tile.vectors) as (y, vector):
            first = square + y * (_POINTS * width) + vector * lanes + evaluator.lane(lanes)
            values = [(first + x * width).load() for x in range(_POINTS)]
            for x, value in enumerate(_transform_output(values)):
                (first + x * width).store(value)
        down, across = self.axes.values()
        height, length = (
            (self.contraction.extents[number] - evaluator.value(corner[number])).minimum(_SIDE)
            for number in (down, across)
        )
        for lane in each_width(evaluator, panel, self.columns, width):
            with counted(0, height) as dy, counted(0, length) as dx:
                y, x = evaluator.variable(dy, _SIDE), evaluator.variable(dx, _SIDE)
                steps = {**corner, down: corner[down] + y, across: corner[across] + x}
                total = (square + (y * _POINTS + x) * width + lane).load()
                self.store_total(evaluator, steps | {self.column: panel * width + lane}, total)
