"""Products and convolutions with constant weights, on AMX.

A *round* takes one tile of a block through one *slice* of a panel's steps. The vector units would
idle meanwhile, so each step also runs a few rows of the previous round's epilogue.
"""

from functools import cached_property
from typing import NamedTuple

from mlir.dialects import vector

from ..._ir.contraction import Contraction
from ..._ir.control import as_index, counted, fold, update_if, when
from ..._ir.generic import Linear
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar, constant, select
from ..._ir.types import f32, i, itemsize
from ..._sizes import Size, ceil_div, known, product, typical
from ..backend import Site
from ..evaluator import Evaluator
from ..indexing import address
from .amx import ROW_BYTES, SIDE, Factors, MatrixTile, Rows, configured
from .amx_patch import MatrixPatch, Windows
from .amx_weights import matrix_packing
from .base import Thread, each_line, units_per_task
from .blocks import Block, Blocks, even_part, unravel
from .contraction import ContractionEmitter
from .loops import Steps, row_major
from .machine import Machine
from .patch import is_inside, padding_value, source_position
from .place import Place
from .prefetch import STREAMS, prefetch
from .tile import LONGEST_PLAIN_SUM, Tile

_HEIGHT = 2 * SIDE
_MOST_ROWS, _MOST_WINDOW_ROWS = 256, 512
_SLICE_STEPS = 32  # of weights that wait in scratch as parts
_TASK_STEPS = 32  # fewer aren't worth another thread
_LEAST_CYCLES = 16384  # of a product that repays setting AMX up
# AMX slows down far more than vectors do while another thread shares its core.
_MARGIN = 1.3


class _Round(NamedTuple):
    panel: Linear
    slice: Linear
    tile: Linear


