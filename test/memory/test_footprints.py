"""The verifier's run-length history agrees with an array that has a cell for each address."""

import random

import numpy as np

from berth._ir.layout import Layout
from berth.passes.memory._verifier.footprints import Footprint

SIZE = 720


def random_layout(rng):
    """A slice of some reshape of a part of the buffer, so that periods and phases differ."""
    shape = [rng.choice([1, 2, 3, 4, 5, 6, 7]) for _ in range(rng.randint(1, 3))]
    shape.insert(0, rng.randint(1, SIZE // np.prod(shape)))
    whole = Layout.dense(shape).at_offset(rng.randint(0, SIZE - np.prod(shape)))
    cuts = [
        range(rng.randrange(n), n, rng.choice([1, 1, 2, 3]))[: rng.randint(1, n)]
        if rng.random() < 0.5
        else range(n)
        for n in shape
    ]
    return whole.sliced([c.start for c in cuts], [*map(len, cuts)], [c.step for c in cuts])


def addresses(layout):
    return layout.offset + np.tensordot(layout.strides, np.indices(layout.shape), 1).ravel()


def test_each_address_has_its_last_write():
    for seed in range(150):
        rng, cells = random.Random(seed), np.full(SIZE, -1)
        history = Footprint(0, SIZE).blank_history()
        for write in range(6):
            written, read, excused = (random_layout(rng) for _ in range(3))
            cells[addresses(written)] = write
            history = history.after(Footprint.whole(written), write)
            rest = np.setdiff1d(addresses(read), addresses(excused))
            found = history.overwriter(Footprint.whole(read), -1, [Footprint.whole(excused)])
            assert (-1 if found is None else found) == cells[rest].max(initial=-1), seed
        for address in rng.sample(range(SIZE), 40):
            assert history.overwriter(Footprint(address, 1), -2) == cells[address], seed


def test_overlapping_and_covering_are_exact():
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        layouts = [random_layout(rng) for _ in range(4)]
        (first, *others), (own, *theirs) = map(Footprint.whole, layouts), map(addresses, layouts)
        outcome = first.overlaps(others[0]), first.is_covered_by(others)
        assert outcome == (np.isin(own, theirs[0]).any(), np.isin(own, np.hstack(theirs)).all())
        outcomes.add(outcome)
    assert len(outcomes) == 4
