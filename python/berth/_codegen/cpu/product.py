"""Products and direct convolutions. A task multiplies one block of rows with one panel."""

from collections.abc import Callable
from functools import cached_property
from math import prod

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._plan import Entry
from ..evaluator import Evaluator
from ..indexing import address
from .base import Tasks
from .blocks import Block, Blocks
from .contraction import ContractionEmitter
from .loops import Run, Steps, at_steps, offsets, position, runs
from .patch import Patch
from .place import Place
from .prefetch import prefetch, spread_prefetch, stream_prefetch
from .scratch import Scratch
from .tile import multiply

_MIN_ROWS = 24  # of a block that shrinks so that its patch fits the cache
_TASK_STEPS = 1 << 11  # fewer vector multiplications than this aren't worth another thread


class ProductEmitter(ContractionEmitter):
    name = "product"
    # Taller blocks read the weights less often; lower ones keep their rows in the cache.
    max_rows = 108

    @property
    def panels_per_patch(self) -> int:
        return self.panels

    @cached_property
    def blocks(self) -> Blocks:
        rows, limit = self.box(self.contraction.m), self.max_rows
        while True:
            blocks = Blocks.of(rows, limit)
            patch = self.patch_for(blocks)
            capacity = self.machine.l2_bytes // self.machine.float_bytes
            if not patch or patch.size <= capacity or limit <= _MIN_ROWS:
                return blocks
            limit -= self.tile.height

    @cached_property
    def patch(self) -> Patch | None:
        return self.patch_for(self.blocks)

    def patch_for(self, blocks: Blocks) -> Patch | None:
        """None where the tiles can read the left-hand side as it is."""
        lhs, port = self.contraction.lhs, self.port(self.contraction.lhs)
        walk = address(port.layout, lhs.access)
        # Then each step reads another cache line, and at some strides the same few cache sets.
        is_scattered = all(abs(walk.coefficient(step)) > 1 for step in self.steps)
        is_narrow = port.element != self.machine.float_type
        if not (lhs.is_padded or is_narrow or (is_scattered and self.panels > 2)):
            return None
        return Patch(lhs, port.layout, blocks.box | self.steps, self.machine.lanes)

    def patch_place(self, scratch: Scratch) -> Place:
        return scratch["patch"]

    def depth_runs(self, walk: Linear) -> list[Run]:
        """The steps of a tile through the left-hand side."""
        return runs(self.steps, walk)

    @property
    def scratch_sizes(self) -> dict[str, int]:
        return {
            "sums": self.tile.height * self.tile.width,
            **super().scratch_sizes,
            "patch": self.patch.size if self.patch else 0,
        }

    def emit(self, symbol: str) -> list[Entry]:
        grid = [*self.batch.values(), *self.blocks.grid, self.panels]
        units = prod(grid)
        grain = -(-_TASK_STEPS // (self.blocks.rows * self.depth * self.tile.vectors))
        with self.entry(symbol) as tasks:
            evaluator, scratch = tasks.evaluator, tasks.scratch
            with counted(tasks.begin * grain, (tasks.end * grain).minimum(units)) as unit:
                *place, panel = evaluator.unflatten(unit, grid)
                block = Block(self.blocks, evaluator, place[len(self.batch) :])
                block.origin.update(zip(self.batch, place, strict=False))
                block.origin[self.column] = panel * self.tile.width
                if self.patch:
                    with scratch.unless_staged(unit / self.panels_per_patch):
                        self.patch.stage(evaluator, block.origin, self.patch_place(scratch))
                self._multiply(tasks, block, panel)
        return [Entry(symbol, (-(-units // grain), 1, 1))]

    def _multiply(self, tasks: Tasks, block: Block, panel: Linear) -> None:
        """The epilogue follows each tile, so that its cache misses overlap the next one's work."""
        evaluator, scratch = tasks.evaluator, tasks.scratch
        first_row, walk = self._lhs(evaluator, block.origin, scratch)
        row_offset, depth = offsets(evaluator, runs(self.blocks.box, walk)), self.depth_runs(walk)
        rhs = self.rhs_panel(tasks, block.origin, panel)
        sums, width = scratch["sums"], self.tile.width
        with block.each_tile(self.tile) as tile:
            ahead = self._weight_prefetch(rhs, tile.number) if self.is_packed else None
            for height in tile.each_height():
                rows = [first_row + row_offset(tile.first + row) for row in range(height)]
                for at, total in multiply(self.tile, rows, depth, rhs, ahead).items():
                    (sums + at).store(total)
            for lane in self.each_lanes(evaluator, panel):
                with block.each_row(tile) as (row, steps):
                    self._prefetch_results(evaluator, steps)
                    steps = {**steps, self.column: steps[self.column] + lane}
                    self.store_total(evaluator, steps, (sums + row * width + lane).load())

    def _prefetch_results(self, evaluator: Evaluator, row: Steps) -> None:
        """Where the next task will store this row. Rows lie too far apart for hardware to guess."""
        width, point = self.tile.width, self.site.kernel.point
        for buffer, port in zip(evaluator.results, self.site.results, strict=True):
            prefetch(Place(buffer, address(port.layout, position(point, row))) + width, width)

    def _lhs(self, evaluator: Evaluator, origin: Steps, scratch: Scratch) -> tuple[Place, Linear]:
        """Where the block's first row starts, and how addresses move with the loops."""
        lhs = self.contraction.lhs
        if not self.patch:
            walk = address(self.port(lhs).layout, lhs.access)
            return Place(evaluator.arguments[lhs.argument], at_steps(walk, origin)), walk
        walk, lanes = self.patch.address, {self.column: evaluator.lane(self.tile.width)}
        return self.patch_place(scratch) + at_steps(walk, lanes), walk

    def _weight_prefetch(self, panel: Place, tile: Linear) -> Callable[[Linear, int], None]:
        """Weights come from DRAM, so each task fetches the panel of the next."""
        tiles, size = self.tile.count(self.blocks.rows), self.panel_size
        if tiles == 1:
            return stream_prefetch(panel, self.tile.row_size)
        return spread_prefetch(panel + size, size, tile, tiles, self.depth)
