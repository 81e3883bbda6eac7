"""Products and direct convolutions. A unit is a tile, of a block of rows times a panel."""

from collections.abc import Callable, Sequence
from functools import cached_property

from ..._ir.control import when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..._sizes import Size, ceil_div, known, typical
from ..evaluator import Evaluator
from ..indexing import address
from .base import Thread, each_line, units_per_task
from .blocks import Block, Blocks, TileRows
from .contraction import ContractionEmitter
from .loops import Steps, Stretch, at_steps, row_major, runs
from .patch import Patch
from .place import Place
from .planes import Planes
from .prefetch import STREAMS, spread_prefetch, stream_prefetch
from .scratch import Scratch
from .tile import LONGEST_PLAIN_SUM, add_to, multiply

_MIN_ROWS = 24  # of a block that shrinks so that its patch fits the cache
_SLICES_PER_CACHE = 4  # one in use and one on its way leave room for the left-hand side
_LOW = 2  # rows
_TASK_STEPS = 1 << 11  # fewer vector multiplications than this aren't worth another thread


class ProductEmitter(ContractionEmitter):
    name = "product"
    # Taller blocks read the weights less often; lower ones keep their rows in the cache.
    max_rows = 108
    has_patch_per_panel = False

    def wastes_lanes(self) -> bool:
        """A convolution to a few channels does better with a line of contiguous pixels in them."""
        lhs, rows = self.contraction.lhs, self.box(self.contraction.m)
        walk, lanes = address(self.port(lhs).layout, lhs.access), self.machine.lanes
        lines = (typical(size) for row, size in rows.items() if walk.coefficient(row) == 1)
        is_thin = known(self.columns * 4 <= lanes) and not (self.is_packed or lhs.is_byte)
        return is_thin and any(length >= 3 * lanes for length in lines)

    @cached_property
    def blocks(self) -> Blocks:
        limit = self.max_rows * (1 if self.can_pack else 2)  # each block stages the panels again
        while True:
            blocks = Blocks.of(self.rows, limit)
            patch = self.patch_for(blocks)
            capacity = self.machine.l2_bytes // self.patch_bytes
            if not patch or typical(patch.size) <= capacity or limit <= _MIN_ROWS:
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
        is_scattered = all(walk.coefficient(step) not in (-1, 0, 1) for step in self.steps)
        is_narrow = port.element != self.machine.float_type
        if not (lhs.is_padded or is_narrow or (is_scattered and typical(self.panels) > 2)):
            return None
        return Patch(lhs, self.lhs_layout, {**blocks.box, **self.steps}, self.machine.lanes)

    @property
    def patch_bytes(self) -> int:
        """Of each element."""
        return self.machine.float_bytes

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        patch.stage(thread.evaluator, origin, self.patch_place(thread.scratch), Scalar.unsigned)

    def patch_place(self, scratch: Scratch) -> Place:
        return scratch["patch"]

    def depth_runs(self) -> list[Stretch]:
        """The steps of a tile through the left-hand side."""
        return runs(self.steps, self.lhs_walk)

    @cached_property
    def slices(self) -> int:
        """A deep panel is taken in parts, each of which stays in the cache while all tiles pass."""
        is_reused = self.is_packed and typical(self.blocks.rows) > 2 * self.tile.height
        if not is_reused or int(self.depth) > LONGEST_PLAIN_SUM:
            return 1
        nbytes = int(self.panel_size) * itemsize(self.port(self.contraction.rhs).element)
        wanted = ceil_div(_SLICES_PER_CACHE * nbytes, self.machine.l2_bytes)
        steps = self.depth_runs()[0].extent
        divisors = (n for n in range(1, 2 * wanted + 2) if steps % n == 0)
        return min(divisors, key=lambda n: abs(n - wanted))

    @cached_property
    def planes(self) -> Planes | None:
        planes = Planes(self, self.blocks)
        return planes if planes.pays() and not self.has_patch_per_panel else None

    @property
    def _keeps_sums(self) -> bool:
        """Those of the whole block, and not just of a tile."""
        return self.slices > 1 or self.planes is not None

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {
            "sums": (self.blocks.rows if self._keeps_sums else self.tile.height) * self.tile.width,
            **(self.planes.scratch_sizes if self.planes else {}),
            **super().scratch_sizes,
            "patch": ceil_div(self.patch.size * self.patch_bytes, self.machine.float_bytes)
            if self.patch
            else 0,
        }

    @cached_property
    def unit_tiles(self) -> Size:
        """Threads may share a block's tiles, unless each would stage the panel again, or all sums
        are stored at once.
        """
        is_shared = self.is_packed and not (self.has_patch_per_panel or self.planes)
        return 1 if is_shared else self.tile.count(self.blocks.rows)

    @property
    def units(self) -> list[Size]:
        parts = self.tile.count(self.blocks.rows) // self.unit_tiles
        return [*self.batch.values(), *self.blocks.grid, self.panels, parts]

    @property
    def grain(self) -> Size:
        steps = self.blocks.rows * self.depth * self.tile.vectors
        return units_per_task(steps // self.units[-1], _TASK_STEPS)

    def emit_units(self, thread: Thread, first: Scalar, stop: Scalar) -> None:
        with each_line(thread.evaluator, self.units, first, stop) as (unit, *ends):
            self._emit_tiles(thread, unit, [end * self.unit_tiles for end in ends])

    def _emit_tiles(self, thread: Thread, unit: list[Linear], tiles: Sequence[Scalar]) -> None:
        (evaluator, scratch), (*place, panel) = thread, unit
        block = Block(self.blocks, evaluator, place[len(self.batch) :])
        block.origin.update(zip(self.batch, place, strict=False))
        block.origin[self.column] = panel * self.tile.width
        if self.patch:
            staged = unit if self.has_patch_per_panel else place
            with scratch.unless_staged(row_major(staged, self.units[: len(staged)])):
                self.stage_patch(thread, self.patch, block.origin)
        self.multiply_block(thread, block, panel, tiles)

    def multiply_block(
        self, thread: Thread, block: Block, panel: Linear, tiles: Sequence[Scalar]
    ) -> None:
        first_row = self.lhs(thread.evaluator, block.origin, thread.scratch)
        self.multiply_rows(thread, block, panel, tiles, first_row)

    def multiply_rows(
        self,
        thread: Thread,
        block: Block,
        panel: Linear,
        tiles: Sequence[Scalar],
        first_row: Place,
    ) -> None:
        """The epilogue follows each tile, so that its cache misses overlap the next one's work."""
        (evaluator, scratch), slices = thread, self.slices
        moves, (outer, *inner) = Linear(self.lhs_walk.terms), self.depth_runs()
        depth = [Stretch(outer.extent // slices, outer.stride), *inner]
        weights = self.rhs_panel(thread, block.origin, panel)
        with evaluator.loops(slices) as (part,), block.each_tile(self.tile, *tiles) as tile:
            lhs = first_row + part * (depth[0].extent * outer.stride)
            rhs = weights + part * (self.panel_size // slices)
            sums = scratch["sums"] + (tile.first * self.tile.width if self._keeps_sums else 0)
            ahead = self.weight_prefetch(rhs, tile.number) if self.is_packed else None
            for height in tile.each_height():
                rows = [lhs + at_steps(moves, block.steps(tile.first + n)) for n in range(height)]
                shape = self.tile.for_height(height, block.blocks.rows)
                streams = self._streams(depth[-1].extent) if height <= _LOW else 1
                totals = multiply(shape, rows, depth, rhs, None if streams > 1 else ahead, streams)
                add_to(sums, totals, part)
            if not self.planes:
                with when(evaluator.value(part).eq(slices - 1)):
                    self._store_tile(evaluator, block, tile, panel, sums)
        if self.planes:
            self.planes.store(thread, block, panel)

    def _store_tile(
        self, evaluator: Evaluator, block: Block, tile: TileRows, panel: Linear, sums: Place
    ) -> None:
        for lane in self.each_lanes(evaluator, panel):
            with block.each_row(tile) as (row, steps):
                self.prefetch_results(evaluator, steps)
                steps = {**steps, self.column: steps[self.column] + lane}
                self.store_total(evaluator, steps, (sums + row * self.tile.width + lane).load())

    def _streams(self, steps: Size) -> int:
        """A low tile waits for its weights, which come faster from several pages at a time."""
        if not self.is_packed or not isinstance(steps, int):
            return 1
        pages = steps * self.tile.row_size * itemsize(self.port(self.contraction.rhs).element) >> 12
        return max(n for n in range(1, 2 * STREAMS + 1) if steps % n == 0 and n <= max(pages, 1))

    def lhs(self, evaluator: Evaluator, origin: Steps, scratch: Scratch) -> Place:
        """Where the block's first row starts."""
        if not self.patch:
            source = evaluator.arguments[self.contraction.lhs.argument]
            return Place(source, at_steps(self.lhs_walk, origin))
        lanes = {self.column: evaluator.lane(self.tile.width)}
        return self.patch_place(scratch) + at_steps(self.lhs_walk, lanes)

    @cached_property
    def lhs_walk(self) -> Linear:
        """How the addresses that a tile reads move with the loops."""
        lhs = self.contraction.lhs
        return self.patch.address if self.patch else address(self.port(lhs).layout, lhs.access)

    def weight_prefetch(self, panel: Place, tile: Linear) -> Callable[[Linear, int], None] | None:
        """Weights come from DRAM, so each panel or slice fetches the next."""
        tiles, size = self.tile.count(self.blocks.rows), int(self.panel_size) // self.slices
        if tiles == 1:
            return stream_prefetch(panel, self.tile.row_size)
        return spread_prefetch(panel + size, size, tile, tiles, int(self.depth) // self.slices)