class MatrixEmitter(ContractionEmitter):
    name = "amx-product"

    def __init__(
        self, site: Site, machine: Machine, contraction: Contraction, factors: Factors
    ) -> None:
        super().__init__(site, machine, contraction)
        self.factors = factors

    @property
    def extension(self) -> str:
        return self.factors.extension

    def speed(self) -> float:
        """An estimate, in times that of direct tiles of f32; 0 where it doesn't apply.

        The costs are cycles for one panel. They don't depend on any layout.
        """
        if self.extension not in self.machine.extensions or not self.can_pack:
            return 0
        rows = {n: max(typical(size), 1) for n, size in self.box(self.contraction.m).items()}
        windows = Windows.of(self.contraction.lhs, rows, self.steps, self.factors)
        if not windows or not known(self.depth <= LONGEST_PLAIN_SUM):
            return 0
        blocks, panels = Blocks.of(rows, _MOST_WINDOW_ROWS), typical(self.panels)
        patch, parts = MatrixPatch(windows, blocks.box), self.factors.lhs_parts
        matrices = ceil_div(typical(patch.rows), SIDE) * self.tile.vectors
        own: float = matrices * (20 * windows.depth.steps * len(self.factors.pairs) + 100)
        own += typical(patch.pixels) * windows.depth.chunks * 10 * parts // panels
        if self._splits_weights:
            own += windows.depth.steps * SIDE * 8 * self.tile.vectors
        if parts > 1:
            own *= _MARGIN
        other = typical(blocks.rows * (self.depth + 3)) * self.tile.vectors * 0.6
        return other / own if other * panels * typical(product(blocks.grid)) >= _LEAST_CYCLES else 0

    @cached_property
    def tile(self) -> Tile:
        across = 1 if known(self.columns <= SIDE) else 2
        return Tile(_HEIGHT, across, SIDE, 1, self.factors.total)

    @cached_property
    def windows(self) -> Windows:
        windows = Windows.of(self.contraction.lhs, self.rows, self.steps, self.factors)
        assert windows
        return windows

    @cached_property
    def blocks(self) -> Blocks:
        """As tall as the second-level cache allows: each block reads all the weights."""
        has_halo = any(axis.reach >= axis.stride for axis in self.windows.axes)
        limit = _MOST_WINDOW_ROWS
        if not has_halo:
            # Threads that share a block each stage it, which few columns don't repay.
            least = _HEIGHT * (4 if self._splits_weights else 2)
            limit = min(max(typical(self.columns) // (4 * _HEIGHT) * _HEIGHT, least), _MOST_ROWS)
        usual = {n: max(typical(size), 1) for n, size in self.rows.items()}
        usual[next(iter(usual))] *= limit  # so that blocks are full
        while limit > _HEIGHT:
            patch = MatrixPatch(self.windows, Blocks.of(usual, limit).box)
            if typical(patch.nbytes) <= self.machine.l2_bytes * 6 // 10:
                break
            limit -= _HEIGHT
        blocks = Blocks.of(self.rows, limit)
        if len(self.rows) > 1 or has_halo:
            return blocks
        whole_tiles = {n: ceil_div(size, SIDE) * SIDE for n, size in blocks.box.items()}
        return Blocks(self.rows, whole_tiles, limit)

    @cached_property
    def patch(self) -> MatrixPatch:
        return MatrixPatch(self.windows, self.blocks.box)

    @property
    def _splits_weights(self) -> bool:
        return self.factors.rhs_parts > 1

    @cached_property
    def packing(self) -> Packing | None:
        panels, depth, rhs = super().packing, self.windows.depth, self.contraction.rhs
        axis = next(dim for dim, at in enumerate(rhs.access) if self.windows.channel in at.loops)
        element, channels = self.port(rhs).element, depth.chunks * depth.chunk
        return panels and matrix_packing(panels, element, self.factors, axis, channels)

    @property
    def step_size(self) -> int:
        """The packed weights of one step, counted in the weight's own type."""
        size = self.windows.depth.step * self.tile.width
        own = itemsize(self.port(self.contraction.rhs).element)
        return size if self._splits_weights else size * self.factors.nbytes // own

    @property
    def panel_size(self) -> int:
        return self.windows.depth.steps * self.step_size

    @cached_property
    def slice_steps(self) -> int:
        count = self.windows.depth.steps
        return int(even_part(count, _SLICE_STEPS)) if self._splits_weights else count

    @property
    def slices(self) -> int:
        return ceil_div(self.windows.depth.steps, self.slice_steps)

    @cached_property
    def tiles(self) -> Size:
        return ceil_div(self.patch.rows, _HEIGHT)

    @property
    def _part_words(self) -> int:
        """Of one part of the weights of one step."""
        return self.windows.depth.step // self.factors.group * self.tile.width

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        parts = self.slice_steps * self.factors.rhs_parts * self._part_words
        return {
            "configuration": 16,
            "sums": (self.tiles if self.slices > 1 else 1) * _HEIGHT * self.tile.width,
            "parts": parts if self._splits_weights else 0,
            "patch": ceil_div(self.patch.nbytes, 4),
        }

    @property
    def _unit_rounds(self) -> Size:
        """One thread takes all slices of a panel, since their sums wait in its scratch."""
        return self.slices * self.tiles if self.slices > 1 else 1

    @property
    def units(self) -> list[Size]:
        tiles = 1 if self.slices > 1 else self.tiles
        return [*self.batch.values(), *self.blocks.grid, self.panels * tiles]

    @property
    def grain(self) -> Size:
        steps = self._unit_rounds * self.slice_steps * len(self.factors.pairs)
        return units_per_task(steps + 4, _TASK_STEPS)

    def emit_units(self, thread: Thread, first: Scalar, stop: Scalar) -> None:
        (evaluator, scratch), step_bytes = thread, self.windows.depth.step * self.factors.nbytes
        with (
            configured(scratch.as_type("configuration", i(8)), step_bytes),
            each_line(evaluator, self.units, first, stop) as (place, *ends),
        ):
            block = Block(self.blocks, evaluator, place[len(self.batch) :])
            block.origin.update(zip(self.batch, place, strict=False))
            with scratch.unless_staged(row_major(place, self.units[:-1])):
                patch, lhs = scratch.as_type("patch", self.factors.element), self.contraction.lhs
                self.patch.stage(evaluator, lhs, self.lhs_layout, block.origin, patch)
            self._emit_rounds(thread, block, *(end * self._unit_rounds for end in ends))

    def _emit_rounds(self, thread: Thread, block: Block, first: Scalar, stop: Scalar) -> None:
        """One more round than there is to multiply, for the last epilogue."""
        evaluator, lines = thread.evaluator, self.patch.lines
        last = [evaluator.variable(block.sizes[n] - 1) for n in lines]
        rows = evaluator.value(row_major(last, [*lines.values()])) + 1

        def emit_round(number: Scalar, pending: list[Scalar]) -> list[Scalar]:
            box = [self.panels, self.slices, self.tiles]
            now = _Round(*evaluator.unflatten(number.minimum(stop - 1), box))
            height = select(number < stop, (rows - evaluator.value(now.tile * _HEIGHT)), 0)
            tile = MatrixTile(self.factors, self.tile.vectors, height > SIDE)
            done = evaluator.value(now.slice * self.slice_steps)
            steps = (self.windows.depth.steps - done).minimum(self.slice_steps)
            is_live, is_new = height > 0, number.eq(first) | evaluator.value(now.tile).eq(0)
            weights = self.rhs_panel(thread, block.origin, now.panel)
            weights += now.slice * (self.slice_steps * self.step_size)
            with when(is_live):
                self._start(thread, tile, now)
            pace = select(is_live, as_index(ceil_div(_HEIGHT, self.slice_steps)), _HEIGHT)
            splits = is_live & is_new if self._splits_weights else constant(0, i(1))
            # Weights are split a step ahead, so the first of them in a step of their own.
            with counted(select(splits, as_index(-1), 0), select(is_live, steps, 1)) as index:
                step = evaluator.variable(index)
                following = weights + evaluator.variable(steps) * self.step_size
                operands = self._operands(thread, now, weights, step)
                with evaluator.loops(len(self.factors.pairs)) as (turn,):
                    with when(is_live & (index >= 0)):
                        tile.add_products(*operands, turn)
                        self._prefetch(following, now, step, turn)
                    if self._splits_weights:
                        with when(splits & (index + 1 < steps)):
                            self._split_step(thread, weights, step + 1, turn)
                panel, old_tile, count = pending
                with counted(index.maximum(0) * pace, ((index + 1) * pace).minimum(count)) as row:
                    self._finish_row(
                        thread, block, *map(evaluator.variable, (panel, old_tile, row))
                    )
            with when(is_live):
                tile.store(self._sums(thread, now.tile))
            is_last = evaluator.value(now.slice).eq(self.slices - 1)
            count = select(is_last, height.minimum(_HEIGHT), 0)
            return [evaluator.value(now.panel), evaluator.value(now.tile), count]

        fold(first, stop + 1, [as_index(0)] * 3, emit_round)

    def _sums(self, thread: Thread, tile: Linear) -> Rows:
        first, width = thread.scratch.as_type("sums", self.factors.total), self.tile.width
        return Rows(first + (tile * (_HEIGHT * width) if self.slices > 1 else 0), width)

    def _start(self, thread: Thread, tile: MatrixTile, now: _Round) -> None:
        is_first = thread.evaluator.value(now.slice).eq(0)
        with when(is_first):
            tile.clear()
        if self.slices > 1:
            with when(~is_first):
                tile.load(self._sums(thread, now.tile))

    def _parts(self, thread: Thread, step: Linear) -> list[Place]:
        count, size = self.factors.rhs_parts, self._part_words
        first = (thread.scratch.as_type("parts", i(32)) + step * (count * size)).computed()
        return [first + part * size for part in range(count)]

    def _split_step(self, thread: Thread, weights: Place, step: Linear, turn: Linear) -> None:
        """Does a turn's share of it."""
        evaluator, width = thread.evaluator, self.tile.width
        pairs, turns = self.windows.depth.step // 2, len(self.factors.pairs)
        ends = (evaluator.value((turn + n) * pairs).unsigned() / turns for n in range(2))
        with counted(*ends) as index:
            pair = evaluator.variable(index) * width
            at = pair + evaluator.lane(width)
            rows = ((weights + step * self.step_size + pair).computed() + at).load_every(width, 2)
            parts = self.factors.right_parts(*rows)
            for place, words in zip(self._parts(thread, step), parts, strict=True):
                (place + at).store(words)

    def _operands(
        self, thread: Thread, now: _Round, weights: Place, step: Linear
    ) -> tuple[list[Rows], list[Rows]]:
        patch = thread.scratch.as_type("patch", self.factors.element)
        number = thread.evaluator.value(now.slice * self.slice_steps + step)
        left, width = self.patch.operands(patch, now.tile * _HEIGHT, number), self.tile.width
        if self._splits_weights:
            return left, [Rows(part, width) for part in self._parts(thread, step)]
        size = itemsize(weights.buffer.element)
        is_streamed = (
            self.factors.lhs_parts == 1 and self.panel_size * size > self.machine.l1_bytes * 2 // 3
        )
        return left, [
            Rows((weights + step * self.step_size).computed(), 4 * width // size, is_streamed)
        ]

    def _prefetch(self, following: Place, now: _Round, step: Linear, turn: Linear) -> None:
        """Weights come from DRAM, so the tiles of one slice share the fetching of the next."""
        size, turns = itemsize(following.buffer.element), len(self.factors.pairs)
        nbytes = typical(self.panels) * self.panel_size * size
        if typical(product(self.blocks.grid)) > 4 and nbytes < self.machine.l2_bytes // 2:
            return
        variables, line = following.buffer.variables, ROW_BYTES // size
        stream = ceil_div(self.slice_steps * self.step_size, STREAMS * line)  # in lines
        # In fixed point: the lines of each stream that one turn fetches.
        pace = ceil_div(stream << 16, self.tiles * self.slice_steps * turns)
        time = variables.value((now.tile * self.slice_steps + step) * turns + turn)
        with counted(time * pace >> 16, (time + 1) * pace >> 16) as number:
            first = (following + variables.variable(number) * line).computed()
            for each in range(STREAMS):
                prefetch(first + each * stream * line, 1)

    def _finish_row(
        self, thread: Thread, block: Block, panel: Linear, tile: Linear, row: Linear
    ) -> None:
        evaluator, width = thread.evaluator, self.tile.width
        lines = dict(self.patch.lines)
        while len(lines) > 1 and self.blocks.box[next(iter(lines))] == 1:
            del lines[next(iter(lines))]
        inside, is_real = unravel(evaluator, tile * _HEIGHT + row, lines), constant(1, i(1))
        for number in [*inside][:-1]:
            if lines[number] != self.blocks.box[number]:
                is_real &= evaluator.value(inside[number]) < block.sizes[number]
        steps = {n: at + inside.get(n, Linear()) for n, at in block.origin.items()}
        steps[self.column] = panel * width
        sums = self._sums(thread, tile).first + row * width
        with when(is_real):
            if len(self.factors.pairs) > 1:
                self._mend_nans(thread, steps, panel, sums + evaluator.lane(width))
            self.prefetch_results(evaluator, steps)
            for lane in self.each_lanes(evaluator, panel):
                at = {**steps, self.column: steps[self.column] + lane}
                self.store_total(evaluator, at, (sums + lane).load().cast(f32()))

    def _mend_nans(self, thread: Thread, row: Steps, panel: Linear, sums: Place) -> None:
        """An infinite factor has no parts, so a row with a NaN is computed again with vectors."""
        evaluator, totals, depth = thread.evaluator, sums.load(), self.windows.depth
        width, (*taps, _) = self.tile.width, self.steps.values()
        group = 1 if self._splits_weights else self.factors.group
        with when(Scalar(vector.reduction(i(1), vector.CombiningKind.OR, totals.ne(totals).value))):
            sums.store(constant(0, f32()))
            with evaluator.loops(*self.steps.values()) as steps:
                step = evaluator.value(row_major(steps, [*taps, depth.chunks * depth.chunk]))
                line, member = evaluator.unflatten(step, [depth.steps * depth.step // group, group])
                weights = self.rhs_panel(thread, row, panel) + member
                weights += (line * width + evaluator.lane(width)) * group
                element = self._element(
                    evaluator, {**row, **dict(zip(self.steps, steps, strict=True))}
                )
                sums.store(sums.load() + element * weights.load())

    def _element(self, evaluator: Evaluator, steps: Steps) -> Scalar:
        lhs, layout = self.contraction.lhs, self.lhs_layout
        at = source_position(lhs, steps)
        element = Place(evaluator.arguments[lhs.argument], address(layout, at))
        inside, padding = is_inside(evaluator, at, layout.shape), padding_value(evaluator, lhs)
        return update_if(inside, [padding], lambda: [element.load()])[0]
