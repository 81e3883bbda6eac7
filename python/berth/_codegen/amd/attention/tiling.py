"""How attention is shared out among workgroups and waves, chosen by a rough count of cycles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

from ...._sizes import Shape, Size, ceil_div, indicator, known, maximum, minimum
from ..alternatives import Estimate
from ..cores import Core
from ..instructions import TILE
from ..targets import ACCESS_BYTES, SIMDS, Target

_MAX_THREADS = 256
# For one tile of queries, which leaves only the keys to share out.
_MAX_THREADS_FOR_KEYS = 1024
# Of a lane's 256 registers. The rest cover the error of the estimate.
_REGISTER_BUDGET = 200
_MAX_QUERY_REGISTERS = 64
_MAX_VALUE_TILES = 16

MOST_SPLITS = 32  # a wave has a lane for each
_FEWEST_KEYS_TO_SPLIT = 1024  # since joining takes a launch
_KEYS_OF_A_SPLIT = 256  # at least

_SOFTMAX_FLOPS = 24  # per score, counting each instruction as an FMA
_LDS_BYTES_PER_CYCLE = 128
_CACHE_BYTES_PER_CYCLE = 32
_ROUND_LATENCY = 800  # cycles spent on barriers, shuffles and LDS, per block of keys
_MEMORY_LATENCY = 600
_MERGE_LATENCY = 100  # per tile that waves exchange


@dataclass(frozen=True)
class AttentionProblem:
    """A tiling is chosen for one whose open sizes have been estimated, and serves any others."""

    batches: Size
    queries: Size  # of all the `members`
    keys: Size
    depth: Size  # of a query and a key
    values: Size  # elements of a value
    loads_vectors: bool  # whether the keys and the values lie in runs of four elements
    has_open_depth: bool = False  # then neither queries nor keys are sure to fit anywhere
    loads_bias_singly: bool = False
    has_bias_by_query: bool = False
    members: int = 1  # heads that share their keys and values: the last dimension of the batch
    narrowing: int = 1  # how many times wider the operands are than the factors
    units: int = 1  # of the GPU

    def batch_of(self, result: Shape) -> Shape:
        return result[: -3 if self.members > 1 else -2]

    @cached_property
    def is_split(self) -> Size:
        """1 if a few queries would leave most of the GPU idle for many keys, and otherwise 0."""
        if known(self.keys <= self.queries):
            return 0
        has_few = indicator(self.queries <= TILE) * indicator(2 * self.batches <= self.units)
        return has_few * indicator(self.keys >= _FEWEST_KEYS_TO_SPLIT)

    @cached_property
    def splits(self) -> Size:
        """How many workgroups take the blocks of keys in turn."""
        wanted = minimum(self.keys // _KEYS_OF_A_SPLIT, self.units // maximum(self.batches, 1))
        return maximum(self.is_split * minimum(wanted, MOST_SPLITS), 1)

    def at(self, estimate: Estimate) -> "AttentionProblem":
        sizes = map(estimate, (self.batches, self.queries, self.keys, self.depth, self.values))
        batches, queries, keys, depth, values = sizes
        return replace(
            self, batches=batches, queries=queries, keys=keys, depth=depth, values=values
        )


@dataclass(frozen=True)
class AttentionTiling:
    """A workgroup takes a block of queries and of the values' elements, and loops over the keys.

    Its waves split the queries, and each block of keys. The tiles are those of one wave.
    """

    sizes: AttentionProblem
    core: Core
    query_waves: int
    key_waves: int
    query_tiles: int
    key_tiles: int
    value_tiles: int
    # Without these, the fragments come straight from global memory.
    stages_keys: bool
    stages_queries: bool

    @property
    def threads(self) -> int:
        return self.query_waves * self.key_waves * self.core.wave_size

    @property
    def block_queries(self) -> int:
        return self.query_waves * self.query_tiles * TILE

    @property
    def block_keys(self) -> int:
        return self.key_waves * self.key_tiles * TILE

    @property
    def block_values(self) -> int:
        return self.value_tiles * TILE

    @property
    def query_blocks(self) -> Size:
        return ceil_div(self.sizes.queries, self.block_queries)

    @property
    def key_blocks(self) -> Size:
        return ceil_div(self.sizes.keys, self.block_keys)

    @property
    def value_blocks(self) -> Size:
        return ceil_div(self.sizes.values, self.block_values)

    @property
    def workgroups(self) -> Size:
        return self.sizes.batches * self.query_blocks * self.value_blocks * self.sizes.splits

    @property
    def depth_steps(self) -> Size:
        return ceil_div(self.sizes.depth, self.core.step * self.core.run)

    @property
    def depth_chunks(self) -> Size:
        return self.depth_steps * self.core.step

    @property
    def wave_key_chunks(self) -> int:
        return self.key_tiles * TILE // self.core.run

    @property
    def holds_queries(self) -> bool:
        """Whether a wave keeps its queries in registers."""
        may_hold = self.core.reads_once and not self.sizes.has_open_depth
        return may_hold and self._query_registers <= _MAX_QUERY_REGISTERS

    @property
    def holds_weights(self) -> bool:
        """Whether each lane computes just the softmax weights that it needs as a factor."""
        inputs = len(self.core.b_chunks(0)) * self.core.run * self.core.wave_size
        return inputs == TILE * self.core.step * self.core.run

    @property
    def _query_registers(self) -> int:
        return self.query_tiles * int(self.depth_steps) * len(self.core.b_chunks(0)) * 4

    @property
    def _staged_bytes(self) -> int:
        """Per block of keys."""
        chunks = self.block_values * self.block_keys // self.core.run
        return (chunks + self.stages_keys * self.block_keys * int(self.depth_chunks)) * ACCESS_BYTES

    @property
    def lds_bytes(self) -> int:
        chunks = self.stages_queries * self.block_queries * int(self.depth_chunks)
        if not self.holds_weights:
            chunks += self.block_queries * self.block_keys // self.core.run
        if self.sizes.has_bias_by_query:  # each wave shares five words in the search for masks
            chunks += 2 * self.query_waves * self.key_waves
        # The merge exchanges every total, and two floats for each of a lane's queries.
        merged = self.block_queries * self.key_waves * (self.block_values + 2 * 4) * 4
        return self._staged_bytes + chunks * ACCESS_BYTES + merged * (self.key_waves > 1)

    @property
    def registers(self) -> int:
        """An estimate. Each score has a bias, and what is staged has two addresses."""
        tiles = self.query_tiles * (self.value_tiles + 2 * self.key_tiles)
        tiles += self.query_tiles * self.key_tiles * self.sizes.loads_bias_singly
        totals = tiles * TILE * TILE // self.core.wave_size
        staged = self._staged_bytes // 4 // self.threads * 5 // 2
        if not self.sizes.loads_vectors:
            staged = staged * self.core.run * 3 // 10  # a register or more for each element
        else:
            staged = staged * (3 + 2 * self.sizes.narrowing) // 5
        fragments = max(self.key_tiles, self.value_tiles) * len(self.core.a_chunks(0)) * 4
        queries = self.holds_queries * self._query_registers
        return totals + staged + min(fragments, 64) + queries

    def cycles(self, target: Target) -> float:
        core, waves = self.core, self.query_waves * self.key_waves
        depth_steps = int(self.depth_steps)
        key_blocks = int(ceil_div(self.key_blocks, self.sizes.splits))
        fragments = self.key_tiles * depth_steps
        fragments += self.value_tiles * self.wave_key_chunks // core.step
        softmax = self.key_tiles * TILE * TILE * _SOFTMAX_FLOPS / target.vector_flops
        computing = self.query_tiles * (fragments * core.cycles + softmax)
        fragment_bytes = len(core.a_chunks(0)) * core.wave_size * ACCESS_BYTES
        moving = waves * fragments * fragment_bytes / _LDS_BYTES_PER_CYCLE
        moving += self._staged_bytes / _CACHE_BYTES_PER_CYCLE
        unstaged = self.key_tiles * (not self.stages_keys)
        unstaged += self.query_tiles * (not self.holds_queries and not self.stages_queries)
        moving += waves * unstaged * depth_steps * fragment_bytes / _CACHE_BYTES_PER_CYCLE

        per_unit = ceil_div(int(self.workgroups), target.card.units)
        resident = target.resident_workgroups(self.threads, self.registers + 24, self.lds_bytes)
        computing, moving = computing * ceil_div(per_unit * waves, SIMDS), moving * per_unit
        merging = (self.key_waves > 1) * self.query_tiles * (self.value_tiles + 2) * _MERGE_LATENCY
        # Fragments from global memory are not loaded ahead; a rolled loop waits at every step.
        stalls = bool(unstaged) * (1 if self.holds_queries else depth_steps)
        latency = _ROUND_LATENCY + stalls * _MEMORY_LATENCY
        waiting = (key_blocks * latency + merging) * ceil_div(per_unit, resident)
        # The matrix cores and the memory pipes overlap, but never fully.
        return key_blocks * (max(computing, moving) + min(computing, moving) / 4) + waiting


@cache
def choose_tiling(sizes: AttentionProblem, core: Core, target: Target) -> AttentionTiling:
    def rank(tiling: AttentionTiling) -> tuple[int, float, int]:
        """A few queries wait for memory, and each block of the values reads all keys again."""
        readings = int(tiling.value_blocks) if sizes.queries <= TILE else 1
        return readings, tiling.cycles(target), tiling.threads

    return min(candidates(sizes, core, target), key=rank)


def candidates(sizes: AttentionProblem, core: Core, target: Target) -> Iterator[AttentionTiling]:
    """Those that fit. One always does, as the operands need not pass through LDS whole."""
    all_tiles = ceil_div(int(sizes.values), TILE)
    fewest_blocks = ceil_div(all_tiles, _MAX_VALUE_TILES)
    value_tiles = sorted({ceil_div(all_tiles, fewest_blocks * n) for n in (1, 2, 4, 8)})
    query_waves, query_tiles, key_waves, key_tiles = (1, 2, 4, 8), (1, 2), [1, 2, 4], (1, 2, 4)
    most_threads = _MAX_THREADS
    if sizes.queries <= TILE:
        key_waves, most_threads = [*key_waves, 8, 16], _MAX_THREADS_FOR_KEYS
    staging = [(False, False)] + [(True, False), (True, True)] * (not sizes.has_open_depth)
    shapes = product(query_waves, key_waves, query_tiles, key_tiles, value_tiles)
    tilings = (
        AttentionTiling(sizes, core, *shape, *stages) for shape in shapes for stages in staging
    )
    return (
        tiling
        for tiling in tilings
        if tiling.threads <= most_threads
        and tiling.wave_key_chunks % core.step == 0
        and not (tiling.stages_queries and tiling.holds_queries)
        and tiling.registers <= _REGISTER_BUDGET * target.register_share(tiling.threads)
        and tiling.lds_bytes <= target.workgroup_lds_bytes
    )
