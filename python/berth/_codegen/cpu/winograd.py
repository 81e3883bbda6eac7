"""3x3 convolutions by Winograd's F(4x4, 3x3), with 36 multiplications in place of 144.

Inputs and filters are transformed into 6x6 *points*. Each point is a product of its own, whose
rows are the 4x4 *squares* of the result. Transformed filters would be four times as large and
stream from DRAM, so a task transforms them as it goes, a few channels at a time.
"""

from functools import cached_property, reduce
from math import inf
from operator import add

from ..._ir.control import counted, when
from ..._ir.generic import Linear, loop
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32
from ..._sizes import Size, ceil_div, product, typical
from ..evaluator import Evaluator
from ..indexing import reduce_lanes
from .base import Thread
from .blocks import Block, Blocks
from .contraction import ContractionEmitter
from .loops import Steps, Stretch, row_major
from .panels import step_order
from .patch import padded_element, source_position
from .place import Place
from .prefetch import spread_prefetch
from .scratch import Scratch
from .tile import Tile, add_to, multiply
from .winograd_transforms import filter_row, transform_filter, transform_input, transform_output

_TAPS, _SIDE, _POINTS = 3, 4, 6  # along each axis: of a filter, of a square, of their transforms
_SQUARES = 0  # the number of the one loop that `Blocks` splits
_MAX_SQUARES, _MIN_SQUARES = 30, 12
_TASKS, _NARROWEST = 32, 16  # for which panels narrow, down to so many columns
_MAX_CHANNELS = 32  # transformed at a time
_FILTER_COST, _SQUARE_COST = 4, 8  # of transforming one point, as measured in FMAs


