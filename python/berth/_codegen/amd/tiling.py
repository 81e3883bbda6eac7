"""The cost model that cuts a product into tiles for workgroups and waves.

It counts the cycles of the busiest unit from what limits each step of the loop over `k`: memory
latency, the multipliers, LDS or the L2 cache. It only has to rank tilings. Its constants are
round figures for this family of GPUs, and have not been fitted to a measurement.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

from ..._sizes import Size, ceil_div, typical
from .alternatives import Estimate
from .atomics import MOST_PARTS
from .cores import Core
from .instructions import TILE
from .lds_tile import LdsTile
from .statistics import UNROLLED_PIECES
from .targets import ACCESS_BYTES, SIMDS, Target

_MEMORY_LATENCY = 700  # in cycles, as are the next two
_BARRIER_LATENCY = 150  # with the write to LDS before it, and the read after it
LAUNCH_CYCLES = 6000
_LDS_BYTES_PER_CYCLE = 128  # in a unit, as are the next two
_L2_BYTES_PER_CYCLE = 32
_ADDRESSES_PER_CYCLE = 4
_UNHIDDEN = 0.25  # the share of the work that fails to overlap with other work

_MOST_WAVES = 8
_MOST_LOADS = 32  # in flight: each may have a mask, in scalar registers
_MOST_UNROLLED = 128  # matrix instructions in one step: more only lengthens the compile
_MOST_STEPS_UNROLLED = 12
_CHUNK_REGISTERS = ACCESS_BYTES // 4
_STATISTICS_REGISTERS = 2 * _CHUNK_REGISTERS  # narrow elements are kept widened
_NORMALIZING_FLOPS = 24  # for an element, counting each instruction as a packed FMA
_SMALLEST_EXCHANGE_BYTES = 16 << 10


@dataclass(frozen=True)
class Side:
    """A factor, as a matrix with `k` along its rows."""

    rows: Size
    is_packed: bool  # and so goes straight to registers, not through LDS
    loads: int  # instructions for a chunk
    row_run: int = 1  # how many neighbouring rows one instruction could load instead
    narrowing: int = 1  # how many times wider its elements are in memory than in the core
    sources: int = 1  # tensors that are loaded; if it is computed, more than one
    statistics_chunks: Size = 0  # that a workgroup reads for each row, to normalise it
    statistics_bytes: int = 0  # that it then keeps for each row


@dataclass(frozen=True)
class ProductProblem:
    """The result is contiguous along the rows of side 0, a core's `a`, if along any.

    A tiling is chosen for a problem whose open sizes have been estimated, and serves any others.
    """

    core: Core
    batch: Size
    sides: tuple[Side, Side]
    chunks: Size  # of k
    has_open_depth: bool = False
    has_wide_totals: bool = False  # in f64, beside those of the core

    def at(self, estimate: Estimate) -> "ProductProblem":
        a, b = (
            replace(s, rows=estimate(s.rows), statistics_chunks=typical(s.statistics_chunks))
            for s in self.sides
        )
        return replace(self, batch=estimate(self.batch), sides=(a, b), chunks=estimate(self.chunks))


@dataclass(frozen=True)
class Tiling:
    """Pairs have an entry for each side."""

    problem: ProductProblem
    tiles: tuple[int, int]  # of 16 rows, in a wave
    waves: tuple[int, int]
    slices: int  # groups of waves that take different k, and add their totals up in LDS
    depth: int  # chunks of k that a wave takes in a step
    splits: int = 1  # workgroups that take different k, and add their totals atomically
    ahead: int = 1  # steps whose loads are in flight at once; if several, the loop is unrolled
    fast_side: int = 0  # along which neighbouring workgroups lie, and share the other factor

    @cached_property
    def wave_count(self) -> int:
        return self.waves[0] * self.waves[1] * self.slices

    @cached_property
    def threads(self) -> int:
        return self.wave_count * self.problem.core.wave_size

    def block(self, side: int) -> LdsTile:
        """What a workgroup takes of a factor in one step."""
        return self._blocks[side]

    @cached_property
    def _blocks(self) -> list[LdsTile]:
        rows = (TILE * tiles * waves for tiles, waves in zip(self.tiles, self.waves, strict=True))
        return [
            LdsTile(count, self.slices * self.depth, is_twisted=side.row_run > 1)
            for count, side in zip(rows, self.problem.sides, strict=True)
        ]

    def blocks(self, side: int) -> Size:
        return ceil_div(self.problem.sides[side].rows, TILE * self.tiles[side] * self.waves[side])

    @property
    def workgroups(self) -> Size:
        return self.problem.batch * self.blocks(0) * self.blocks(1) * self.splits

    @cached_property
    def steps(self) -> Size:
        return ceil_div(self.problem.chunks, self.slices * self.depth * self.splits)

    @property
    def stages(self) -> int:
        """With two copies of a block in LDS, a step needs only one barrier."""
        return 1 if self.steps == 1 and not self.problem.has_open_depth else 2

    @cached_property
    def staging_bytes(self) -> int:
        staged = (n for n, side in enumerate(self.problem.sides) if not side.is_packed)
        return self.stages * sum(self.block(side).nbytes for side in staged)

    @cached_property
    def exchange(self) -> LdsTile:
        """Where the totals meet, in as few rounds as need no more LDS than the factors did."""
        chunks = self.block(0).rows // self.problem.core.total_run
        rows, room = self.block(1).rows, max(self.staging_bytes, _SMALLEST_EXCHANGE_BYTES)
        while rows > TILE * self.waves[1] and LdsTile(rows * self.slices, chunks).nbytes > room:
            rows //= 2
        return LdsTile(rows * self.slices, chunks)

    @property
    def rounds(self) -> int:
        return self.block(1).rows * self.slices // self.exchange.rows

    @property
    def block_bytes(self) -> int:
        """Of LDS, which holds first the factors and then the totals."""
        return max(self.staging_bytes, self.exchange.nbytes)

    @property
    def lds_bytes(self) -> int:
        sides = enumerate(self.problem.sides)
        return self.block_bytes + sum(s.statistics_bytes * self.block(n).rows for n, s in sides)

    def fragment_chunks(self, side: int) -> int:
        """How many chunks of a factor a lane multiplies in one step of the core."""
        return self.tiles[side] * self.problem.core.chunk_counts[side]

    def loaded_chunks(self, side: int) -> int:
        """By each thread in a step."""
        return self._loaded_chunks[side]

    @cached_property
    def _loaded_chunks(self) -> list[int]:
        return [
            self.fragment_chunks(number) * self.depth // self.problem.core.step
            if side.is_packed
            else self.block(number).nbytes // (ACCESS_BYTES * self.threads)
            for number, side in enumerate(self.problem.sides)
        ]

    def row_run(self, side: int) -> int:
        """How many neighbouring rows a thread loads at once, and transposes in its registers."""
        most = min(self.loaded_chunks(side), self.block(side).rows // 8)
        return min(self.problem.sides[side].row_run, most)

    def loads(self, side: int) -> int:
        """Instructions, of each thread in a step."""
        return self.loaded_chunks(side) * self.problem.sides[side].loads // self.row_run(side)

    def statistics_loads(self, side: int) -> int:
        """Of each thread."""
        chunks = self.problem.sides[side].statistics_chunks * self.block(side).rows
        return int(ceil_div(chunks, self.threads))

    @cached_property
    def registers(self) -> int:
        """An estimate, per lane."""
        core = self.problem.core
        totals = self.tiles[0] * self.tiles[1] * len(core.total_chunks(0)) * _CHUNK_REGISTERS
        count = 24 + totals * (3 if self.problem.has_wide_totals else 1)
        for number, side in enumerate(self.problem.sides):
            loaded = self.loaded_chunks(number) * _CHUNK_REGISTERS
            if side.is_packed:
                count += loaded * (self.ahead + (self.stages > 1))
            else:
                count += self.fragment_chunks(number) * _CHUNK_REGISTERS
                loads = self.loads(number)
                count += max(loads, loaded * side.narrowing) * self.ahead * side.sources + 3 * loads
            count += min(self.statistics_loads(number), UNROLLED_PIECES) * _STATISTICS_REGISTERS
        return count


def cycles(tiling: Tiling, target: Target) -> float:
    problem, core, steps = tiling.problem, tiling.problem.core, int(tiling.steps)
    queued = int(ceil_div(tiling.workgroups, target.card.units))
    room = target.resident_workgroups(tiling.threads, tiling.registers, tiling.lds_bytes)
    resident = min(queued, room)
    core_steps = tiling.depth // core.step

    multiplying = tiling.tiles[0] * tiling.tiles[1] * core_steps * core.cycles
    lds_chunks = addresses = fetched = statistics = 0
    normalizing = core.run * _NORMALIZING_FLOPS * target.wave_size // target.vector_flops  # a chunk
    for number, side in enumerate(problem.sides):
        loaded = tiling.loaded_chunks(number)
        addresses += tiling.threads * tiling.loads(number) * side.sources
        multiplying += loaded * normalizing * (side.sources > 1)
        statistics += tiling.statistics_loads(number)
        fetched += tiling.block(number).nbytes * side.narrowing
        if not side.is_packed:
            lds_chunks += tiling.threads * (loaded + tiling.fragment_chunks(number) * core_steps)
    computing = multiplying * ceil_div(resident * tiling.wave_count, SIMDS)
    staging = resident * lds_chunks * ACCESS_BYTES / _LDS_BYTES_PER_CYCLE
    loading = resident * max(fetched / _L2_BYTES_PER_CYCLE, addresses / _ADDRESSES_PER_CYCLE)

    # A loop over the core's steps waits for LDS in each of them.
    waiting = 0 if core.reads_once else core_steps * _BARRIER_LATENCY
    latency = _MEMORY_LATENCY * (ceil_div(steps, tiling.ahead) - 1) / max(steps - 1, 1)
    alone = max(latency, multiplying + waiting) + _BARRIER_LATENCY
    busy = max(computing, staging, loading)
    step = max(alone, busy) + _UNHIDDEN * (computing + staging + loading + latency / resident)
    # The first loads and the last multiplications have nothing to overlap with.
    ends = _MEMORY_LATENCY + loading + _BARRIER_LATENCY + max(computing, staging)
    ends += statistics * normalizing * ceil_div(resident * tiling.wave_count, SIMDS)
    ends += 2 * _MEMORY_LATENCY * (max(statistics - 1, 0) // UNROLLED_PIECES)
    exchanged = resident * 2 * tiling.exchange.nbytes / _LDS_BYTES_PER_CYCLE
    epilogue = _MEMORY_LATENCY + tiling.rounds * (_BARRIER_LATENCY + exchanged)
    if tiling.splits > 1:
        epilogue += resident * tiling.block(0).rows * tiling.block(1).rows + 4 * tiling.splits
    return queued / resident * ((steps - 1) * step + ends + epilogue)


def pass_cycles(chunks: int, target: Target) -> float:
    """Of a launch that only moves so many."""
    return LAUNCH_CYCLES + chunks * ACCESS_BYTES / (_L2_BYTES_PER_CYCLE * target.card.units)


@cache
def best_tiling(problem: ProductProblem, target: Target, may_split: bool = False) -> Tiling:
    return min(candidates(problem, target, may_split), key=lambda tiling: cycles(tiling, target))


def candidates(problem: ProductProblem, target: Target, may_split: bool) -> Iterator[Tiling]:
    """All that fit the target, except those of which half or more would lie outside the problem."""

    def cuts(side: Side) -> list[tuple[int, int]]:
        pairs = product((1, 2, 4, 8), (1, 2, 4))
        return [(t, w) for t, w in pairs if t * w == 1 or t * w * TILE < 2 * side.rows]

    depths = [
        (slices, depth)
        for slices, depth in product((1, 2, 4, 8), (4, 8, 16))
        if slices * depth == 4 or slices * depth < 2 * problem.chunks
    ]
    fast_side = 1 if problem.sides[1].rows < problem.sides[0].rows else 0
    for (a_tiles, a_waves), (b_tiles, b_waves) in product(*map(cuts, problem.sides)):
        for slices, depth in depths:
            if a_waves * b_waves * slices > _MOST_WAVES:
                continue
            shape = (problem, (a_tiles, b_tiles), (a_waves, b_waves), slices, depth)
            whole = Tiling(*shape, fast_side=fast_side)
            if not _fits(whole, target):
                continue
            yield whole
            yield from _furthest_ahead(whole, target)
            splits = min(target.card.units // int(whole.workgroups), int(whole.steps), MOST_PARTS)
            if may_split and splits > 1:
                yield replace(whole, splits=splits)


def _furthest_ahead(tiling: Tiling, target: Target) -> Iterator[Tiling]:
    """The same tiles in an unrolled loop that waits for memory as seldom as it can, if any fits."""
    problem, steps = tiling.problem, int(tiling.steps)
    if problem.has_open_depth or problem.has_wide_totals or not problem.core.reads_once:
        return
    if steps > _MOST_STEPS_UNROLLED or steps * _instructions(tiling) > 2 * _MOST_UNROLLED:
        return
    for ahead in sorted({ceil_div(steps, waits) for waits in range(1, steps)}, reverse=True):
        if _fits(unrolled := replace(tiling, ahead=int(ahead)), target):
            yield unrolled
            return


def _instructions(tiling: Tiling) -> int:
    """That multiply, in one step."""
    core = tiling.problem.core
    return tiling.tiles[0] * tiling.tiles[1] * core.instructions * tiling.depth // core.step


def _fits(tiling: Tiling, target: Target) -> bool:
    return (
        (_instructions(tiling) <= _MOST_UNROLLED or not tiling.problem.core.reads_once)
        and all(tiling.loaded_chunks(side) for side in (0, 1))
        and (tiling.loads(0) + tiling.loads(1)) * tiling.ahead <= _MOST_LOADS
        and tiling.registers <= target.register_budget * target.register_share(tiling.threads)
        and tiling.lds_bytes <= target.workgroup_lds_bytes
    )
