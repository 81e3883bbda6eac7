import csv
import random
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berth
from berth.packing import lower_bound, pack

HARD_PROBLEMS = Path(__file__).parents[3] / "shared" / "packing"


def buffer_lists(most):
    triples = st.tuples(st.integers(-3, 12), st.integers(0, 6), st.integers(0, 9))
    return st.lists(triples.map(lambda t: (t[0], t[0] + t[1], t[2])), max_size=most)


def checked_arena(buffers, **options):
    offsets = pack(buffers, **options)
    assert all(type(offset) is int and offset >= 0 for offset in offsets)
    pairs = zip(buffers, offsets, strict=True)
    boxes = sorted((s, e, at, at + size) for (s, e, size), at in pairs if s < e and size)
    live = []
    for box in boxes:
        live = [other for other in live if other[1] > box[0]]
        assert not any(other[2] < box[3] and box[2] < other[3] for other in live)
        live.append(box)
    return max((box[3] for box in boxes), default=0)


def smallest_arena(buffers):
    """Some order of dropping the buffers from above gives the best packing."""

    def dropped(order):
        heights = dict.fromkeys(range(-3, 20), 0)
        for start, end, size in order:
            top = max((heights[time] for time in range(start, end)), default=0) + size
            heights.update(dict.fromkeys(range(start, end), top))
        return max(heights.values())

    return min(map(dropped, permutations(buffers)))


def jigsaw(seed, pieces):
    """A rectangle of height 256, cut into pieces that fill it."""
    generator, buffers = random.Random(seed), [(0, 256, 256)]
    while len(buffers) < pieces:
        start, end, size = buffers.pop(generator.randrange(len(buffers)))
        if generator.random() < 0.5 and end - start > 1:
            cut = generator.randrange(start + 1, end)
            buffers += [(start, cut, size), (cut, end, size)]
        else:
            cut = generator.randint(0, size)
            buffers += [(start, end, part) for part in (cut, size - cut) if part]
    return buffers


@settings(derandomize=True, deadline=None, max_examples=200)
@given(buffer_lists(30), st.sampled_from([1, 64, 2**40]), st.sampled_from([0, 0.005]))
def test_live_buffers_are_apart_and_aligned(buffers, alignment, effort):
    buffers = [(start, end, size * alignment) for start, end, size in buffers]
    live = [sum(z for s, e, z in buffers if s <= time < e) for time in range(-3, 20)]
    assert checked_arena(buffers, effort=effort) >= lower_bound(buffers) == max(live)
    assert all(offset % alignment == 0 for offset in pack(buffers, effort=effort))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(buffer_lists(6))
def test_small_problems_are_solved_exactly(buffers):
    assert checked_arena(buffers, effort=0.005) == smallest_arena(buffers)


def test_search_fits_what_greedy_placement_does_not():
    problems = [jigsaw(seed, 80) for seed in range(10)]
    assert sum(checked_arena(buffers, effort=0) > 256 for buffers in problems) >= 5
    assert [checked_arena(buffers) for buffers in problems] == [256] * 10


def test_an_unfinished_search_is_repeatable():
    generator = random.Random(3)
    starts = [generator.randrange(60) for _ in range(150)]
    buffers = [(s, s + generator.randint(1, 30), generator.randint(1, 999)) for s in starts]
    # More buffers fill every step to the peak, which leaves no room for gaps.
    live = [sum(size for s, e, size in buffers if s <= time < e) for time in range(90)]
    buffers += [(time, time + 1, max(live) - size) for time, size in enumerate(live)]
    assert (
        lower_bound(buffers)
        < checked_arena(buffers, effort=0.02)
        <= checked_arena(buffers, effort=0)
    )
    assert pack(buffers, effort=0.02) == pack(iter(buffers), effort=0.02)


def test_no_search_starts_at_the_lower_bound(monkeypatch):
    monkeypatch.setattr("berth._packing.solver.Search", None)
    assert pack(np.array([(0, 2, 64), (1, 3, 64), (2, 4, 64)])) in ([0, 64, 0], [64, 0, 64])


def test_the_search_ends_when_the_bound_is_out_of_reach():
    buffers = [(0, 1, 4), (0, 1, 4), (1, 2, 2), (1, 2, 2), (1, 3, 4), (2, 4, 3), (3, 4, 3)]
    buffers += [(2, 5, 1), (3, 5, 1), (4, 6, 5), (4, 6, 1), (5, 6, 2)]
    assert (lower_bound(buffers), checked_arena(buffers, effort=1e9)) == (8, 9)


def test_a_long_chain_reaches_its_bound():
    generator = random.Random(0)
    buffers = [(step, step + 2, generator.randint(1, 1000)) for step in range(3000)]
    assert checked_arena(buffers, effort=0.1) == lower_bound(buffers)


@pytest.mark.skipif(not HARD_PROBLEMS.is_dir(), reason="needs MiniMalloc's problems")
@pytest.mark.parametrize("name", "ABFK")
def test_hard_problems_fit_their_capacity(name):
    with open(HARD_PROBLEMS / f"{name}.1048576.csv") as file:
        buffers = [(int(r["lower"]), int(r["upper"]), int(r["size"])) for r in csv.DictReader(file)]
    assert checked_arena(buffers) <= 1048576


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        (None, "triples"),
        ([(0, 1, 1), (0, 1)], "buffer 1 must be three whole numbers"),
        ([(0, 1, 1.5)], "buffer 0 must be three whole numbers"),
        ([7], "buffer 0 must be three whole numbers"),
        ([(2, 1, 8)], "ends before it starts"),
        ([(0, 1, -8)], "negative size"),
        ([(0, 1, 2**63)], "add up to more than"),
    ],
)
def test_bad_buffers_are_named(buffers, message):
    with pytest.raises(berth.InputError, match=message):
        pack(buffers)


@pytest.mark.parametrize("effort", [-1, float("nan"), float("inf"), "high"])
def test_bad_effort_is_refused(effort):
    with pytest.raises(berth.InputError, match="effort"):
        pack([], effort=effort)
