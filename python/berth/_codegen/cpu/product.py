"""Products and direct convolutions. A task multiplies one block of rows with one panel."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from math import prod

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._ir.layout import Packing
from ..._ir.scalar import constant
from ..._ir.types import f32
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import address
from .blocks import Block, Blocks
from .contraction import ContractionEmitter
from .loops import Steps, at_steps, each_vector, each_width, offsets, row_major, runs
from .panels import panel_packing, step_order
from .patch import Patch
from .place import Place
from .prefetch import prefetch, spread_prefetch, stream_prefetch
from .scratch import Scratch
from .tile import Tile, multiply

_MIN_ROWS = 24  # of a block that shrinks so that its patch fits the cache
_TASK_STEPS = 1 << 11  # fewer vector multiplications than this aren't worth another thread


class ProductEmitter(ContractionEmitter):
    name = "product"
    # Taller blocks read the weights less often; lower ones keep their rows in the cache.
    max_rows = 108

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.columns)

    @cached_property
    def steps(self) -> dict[int, int]:
        return self.box(step_order(self.contraction))

    @property
    def depth(self) -> int:
        return prod(self.steps.values())

    @property
    def panels(self) -> int:
        return -(-self.columns // self.tile.width)

    @property
    def panels_per_patch(self) -> int:
        return self.panels

    @cached_property
    def batch(self) -> dict[int, int]:
        """The loops with a right-hand side of their own."""
        return self.box(sorted({*self.contraction.batch, *self.contraction.n} - {self.column}))

    @cached_property
    def packing(self) -> Packing | None:
        rhs, width = self.contraction.rhs, self.tile.width
        return panel_packing(self.site, rhs, width, [*self.batch], self.column, [*self.steps])

    @property
    def is_packed(self) -> bool:
        return self.port(self.contraction.rhs).packing is not None

    @cached_property
    def blocks(self) -> Blocks:
        rows, limit = self.box(self.contraction.m), self.max_rows
        while True:
            blocks = Blocks.of(rows, limit)
            patch = self.patch_for(blocks)
            if not patch or 4 * patch.size <= self.machine.l2_bytes or limit <= _MIN_ROWS:
                return blocks
            limit -= self.tile.height

    @cached_property
    def patch(self) -> Patch | None:
        return self.patch_for(self.blocks)

    def patch_for(self, blocks: Blocks) -> Patch | None:
        """None where the tiles can read the left-hand side as it is."""
        lhs = self.contraction.lhs
        if not lhs.is_padded and self.port(lhs).element == f32():
            return None
        return Patch(lhs, self.port(lhs).layout, blocks.box | self.steps, self.machine.lanes)

    @property
    def scratch_sizes(self) -> dict[str, int]:
        return {
            "sums": self.blocks.rows * self.tile.width,
            "panel": 0 if self.is_packed else self.depth * self.tile.width,
            "patch": self.patch.size if self.patch else 0,
        }

    def emit(self, symbol: str) -> list[Entry]:
        grid = [*self.batch.values(), *self.blocks.grid, self.panels]
        units = prod(grid)
        grain = -(-_TASK_STEPS // (self.blocks.rows * self.depth * self.tile.vectors))
        with self.entry(symbol) as tasks:
            evaluator, scratch = tasks.evaluator, tasks.scratch
            with counted(tasks.begin * grain, (tasks.end * grain).minimum(units)) as unit:
                *position, panel = evaluator.unflatten(unit, grid)
                block = Block(self.blocks, evaluator, position[len(self.batch) :])
                block.origin.update(zip(self.batch, position, strict=False))
                block.origin[self.column] = panel * self.tile.width
                if self.patch:
                    with scratch.unless_staged(unit / self.panels_per_patch):
                        self.patch.stage(evaluator, block.origin, scratch["patch"])
                if not self.is_packed:
                    self._stage_panel(evaluator, block.origin, panel, scratch["panel"])
                self._multiply(evaluator, block, panel, scratch)
                self._finish(evaluator, block, panel, scratch["sums"])
        return [Entry(symbol, (-(-units // grain), 1, 1))]

    def _stage_panel(
        self, evaluator: Evaluator, origin: Steps, panel: Linear, staged: Place
    ) -> None:
        rhs, width, extents = self.contraction.rhs, self.tile.width, list(self.steps.values())
        if self.columns % width:
            for spare in each_vector(evaluator, self.depth * width, self.machine.lanes):
                (staged + spare).store(constant(0, f32()))
        for lane in each_width(evaluator, panel, self.columns, width):
            with evaluator.loops(*extents) as steps:
                at = {**origin, self.column: origin[self.column] + lane}
                at.update(zip(self.steps, steps, strict=True))
                element = evaluator.element(rhs.tensor, [at_steps(e, at) for e in rhs.access])
                (staged + row_major(steps, extents) * width + lane).store(element.widened())

    def _multiply(
        self, evaluator: Evaluator, block: Block, panel: Linear, scratch: Scratch
    ) -> None:
        lhs, width = self.contraction.lhs, self.tile.width
        if self.patch:
            walk, first_row = self.patch.address, scratch["patch"] + self.patch.address.constant
        else:
            walk = address(self.port(lhs).layout, lhs.access)
            first_row = Place(evaluator.arguments[lhs.argument], at_steps(walk, block.origin))
        first_row += evaluator.lane(width) * walk.coefficient(self.column)
        row_offset, depth = offsets(evaluator, runs(self.blocks.box, walk)), runs(self.steps, walk)
        wanted_later = list(self._epilogue_rows(evaluator, block.origin))
        rhs = self._packed(evaluator, block.origin, panel) if self.is_packed else scratch["panel"]
        for number, first, height in block.tiles(self.tile):
            numbers = [first + row for row in range(height)]
            for (place, offset), row in product(wanted_later, numbers):
                prefetch(place + offset(row), width)
            rows = [first_row + row_offset(row) for row in numbers]
            ahead = self._weight_prefetch(rhs, number) if self.is_packed else None
            totals = multiply(self.tile, rows, depth, rhs, ahead)
            for at, total in totals.items():
                (scratch["sums"] + first * width + at).store(total)

    def _packed(self, evaluator: Evaluator, origin: Steps, panel: Linear) -> Place:
        position = [*(origin[number] for number in self.batch), panel]
        number = row_major(position, [*self.batch.values(), self.panels])
        weights = evaluator.arguments[self.contraction.rhs.argument]
        return Place(weights, number * (self.depth * self.tile.width))

    def _weight_prefetch(self, panel: Place, tile: Linear) -> Callable[[Linear, int], None]:
        """Weights come from DRAM, so each task fetches the panel of the next."""
        tiles, size = self.tile.heights(self.blocks.rows).total(), self.depth * self.tile.width
        if tiles == 1:
            return stream_prefetch(panel, self.tile.width)
        return spread_prefetch(panel + size, size, tile, tiles, self.depth)

    def _epilogue_rows(
        self, evaluator: Evaluator, origin: Steps
    ) -> Iterator[tuple[Place, Callable[[Linear], Linear]]]:
        """A panel touches a line or two of each of these rows, which hardware doesn't foresee."""
        for place in self.epilogue_places(evaluator):
            walk = runs(self.blocks.box, place.address)
            if place.address.coefficient(self.column) == 1 and walk[-1].stride:
                yield Place(place.buffer, at_steps(place.address, origin)), offsets(evaluator, walk)

    def _finish(self, evaluator: Evaluator, block: Block, panel: Linear, sums: Place) -> None:
        width = self.tile.width
        for lane in each_width(evaluator, panel, self.columns, width):
            with block.each_row() as (row, steps):
                total = (sums + row * width + lane).load()
                self.store_total(evaluator, {**steps, self.column: panel * width + lane}, total)
