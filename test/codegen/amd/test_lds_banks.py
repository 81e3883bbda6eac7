"""No access of a product's main loop makes two lanes meet in an LDS bank.

LDS serves a 16-byte access of a wave in phases. Only lanes of one phase can conflict, and lanes
that read the same address don't.
"""

from itertools import product

import pytest
from mlir import ir

from berth._codegen.amd.cores import core_for
from berth._codegen.amd.lds_tile import LdsTile
from berth._codegen.amd.targets import TARGETS


def phases(*quads):
    """Each argument lists the groups of four lanes, among the first 32, that one phase serves."""
    return [
        [half + 4 * quad + lane for quad in phase for lane in range(4)]
        for half in (0, 32)
        for phase in quads
    ]


IN_ORDER = phases((0, 1), (2, 3), (4, 5), (6, 7))
CROSSED = phases((0, 5), (1, 4), (2, 7), (3, 6))
CROSSED_64_BANKS = phases((0, 3, 5, 6), (1, 2, 4, 7))
TILES = [LdsTile(*size) for size in product((16, 32, 128), (4, 8, 64), (False, True))]


def conflicts(slots, schedule):
    """How many lanes have to wait. A phase of `n` lanes has `n` slots of four banks."""
    total = 0
    for phase in (phase for phase in schedule if phase[-1] < len(slots)):
        distinct = {slots[lane] for lane in phase}
        total += len(distinct) - len({slot % len(phase) for slot in distinct})
    return total


def cores(target):
    with ir.Context():
        elements = [ir.F32Type.get()] + [ir.F16Type.get()] * ("f16" in target.matrix)
        return [core_for(target, element) for element in elements]


def test_the_count_sees_a_tile_without_the_swizzle():
    row_major = [row * 8 for row in range(16)] * 4
    assert conflicts(row_major, CROSSED) == 56


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_every_chunk_has_its_own_slot(tile):
    slots = [tile.slot(row, chunk) for row in range(tile.rows) for chunk in range(tile.chunks)]
    assert sorted(slots) == list(range(tile.rows * tile.chunks))


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_staging_writes_in_either_order(tile):
    numbers = range(tile.rows * tile.chunks)
    along_k = [tile.slot(*divmod(number, tile.chunks)) for number in numbers]
    along_rows = [tile.slot(number % tile.rows, number // tile.rows) for number in numbers]
    for slots, first in product((along_k, along_rows), numbers[::64]):
        assert conflicts(slots[first : first + 64], IN_ORDER) == 0


@pytest.mark.parametrize(("rows", "run"), [(16, 2), (32, 4), (128, 2), (128, 4), (128, 8)])
def test_staging_writes_of_threads_that_transpose_several_rows(rows, run):
    tile, across = LdsTile(rows, 8, is_twisted=True), rows // run
    for row, first in product(range(run), range(0, across * tile.chunks, 64)):
        threads = range(first, first + 64)
        slots = [tile.slot(thread % across * run + row, thread // across) for thread in threads]
        assert conflicts(slots, IN_ORDER) == 0


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_cores_read_factors_and_write_totals(target):
    reads = [IN_ORDER, CROSSED] + [CROSSED_64_BANKS] * (target.card.family == "CDNA4")
    lanes = range(target.wave_size)
    for core, tile in product(cores(target), TILES):
        accesses = [
            (core.a_chunks, core.step, reads),
            (core.b_chunks, core.step, reads),
            (core.total_chunks, 4, [IN_ORDER]),
        ]
        for chunks_of, step, schedules in accesses:
            instructions = list(zip(*map(chunks_of, lanes), strict=True))
            for places, first in product(instructions, range(0, tile.chunks, step)):
                slots = [tile.slot(row, first + chunk) for row, chunk in places]
                assert not any(conflicts(slots, schedule) for schedule in schedules), (core, tile)