class WinogradEmitter(ContractionEmitter):
    name = "winograd"

    @cached_property
    def tile(self) -> Tile:
        """Narrow panels make more tasks, and keep their filters and sums in the nearest cache.

        The batch stays out of it, so that all batch sizes share their packed weights.
        """
        squares = product(typical(self.squares[row]) for row in self.axes.values())
        blocks = ceil_div(squares, _MAX_SQUARES)
        vectors = max(typical(self.columns) * blocks // _TASKS, _NARROWEST) // self.machine.lanes
        return Tile.for_columns(self.machine, self.columns, range(1, vectors + 1))

    @cached_property
    def steps(self) -> dict[int, Size]:
        """A filter's nine taps lie together."""
        *taps, channel = step_order(self.contraction)
        return self.box([channel, *taps])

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
        return int(self.contraction.extents[self.channel])

    def applies(self) -> bool:
        """To a dense 3x3 convolution with stride 1."""
        contraction = self.contraction
        if contraction.batch or len(contraction.n) != 1 or len(contraction.k) != 3:
            return False
        if len(self.axes) != 2 or loop(self.channel) not in contraction.lhs.access:
            return False
        channels = contraction.extents[self.channel]
        return isinstance(channels, int) and channels % self.machine.lanes == 0

    def speed(self) -> float:
        """In times that of direct tiles, by the FMAs per channel and vector of columns.

        The batch stays out of it, so that all batch sizes share their packed weights.
        """
        if not self.applies():
            return 0
        sides = [typical(self.contraction.extents[row]) for row in self.axes.values()]
        squares = product(ceil_div(side, _SIDE) for side in sides)
        filters = _FILTER_COST * ceil_div(squares, _MAX_SQUARES)
        inputs_and_outputs = (
            _SQUARE_COST * squares * (1 / typical(self.columns) + 1 / self.channels)
        )
        products = max(squares, 4)  # a lower tile waits for its own sums
        cost = _POINTS**2 * (products + filters + inputs_and_outputs)
        return _TAPS**2 * product(sides) / cost

    @cached_property
    def squares(self) -> dict[int, Size]:
        """How many there are along each of the result's loops."""
        rows = self.box(self.contraction.m)
        return rows | {row: ceil_div(rows[row], _SIDE) for row in self.axes.values()}

    @cached_property
    def blocks(self) -> Blocks:
        fitting = 2 * self.machine.l2_bytes // (4 * _POINTS**2 * self.channels)
        limit = min(max(fitting, _MIN_SQUARES), _MAX_SQUARES)
        return Blocks.of({_SQUARES: product(self.squares.values())}, limit)

    @cached_property
    def chunk(self) -> int:
        lanes = self.machine.lanes
        return max(n for n in range(lanes, _MAX_CHANNELS + 1, lanes) if self.channels % n == 0)

    @property
    def filter_size(self) -> int:
        """Of one point's panel, and a spare row that keeps the six out of the same cache sets."""
        return (self.chunk + 1) * self.tile.width

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        squares, width = self.blocks.rows, self.tile.width
        return {
            **super().scratch_sizes,
            "filters": _POINTS * self.filter_size,  # [point column, channel, lane]
            "square": _POINTS**2 * max(self.chunk, width),  # between the halves of a transform
            "sums": _POINTS**2 * squares * width,  # [point, square, lane]
            "inputs": _POINTS**2 * squares * self.channels,  # [chunk, point, square, channel]
        }

    @property
    def units(self) -> list[Size]:
        return [*self.blocks.grid, self.panels]

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (number, panel) = thread, unit
        block = Block(self.blocks, evaluator, [number])
        with scratch.unless_staged(number), block.each_row() as (row, steps):
            self._stage_square(evaluator, self._corner(evaluator, steps), row, scratch)
        weights = self.rhs_panel(thread, {}, panel)
        self._multiply(thread, block, weights)
        with block.each_row() as (row, steps):
            corner, square = self._corner(evaluator, steps), scratch["square"]
            self._transform_sums(evaluator, row, scratch)
            with when(~self._is_finite(evaluator, square)):
                self._convolve_directly(evaluator, corner, weights, square)
            self._store_square(evaluator, corner, panel, square)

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
                column = [self._input(evaluator, at | {down: at[down] + n}) for n in range(_POINTS)]
                square = scratch["square"] + x * chunk + channel
                square.store_every(_POINTS * chunk, transform_input(column))
            with evaluator.loops(_POINTS, chunk // lanes) as (y, vector):
                channel = vector * lanes + evaluator.lane(lanes)
                values = (scratch["square"] + y * (_POINTS * chunk) + channel).load_every(
                    chunk, _POINTS
                )
                points = scratch["inputs"] + (number * _POINTS + y) * (_POINTS * point_size)
                (points + row * chunk + channel).store_every(point_size, transform_input(values))

    def _input(self, evaluator: Evaluator, steps: Steps) -> Scalar:
        """Unlike the evaluator, this allows for squares that reach beyond the padding."""
        lhs = self.contraction.lhs
        return padded_element(evaluator, lhs, source_position(lhs, steps))

    def _multiply(self, thread: Thread, block: Block, weights: Place) -> None:
        evaluator, scratch = thread
        chunk, width, squares = self.chunk, self.tile.width, self.blocks.rows
        chunks, tiles = self.channels // chunk, self.tile.count(squares)
        size = int(self.panel_size)
        with evaluator.loops(chunks, _POINTS) as (number, y):
            self._stage_filters(
                evaluator, weights + number * (size // chunks), y, scratch["filters"]
            )
            with evaluator.loops(_POINTS) as (x,), block.each_tile(self.tile) as tile:
                point = y * _POINTS + x
                turn = number * _POINTS**2 + point
                inputs = scratch["inputs"] + (turn * squares + tile.first) * chunk
                filters = scratch["filters"] + x * self.filter_size
                sums = scratch["sums"] + (point * squares + tile.first) * width
                turns = chunks * _POINTS**2 * tiles
                ahead = spread_prefetch(
                    weights + size, size, turn * tiles + tile.number, turns, chunk
                )
                for height in tile.each_height():
                    rows = [inputs + row * chunk for row in range(height)]
                    shape = self.tile.for_height(height, squares)
                    totals = multiply(shape, rows, [Stretch(chunk, 1)], filters, ahead)
                    add_to(sums, totals, number)

    def _stage_filters(
        self, evaluator: Evaluator, weights: Place, y: Linear, filters: Place
    ) -> None:
        """Row `y` of the transformed filters of one chunk of channels."""
        width, lanes = self.tile.width, self.machine.lanes
        down_the_column = filter_row(evaluator.value(y))
        with evaluator.loops(self.chunk) as (channel,):
            for first in range(0, width, lanes):
                lane = evaluator.lane(lanes) + first
                taps = (weights + channel * (_TAPS**2 * width) + lane).load_every(width, _TAPS**2)
                row = transform_filter([down_the_column(taps[x::_TAPS]) for x in range(_TAPS)])
                (filters + channel * width + lane).store_every(self.filter_size, row)

    def _transform_sums(self, evaluator: Evaluator, row: Linear, scratch: Scratch) -> None:
        """Leaves the 4x4 results of a square in a corner of the scratch square."""
        width, lanes, square = self.tile.width, self.machine.lanes, scratch["square"]
        point_size = self.blocks.rows * width
        with evaluator.loops(_POINTS, self.tile.vectors) as (x, vector):
            lane = vector * lanes + evaluator.lane(lanes)
            sums = scratch["sums"] + x * point_size + row * width + lane
            column = transform_output(sums.load_every(_POINTS * point_size, _POINTS))
            (square + x * width + lane).store_every(_POINTS * width, column)
        with evaluator.loops(_SIDE, self.tile.vectors) as (y, vector):
            first = square + y * (_POINTS * width) + vector * lanes + evaluator.lane(lanes)
            first.store_every(width, transform_output(first.load_every(width, _POINTS)))

    def _is_finite(self, evaluator: Evaluator, square: Place) -> Scalar:
        """Whether all results are. Every point has a part in one of the four corners."""
        width, lanes = self.tile.width, self.machine.lanes
        corners = [(y * _POINTS + x) * width for y in (0, _SIDE - 1) for x in (0, _SIDE - 1)]
        starts = (corner + first for corner in corners for first in range(0, width, lanes))
        total = reduce(add, ((square + evaluator.lane(lanes) + start).load() for start in starts))
        return abs(reduce_lanes(total, add)) < inf

    def _convolve_directly(
        self, evaluator: Evaluator, corner: Steps, weights: Place, square: Place
    ) -> None:
        """The transforms spread an infinity or a NaN to results whose windows don't hold it."""
        width, lanes, (down, across) = self.tile.width, self.machine.lanes, self.axes.values()
        with evaluator.loops(_SIDE, _SIDE, self.tile.vectors) as (y, x, vector):
            lane = vector * lanes + evaluator.lane(lanes)
            total = square + (y * _POINTS + x) * width + lane
            total.store(constant(0, f32()))
            with evaluator.loops(*self.steps.values()) as steps:
                at = {**corner, down: corner[down] + y, across: corner[across] + x}
                element = self._input(evaluator, at | dict(zip(self.steps, steps, strict=True)))
                weight = weights + row_major(steps, [*self.steps.values()]) * width + lane
                total.store(total.load() + element * weight.load())

    def _store_square(
        self, evaluator: Evaluator, corner: Steps, panel: Linear, square: Place
    ) -> None:
        """Runs the epilogue on the part of a square that lies inside the result."""
        width = self.tile.width
        down, across = self.axes.values()
        height, length = (
            evaluator.value(corner[number] * -1 + self.contraction.extents[number]).minimum(_SIDE)
            for number in (down, across)
        )
        for lane in self.each_lanes(evaluator, panel):
            with counted(0, height) as dy, counted(0, length) as dx:
                y, x = evaluator.variable(dy, _SIDE), evaluator.variable(dx, _SIDE)
                steps = {**corner, down: corner[down] + y, across: corner[across] + x}
                total = (square + (y * _POINTS + x) * width + lane).load()
                self.store_total(evaluator, steps | {self.column: panel * width + lane}, total)
