"""Products, and convolutions as products whose first factor is never stored.

A workgroup computes one block of the result. In each step over `k` it starts the loads of the next
blocks of both factors, multiplies those that it has, and then lands the new ones.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf

from mlir import ir

from ..._ir.contraction import Contraction
from ..._ir.control import as_index, fold
from ..._ir.layout import Layout, Packing, Shape
from ..._ir.scalar import Scalar
from ..._ir.types import itemsize
from ..backend import Site
from . import atomics
from .base import AmdEmitter, ceil_div
from .box import Box
from .cores import core_for
from .epilogue import Epilogue
from .factors import Matrix
from .feeds import Feed, PackedFeed, Place, StagedFeed
from .targets import Target
from .tiling import LAUNCH_CYCLES, Problem, Side, Tiling, best_tiling, cycles
from .workgroup import Workgroup, scheduled_apart

# With fewer, most of a tile would be padding, and a team or a thread per result does better.
_FEWEST_COLUMNS = _FEWEST_TERMS = 4


def is_worth_tiling(contraction: Contraction) -> bool:
    """A single row is, so that one packing of a weight serves every batch size."""
    columns, terms = contraction.size(contraction.n), contraction.size(contraction.k)
    rows = contraction.size(contraction.m)
    return terms >= _FEWEST_TERMS and (columns >= _FEWEST_COLUMNS or 1 < columns < rows)


class ProductEmitter(AmdEmitter):
    name = "product"

    def __init__(self, site: Site, target: Target, contraction: Contraction) -> None:
        super().__init__(site, target)
        self.contraction = contraction
        self.lhs, self.rhs = (
            Matrix(contraction, f, site.arguments[f.argument], Box.of(rows, contraction.extents))
            for f, rows in ((contraction.lhs, contraction.m), (contraction.rhs, contraction.n))
        )
        self.total_type: ir.Type = contraction.op.result.type.element_type
        stored = self.lhs.port.element
        is_native = stored == self.rhs.port.element and target.instruction(stored)
        self.element = stored if is_native and itemsize(self.total_type) == 4 else self.total_type
        self.core = core_for(target, self.element)

    def result_order(self) -> Shape:
        """Channels last after a convolution, so that the next one loads whole vectors of `k`."""
        contraction, dimensions = self.contraction, range(len(self.site.kernel.shape))
        if not self.rhs.port.is_weight or not contraction.m or contraction.m[-1] < contraction.n[0]:
            return tuple(dimensions)
        channels = contraction.batch + contraction.n
        return tuple(dim for dim in dimensions if dim not in channels) + channels

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        layouts: dict[int, Layout | Packing] = {}
        for matrix in (self.lhs, self.rhs):
            fragments = matrix.fragments or matrix.fragments_for(self._depth)
            if not fragments or len(list(matrix.factor.source.uses)) > 1:
                continue
            if self.core.reads_once and matrix.port.element == self.element:
                layouts[matrix.factor.argument] = fragments.packing()
            else:
                shape = matrix.port.layout.shape
                order = fragments.batch + fragments.rows + fragments.depth
                units = tuple(dim for dim in range(len(shape)) if dim not in order)
                layouts[matrix.factor.argument] = Layout.dense(shape, units + order)
        return layouts

    def wants_split(self) -> bool:
        if not atomics.can_split(self.site.kernel):
            return False
        whole, split = (best_tiling(self._problem, self.target, may) for may in (False, True))
        return cycles(split, self.target) + LAUNCH_CYCLES < 0.75 * cycles(whole, self.target)

    @cached_property
    def _depth(self) -> Shape:
        """The loops of `k` in the order of a packed weight, or else of the activation's strides."""
        for matrix in (self.lhs, self.rhs):
            if matrix.fragments:
                return matrix.loops_of(matrix.fragments.depth)
        leader = self.rhs if self.lhs.port.is_weight else self.lhs
        return tuple(sorted(self.contraction.k, key=lambda number: -leader.stride(number)))

    @cached_property
    def _matrices(self) -> tuple[Matrix, Matrix]:
        """First the factor along whose rows the result is contiguous."""
        strides = self.site.results[0].layout.strides

        def stride(matrix: Matrix) -> float:
            return strides[matrix.rows.loops[-1]] if matrix.rows.loops else inf

        return (self.lhs, self.rhs) if stride(self.lhs) < stride(self.rhs) else (self.rhs, self.lhs)

    @cached_property
    def _problem(self) -> Problem:
        contraction, run = self.contraction, self.core.run
        a, b = (
            Side(
                m.rows.pieces,
                is_packed=m.fragments is not None,
                loads=run // m.load_width(self._depth, run),
                row_run=m.row_run(self._depth, run),
            )
            for m in self._matrices
        )
        chunks = ceil_div(contraction.size(contraction.k), run)
        return Problem(self.core, contraction.size(contraction.batch), (a, b), chunks)

    @cached_property
    def tiling(self) -> Tiling:
        return best_tiling(self._problem, self.target, atomics.may_add_atomically(self.site))

    def launch_size(self) -> tuple[int, int]:
        return self.tiling.workgroups, self.tiling.threads

    def emit_body(self, group: Workgroup) -> None:
        tiling, place = self.tiling, self._place(group)
        memory = group.shared_bytes(tiling.lds_bytes)
        count = tiling.exchange.nbytes // itemsize(self.total_type)
        exchange = group.shared_view(memory, 0, count, self.total_type)
        epilogue = Epilogue(group, tiling, place, self._matrices, exchange)
        feeds = self._feeds(group, place, memory)
        totals, held = self._all_steps_but_the_last(group, place, feeds)
        epilogue.start_loads()
        last_stage = as_index((tiling.steps - 1) % 2)
        epilogue.emit(self._step(feeds, totals, held, last_stage))

    def _place(self, group: Workgroup) -> Place:
        tiling, number, dies = self.tiling, group.id, self.target.dies
        if group.count % dies == 0:
            # Gives each die, and so each L2 cache, a run of neighbouring blocks.
            number = number % dies * (group.count // dies) + number / dies
        # Neighbours share their block of the larger factor.
        fast, slow = sorted((0, 1), key=lambda side: tiling.problem.sides[side].rows)
        block = {}
        for side in (fast, slow):
            block[side], number = number % tiling.blocks(side), number / tiling.blocks(side)
        batch = Box.of(self.contraction.batch, self.contraction.extents)
        wave, (across, down) = group.wave(), tiling.waves
        return Place(
            batch=batch.locate(group.evaluator, number / tiling.splits),
            block=(block[0], block[1]),
            first_step=number % tiling.splits * tiling.steps,
            wave=(wave % across, wave / across % down),
            slice=wave / (across * down),
        )

    def _feeds(self, group: Workgroup, place: Place, memory: ir.Value) -> list[Feed]:
        tiling, offset = self.tiling, 0
        feeds: list[Feed] = []
        for side, matrix in enumerate(self._matrices):
            if matrix.fragments:
                feeds.append(PackedFeed(group, tiling, place, side, matrix))
                continue
            nbytes = tiling.stages * tiling.block(side).nbytes
            lds = group.shared_view(memory, offset, nbytes // itemsize(self.element), self.element)
            feeds.append(StagedFeed(group, tiling, place, side, matrix, self._depth, lds))
            offset += nbytes
        return feeds

    def _all_steps_but_the_last(
        self, group: Workgroup, place: Place, feeds: Sequence[Feed]
    ) -> tuple[list[Scalar], list[list[Scalar]]]:
        """The totals so far, and what each feed holds in registers for the last step."""
        tiling, zero = self.tiling, as_index(0).unsigned()
        totals = [self.core.zeros(self.total_type)] * (tiling.tiles[0] * tiling.tiles[1])
        loads = [feed.fetch(place.first_step) for feed in feeds]
        held = [feed.land(each, zero) for feed, each in zip(feeds, loads, strict=True)]
        group.barrier()
        first, second = len(totals), len(totals) + len(held[0])

        def unflatten(carried: list[Scalar]) -> tuple[list[Scalar], list[list[Scalar]]]:
            return carried[:first], [carried[first:second], carried[second:]]

        def advance(counter: Scalar, carried: list[Scalar]) -> list[Scalar]:
            step = counter.unsigned()
            loads = [feed.fetch(place.first_step + step + 1) for feed in feeds]
            with scheduled_apart():
                carried = self._step(feeds, *unflatten(carried), step % 2)
            for feed, each in zip(feeds, loads, strict=True):
                carried += feed.land(each, (step + 1) % 2)
            group.barrier()
            return carried

        if tiling.steps == 1:
            return totals, held
        return unflatten(fold(0, tiling.steps - 1, totals + held[0] + held[1], advance))

    def _step(
        self, feeds: Sequence[Feed], totals: list[Scalar], held: list[list[Scalar]], stage: Scalar
    ) -> list[Scalar]:
        tiling, core = self.tiling, self.core

        def core_step(first: Scalar | int, totals: list[Scalar]) -> list[Scalar]:
            first = first if isinstance(first, int) else first.unsigned()
            a, b = (
                [feed.chunks(kept, stage, first, tile) for tile in range(count)]
                for feed, kept, count in zip(feeds, held, tiling.tiles, strict=True)
            )
            return [
                core.multiply(a[number % len(a)], b[number // len(a)], total)
                for number, total in enumerate(totals)
            ]

        if not core.reads_once:
            # One step of such a core is already hundreds of instructions.
            return fold(0, tiling.depth, totals, core_step, core.step)
        for first in range(0, tiling.depth, core.step):
            totals = core_step(first, totals)
        return totals
