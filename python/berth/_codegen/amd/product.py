"""Products, and convolutions as products whose first factor is never stored.

A workgroup computes one block of the result: `DepthLoop` sums it, from what a `Supply` brings of
each factor, and `Epilogue` stores it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf, prod

from mlir import ir
from mlir.dialects import linalg

from ..._ir.attributes import is_open
from ..._ir.contraction import Contraction, integer_bits, is_e4m3
from ..._ir.generic import Access
from ..._ir.layout import Layout, Packing
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize
from ..._sizes import Size, ceil_div, known, maximum, typical
from ..backend import Site
from ..long_sums import drifts
from ..tuning import Tuning
from . import atomics
from .alternatives import Estimate, choose_by_work
from .base import Alternative, AmdEmitter, at_least, vector_width
from .box import LoopBox
from .cores import core_for, factor_type, held_as
from .depth_loop import DepthLoop
from .epilogue import Epilogue
from .factors import FactorMatrix
from .float8 import factor_scale, is_float8
from .packing import Numbers, recipe_for
from .prepared_rows import PreparedRows, PreparedStatistics
from .statistics import RowStatistics, Statistics
from .supplies import PackedSupply, StagedSupply, Supply, WavePlace
from .targets import ACCESS_BYTES, Target
from .tiling import (
    LAUNCH_CYCLES,
    ProductProblem,
    Side,
    Tiling,
    best_tiling,
    candidates,
    cycles,
    pass_cycles,
)
from .workgroup import Workgroup

# With fewer, most of a tile would be padding, and a team or a thread per result does better.
_FEWEST_COLUMNS = _FEWEST_TERMS = 4
# No layer of a network has more. A longer sum gets wide totals, which cost registers.
_MOST_NARROW_TERMS = 1 << 15
_PLENTY_OF_RESULTS = 1 << 17  # for each unit

_Choice = tuple["AmdProductEmitter", Tiling]


def is_worth_tiling(contraction: Contraction) -> bool:
    """A single row is, so that one packing of a weight serves every batch size."""
    rows, columns, terms = (
        at_least(contraction.size(loops), _FEWEST_TERMS)
        for loops in (contraction.m, contraction.n, contraction.k)
    )
    return terms >= _FEWEST_TERMS and (columns >= _FEWEST_COLUMNS or 1 < columns < rows)


class AmdProductEmitter(AmdEmitter):
    name = "product"

    def __init__(
        self,
        site: Site,
        target: Target,
        contraction: Contraction,
        statistics: Sequence[tuple[linalg.GenericOp, Access]] = (),
        matrices: Sequence[FactorMatrix] = (),
    ) -> None:
        super().__init__(site, target)
        self.contraction = contraction
        self._statistics = [(op, access, self._reduction_box(op)) for op, access in statistics]
        self.lhs, self.rhs = matrices or (
            FactorMatrix(
                contraction, f, site.arguments[f.argument], LoopBox.of(rows, contraction.extents)
            )
            for f, rows in ((contraction.lhs, contraction.m), (contraction.rhs, contraction.n))
        )
        total, stored = contraction.op.result.type.element_type, self.rhs.port.element
        # A float of any type holds a byte exactly.
        are_alike = contraction.lhs.is_byte or contraction.lhs.tensor.type.element_type == stored
        self.element = factor_type(site, target, stored if are_alike else total, total)
        self.total_type: ir.Type = total
        if self._byte_type and self.rhs.is_packed_as(self._byte_type):
            self.element = self._byte_type
            self.total_type = total if is_float8(self.element) else i(32)
        self.core = core_for(target, self.element)

    def _reduction_box(self, op: linalg.GenericOp) -> LoopBox:
        kernel = self.site.kernel
        extents, element = kernel.loops[op].reduced, self.site.results[0].element
        return LoopBox.of(range(len(extents)), extents, vector_width(kernel, extents[-1], element))

    @property
    def arithmetic_type(self) -> ir.Type:
        return self.element

    def result_order(self) -> Numbers:
        """Channels last after a convolution, so that the next one loads whole vectors of `k`."""
        contraction, dimensions = self.contraction, range(len(self.site.kernel.shape))
        if (
            not self.rhs.port.is_weight
            or not contraction.m
            or contraction.m[-1] < contraction.n[-1]
        ):
            return tuple(dimensions)
        channels = contraction.batch + contraction.n
        return tuple(dim for dim in dimensions if dim not in channels) + channels

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        layouts: dict[int, Layout | Packing] = {}
        for matrix in (self.lhs, self.rhs):
            fragments = matrix.fragments or matrix.fragments_for(self._depth)
            if not fragments or len(list(matrix.factor.source.uses)) > 1:
                continue
            if recipe := self._recipe(matrix):
                layouts[matrix.factor.argument] = fragments.packing(recipe)
            else:
                shape = matrix.port.layout.shape
                order = fragments.batch + fragments.rows + fragments.depth
                units = tuple(dim for dim in range(len(shape)) if dim not in order)
                layouts[matrix.factor.argument] = Layout.dense(shape, units + order)
        return layouts

    def _recipe(self, weight: FactorMatrix) -> str | None:
        """None if the core would not take its fragments straight from memory."""
        if weight is self.rhs and self._byte_type:
            return recipe_for(self._byte_type)
        if self.core.reads_once and weight.port.element == self.element:
            return recipe_for(None)
        return recipe_for(self.element) if isinstance(self.element, ir.BF16Type) else None

    @cached_property
    def _byte_type(self) -> ir.Type | None:
        """In which the target can multiply these factors, once the weight is packed for that."""
        contraction, types = self.contraction, []
        if contraction.lhs.is_byte and integer_bits(contraction, contraction.rhs) == 8:
            types = [i(8)]
        elif is_e4m3(contraction, contraction.lhs) and is_e4m3(contraction, contraction.rhs):
            types = [ir.Float8E4M3FNType.get(), ir.Float8E4M3FNUZType.get()]
        is_short = known(contraction.size(contraction.k) <= _MOST_NARROW_TERMS)
        return next(filter(self.target.instruction, types), None) if is_short else None

    def further_counts(self) -> list[Size]:
        """Buffer loads count bytes, and their range is twice that limit."""
        padded = (matrix for matrix in (self.lhs, self.rhs) if matrix.is_padded_with_zeros)
        return [matrix.port.nbytes // 2 for matrix in padded if self.target.uses_buffer_loads]

    def wants_split(self) -> bool:
        if not atomics.can_split(self.site.kernel):
            return False
        problem = self._problem.at(lambda size: at_least(size, 1))
        whole, split = (best_tiling(problem, self.target, may) for may in (False, True))
        return cycles(split, self.target) + LAUNCH_CYCLES < 0.75 * cycles(whole, self.target)

    @cached_property
    def _depth(self) -> Numbers:
        """The loops of `k` in the order of a packed weight, or else of the activation's strides."""
        for matrix in (self.lhs, self.rhs):
            if matrix.fragments:
                return matrix.loops_of(matrix.fragments.depth)
        leader = self.rhs if self.lhs.port.is_weight else self.lhs
        return tuple(sorted(self.contraction.k, key=lambda number: -leader.stride(number)))

    @cached_property
    def _matrices(self) -> tuple[FactorMatrix, FactorMatrix]:
        """First the factor along whose rows the result is contiguous."""
        strides = self.site.results[0].layout.strides

        def stride(matrix: FactorMatrix) -> float:
            return typical(strides[matrix.rows.loops[-1]]) if matrix.rows.loops else inf

        return (self.lhs, self.rhs) if stride(self.lhs) < stride(self.rhs) else (self.rhs, self.lhs)

    @cached_property
    def _problem(self) -> ProductProblem:
        contraction, run = self.contraction, self.core.run
        nbytes = sum(itemsize(op.result.type.element_type) for op, *_ in self._statistics)
        pieces = maximum(0, *(box.pieces for *_, box in self._statistics))
        a, b = (
            Side(
                m.rows.pieces,
                is_packed=m.fragments is not None,
                loads=run // m.load_width(self._depth, run),
                row_run=m.row_run(self._depth, run),
                narrowing=1
                if m.fragments
                else max(itemsize(m.port.element) * run // ACCESS_BYTES, 1),
                sources=max(len(m.reads(self.site.kernel)), 2) if m.is_computed else 1,
                statistics_chunks=pieces if m is self.lhs else 0,
                statistics_bytes=nbytes if m is self.lhs else 0,
            )
            for m in self._matrices
        )
        batch, terms = contraction.size(contraction.batch), contraction.size(contraction.k)
        return ProductProblem(
            self.core,
            batch,
            (a, b),
            ceil_div(terms, run),
            has_open_depth=not isinstance(terms, int),
            has_wide_totals=drifts(contraction.op, terms)
            and not known(terms <= _MOST_NARROW_TERMS),
        )

    def alternatives(self) -> list[Alternative]:
        tuning, entries = Tuning(self.site), []
        for (emitter, chosen), runs in self._choices:
            tiling, label = (
                replace(chosen, problem=emitter._problem),
                tuning.label(chosen.problem, chosen),
            )
            emit = partial(emitter._emit, tiling)
            entries.append(Alternative(tiling.workgroups, tiling.threads, emit, runs, label))
        return (
            [self._prepared.entry(self.target, self._prepares), *entries]
            if self._prepares != 0
            else entries
        )

    def workspace_bytes(self) -> Size:
        return self._prepares * self._prepared.nbytes if self._prepares != 0 else 0

    @cached_property
    def _prepared(self) -> PreparedRows:
        return PreparedRows(self.lhs, self._statistics)

    @cached_property
    def _prepares(self) -> Size:
        """1 at the sizes at which an absorbed normalisation has a launch of its own."""
        if not self._statistics or not is_open(self.site.kernel.shape):
            return 0
        return sum(runs for (emitter, _), runs in self._choices if emitter is not self)

    @cached_property
    def _choices(self) -> list[tuple[_Choice, Size]]:
        problem, target = self._problem, self.target
        may_split, tuning = atomics.may_add_atomically(self.site), Tuning(self.site)
        sizes = [problem.batch, *(side.rows for side in problem.sides)]
        may_prepare = self._statistics and is_open(sizes)
        if_large = _AfterPreparation(self, self._prepared) if may_prepare else self

        def choose(estimate: Estimate) -> _Choice:
            emitter = if_large if prod(map(estimate, sizes)) > target.launch_elements else self
            estimated = emitter._problem.at(estimate)
            best = best_tiling(estimated, target, may_split)
            others = partial(candidates, estimated, target, may_split)
            return emitter, tuning.choose(estimated, best, others, partial(cycles, target=target))

        def cost(choice: _Choice, estimate: Estimate) -> float:
            emitter, tiling = choice
            own = cycles(replace(tiling, problem=emitter._problem.at(estimate)), target)
            if emitter is self:
                return own
            rows, (*_, box) = estimate(self.lhs.rows.pieces), self._statistics[0]
            return own + pass_cycles(
                rows * typical(box.pieces) * (1 + self.lhs.is_computed), target
            )

        return choose_by_work(sizes, target.card.units * _PLENTY_OF_RESULTS, choose, cost)

    def _row_statistics(self, group: Workgroup, first: Scalar, count: int) -> Statistics:
        return RowStatistics(group, self._statistics, self.lhs.rows, first, count)

    def _emit(self, tiling: Tiling, group: Workgroup) -> None:
        place, memory = self._place(tiling, group), group.shared_bytes(tiling.block_bytes)
        count = tiling.exchange.nbytes // itemsize(self.total_type)
        exchange = group.shared_view(memory, 0, count, self.total_type)
        side = self._matrices.index(self.lhs)
        rows = tiling.block(side).rows
        statistics = self._row_statistics(group, place.block[side] * rows, rows)
        scale = factor_scale(self.element) ** -2
        epilogue = Epilogue(group, tiling, place, self._matrices, exchange, statistics, scale)
        supplies = self._supplies(tiling, group, place, memory, statistics)
        loop = DepthLoop(group, tiling, place.first_step, supplies, self.total_type)
        epilogue.emit(loop.totals(statistics.compute, epilogue.start_loads))

    def _place(self, tiling: Tiling, group: Workgroup) -> WavePlace:
        evaluator, number, dies = group.evaluator, group.id, self.target.dies
        if dies > 1:
            # Gives each die, and so each L2 cache, a run of neighbouring blocks.
            die = number % dies
            number = die * (group.count // dies) + die.minimum(group.count % dies) + number / dies
        block = {}
        for side in (tiling.fast_side, 1 - tiling.fast_side):
            number, block[side] = evaluator.divide(number, tiling.blocks(side))
        batch = LoopBox.of(self.contraction.batch, self.contraction.extents)
        wave, (across, down) = group.wave(), tiling.waves
        return WavePlace(
            batch=batch.locate(evaluator, number / tiling.splits),
            block=(block[0], block[1]),
            first_step=number % tiling.splits * tiling.steps,
            wave=(wave % across, wave / across % down),
            slice=wave / (across * down),
        )

    def staged_supply(self, matrix: FactorMatrix) -> type[StagedSupply]:
        return StagedSupply

    def _supplies(
        self,
        tiling: Tiling,
        group: Workgroup,
        place: WavePlace,
        memory: ir.Value,
        statistics: Statistics,
    ) -> list[Supply]:
        supplies: list[Supply] = []
        offset, held = 0, held_as(self.element)
        for side, matrix in enumerate(self._matrices):
            common = group, tiling, place, side, matrix, self.element
            if matrix.fragments:
                supplies.append(PackedSupply(*common))
                continue
            nbytes = tiling.stages * tiling.block(side).nbytes
            lds = group.shared_view(memory, offset, nbytes // itemsize(held), held)
            supplies.append(self.staged_supply(matrix)(*common, self._depth, lds, statistics))
            offset += nbytes
        return supplies


class _AfterPreparation(AmdProductEmitter):
    """The same product, once its normalisation is in the workspace."""

    def __init__(self, whole: AmdProductEmitter, rows: PreparedRows) -> None:
        super().__init__(whole.site, whole.target, whole.contraction, (), (rows.matrix, whole.rhs))
        self._rows = rows

    def _row_statistics(self, group: Workgroup, first: Scalar, count: int) -> Statistics:
        return PreparedStatistics(group, self._rows)
