"""Overlap of strided layouts, against their addresses written out."""

import itertools
import random

import numpy as np

from berth._ir.layout import Layout
from berth.passes.memory._overlap import are_side_by_side, layouts_overlap


def addresses(layout):
    return {layout.offset + int(np.dot(at, layout.strides)) for at in np.ndindex(layout.shape)}


def random_slice(whole, chooser):
    ranges = []
    for size in whole.shape:
        start = chooser.randrange(size)
        ranges.append(range(start, chooser.randint(start + 1, size), chooser.choice([1, 1, 2])))
    return whole.sliced(
        [r.start for r in ranges], [len(r) for r in ranges], [r.step for r in ranges]
    )


def random_slices(seed, count):
    chooser = random.Random(seed)
    shapes = [chooser.choice([(4, 3, 5), (12, 5), (6, 10), (60,)]) for _ in range(count)]
    wholes = [
        Layout.dense(shape, chooser.sample(range(len(shape)), len(shape))) for shape in shapes
    ]
    return [random_slice(whole, chooser) for whole in wholes]


def test_overlap_is_exact():
    for seed in range(1000):
        a, b = random_slices(seed, 2)
        assert layouts_overlap(a, b) == bool(addresses(a) & addresses(b)), (a, b)


def test_layouts_that_are_side_by_side_are_disjoint():
    found = [s for seed in range(2000) if are_side_by_side(s := random_slices(seed, 3))]
    assert len(found) > 100
    for layouts in found:
        assert not any(addresses(a) & addresses(b) for a, b in itertools.combinations(layouts, 2))


def test_the_parts_of_a_concat_are_side_by_side_on_any_axis_and_in_any_order():
    for order, axis in itertools.product(itertools.permutations(range(3)), range(3)):
        whole = Layout.dense((5, 5, 5), order)
        parts = [
            whole.sliced(
                [start * (dim == axis) for dim in range(3)],
                [size if dim == axis else 5 for dim in range(3)],
                [1, 1, 1],
            )
            for start, size in ((2, 1), (0, 2), (3, 2))
        ]
        assert are_side_by_side(parts), (order, axis)
