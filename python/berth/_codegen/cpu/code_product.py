"""Products with a weight that stays quantised. One packing serves a single row and a prompt."""

from collections.abc import Iterator
from functools import cached_property

from mlir import ir

from ..._ir.control import counted, when
from ..._ir.generic import Linear, splat_value
from ..._ir.layout import Layout, Order, Packing
from ..._ir.quantized import PerBlock, QuantizedProduct
from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import compute_type, f32
from ..._sizes import Size, ceil_div, minimum, most, product
from ..._tiles import TILES, Digit, as_parameters
from ..backend import Site
from ..evaluator import Evaluator
from ..indexing import address
from .base import CpuEmitter, Thread, units_per_task
from .code_tiles import AHEAD_VECTORS, VECTORS, WORD_BYTES, ByteTile, CodeTile, FloatTile
from .loops import each_width
from .machine import Machine
from .place import Place
from .prefetch import prefetch
from .vectors import each_piece

_MAX_ROWS = 64  # of a task
_TASK_WEIGHTS = 1 << 16  # fewer products than this aren't worth another thread


class CodeProductEmitter(CpuEmitter):
    """A unit is a group of rows times a panel. The group is staged once for all its panels."""

    name = "quantized-weights"

    def __init__(self, site: Site, machine: Machine, found: QuantizedProduct) -> None:
        super().__init__(site, machine)
        self.contraction, self.weight = found.contraction, found.weight
        has_bytes = found.may_quantize and ByteTile.applies(machine, self.weight)
        self.tile: CodeTile = (ByteTile if has_bytes else FloatTile)(machine, self.weight)
        self.width, self.panels = VECTORS * machine.lanes, self.tile.panels
        self.row_shape = site.kernel.shape[:-1]
        self.rows = product(self.row_shape)

    def applies(self) -> bool:
        """Whether the weights are packed as it asks, or can be."""
        ports = [self.site.arguments[tensor.arg_number] for tensor in self.weight.tensors]
        lhs = self.site.arguments[self.contraction.lhs.argument]
        has_words = self.weight.block_bytes % WORD_BYTES == 0
        return has_words and compute_type(lhs.element) == f32() and all(p.is_weight for p in ports)

    @property
    def extension(self) -> str | None:
        return self.tile.extension

    def result_order(self) -> Order:
        return tuple(range(len(self.site.kernel.shape)))

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        blocks = [Digit(0, self.width, self.panels), Digit(1, 1, self.weight.blocks)]
        digits = {tensor: [*blocks, Digit(0, 1, self.width)] for tensor in self.weight.tensors}
        digits[self.weight.codes] = self.tile.code_digits
        return {v.arg_number: Packing(TILES, as_parameters(each)) for v, each in digits.items()}

    @cached_property
    def group(self) -> int:
        """The rows of a unit: whole tiles, which stay in the second-level cache when staged."""
        height, row_bytes = self.tile.height, 4 * int(sum(self._staged_sizes(1).values()))
        fitting = min(self.machine.l2_bytes // 2 // row_bytes, _MAX_ROWS)
        return max(fitting // height, 1) * height

    @cached_property
    def heights(self) -> list[int]:
        """Of the tiles. One that is taller than the rows that are left repeats the last."""
        limit = min(most(self.rows) or self.tile.height, self.tile.height)
        heights = [1 << bit for bit in range((limit - 1).bit_length() + 1)]
        if not isinstance(self.rows, int):
            return heights
        rest = self.rows % self.tile.height or self.tile.height
        return sorted({min(height for height in heights if height >= rest), heights[-1]})

    def _staged_sizes(self, rows: Size) -> dict[str, Size]:
        return self.tile.scratch_sizes(rows * self.weight.blocks)

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        staged = self._staged_sizes(minimum(self.rows, self.group))
        return {"sums": self.tile.height * self.width, **staged}

    @property
    def units(self) -> list[Size]:
        return [ceil_div(self.rows, self.group), self.panels]

    @property
    def grain(self) -> Size:
        weights = self.weight.blocks * self.weight.block_size * self.width
        return units_per_task(minimum(self.rows, self.group) * weights, _TASK_WEIGHTS)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        (evaluator, scratch), (group, panel) = thread, unit
        count = evaluator.value(group * -self.group + self.rows).minimum(self.group)
        with scratch.unless_staged(group):
            self.tile.start_streams(self._codes(evaluator, panel * self.weight.blocks))
            with counted(0, count) as row:
                self._stage_row(thread, group * self.group, evaluator.variable(row))
        with counted(0, count, self.tile.height) as first:
            left = (count - first).minimum(self.tile.height)
            for height in self._each_height(left):
                rows = [evaluator.variable((first + n).minimum(count - 1)) for n in range(height)]
                self._multiply(thread, rows, panel)
            self._store(thread, group * self.group + evaluator.variable(first), left, panel)

    def _each_height(self, rows: Scalar) -> Iterator[int]:
        for lower, height in zip([0, *self.heights], self.heights, strict=False):
            with when((rows > lower) & (rows <= height)):
                yield height

    def _position(self, evaluator: Evaluator, row: Linear) -> list[Linear]:
        return evaluator.unflatten(evaluator.value(row), self.row_shape)

    def _stage_row(self, thread: Thread, first: Linear, row: Linear) -> None:
        (evaluator, scratch), lhs = thread, self.contraction.lhs
        walk = address(self.site.arguments[lhs.argument].layout, lhs.access)
        strides = [walk.coefficient(len(self.row_shape) + loop) for loop in (2, 3)]
        position, none = self._position(evaluator, first + row), Linear()
        with evaluator.loops(self.weight.blocks) as (block,):
            start = walk.substitute([*position, none, block, none, none])
            source = Place(evaluator.arguments[lhs.argument], start)
            self.tile.stage(scratch, row * self.weight.blocks + block, source, strides)

    def _multiply(self, thread: Thread, rows: list[Linear], panel: Linear) -> None:
        """The sums wait in scratch, which leaves the registers to those of one block."""
        (evaluator, scratch), weight, lanes = thread, self.weight, self.machine.lanes
        first = scratch["sums"] + evaluator.lane(lanes)
        sums = [first + number * lanes for number in range(len(rows) * VECTORS)]
        for place in sums:
            place.store(constant(0, f32()))
        with evaluator.loops(weight.blocks) as (block,):
            number = panel * weight.blocks + block
            slots = [row * weight.blocks + block for row in rows]
            zeros = self._of_block(evaluator, weight.zeros, number)
            terms = self.tile.multiply(scratch, slots, self._codes(evaluator, number), zeros)
            scales = self._of_block(evaluator, weight.scales, number) * len(rows)
            for place, term, scale in zip(sums, terms, scales, strict=True):
                place.store(fma(term, scale, place.load()))

    def _codes(self, evaluator: Evaluator, block: Linear) -> Place:
        codes = evaluator.arguments[self.weight.codes.arg_number]
        return Place(codes, block * self.tile.block_stride)

    def _of_block(self, evaluator: Evaluator, values: PerBlock, block: Linear) -> list[Scalar]:
        lanes = self.machine.lanes
        if not isinstance(values, ir.Value):
            return [constant(values, f32(), lanes)] * VECTORS
        first = Place(evaluator.arguments[values.arg_number], block * self.width)
        prefetch(first + AHEAD_VECTORS * self.width, self.width)
        loaded = (first + evaluator.lane(lanes)).load_every(lanes, VECTORS)
        return [vector.unsigned().cast(f32()) for vector in loaded]

    def _store(self, thread: Thread, first: Linear, count: Scalar, panel: Linear) -> None:
        """Runs the epilogue on a tile's rows."""
        (evaluator, scratch), op = thread, self.contraction.op
        with counted(0, count) as index:
            row = evaluator.variable(index)
            position = self._position(evaluator, first + row)
            for width in each_width(evaluator, panel, self.weight.columns, self.width):
                for lane in each_piece(evaluator, width, self.width):
                    point = (*position, panel * self.width + lane)
                    total = (scratch["sums"] + row * self.width + lane).load()
                    if (initial := splat_value(op.outputs[0])) is None or initial.value != 0:
                        total += evaluator.element(op.outputs[0], point)
                    evaluator.bind(op.result, point, total)
                    evaluator.store_results(point)
