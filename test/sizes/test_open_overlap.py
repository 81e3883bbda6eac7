"""What the memory passes prove of layouts with open sizes, against their addresses in runs."""

import itertools
import random

import numpy as np

from berth._ir.layout import Layout
from berth._sizes import Axis, Dimension, Dims, evaluate, named
from berth.passes.memory._overlap import are_side_by_side, layouts_overlap

a, b = named("a"), named("b")
DIMS = Dims([Dimension("a", Axis(0, 0), typical=1), Dimension("b", Axis(0, 1), typical=3)])


def addresses(layout, values):
    shape, strides = (
        [evaluate(n, values) for n in each] for each in (layout.shape, layout.strides)
    )
    return {evaluate(layout.offset, values) + int(np.dot(at, strides)) for at in np.ndindex(*shape)}


def part(whole, axis, start, size):
    starts, shape = [0, 0, 0], list(whole.shape)
    starts[axis], shape[axis] = start, size
    return whole.sliced(starts, shape, [1, 1, 1])


def test_the_parts_of_a_concat_are_apart_on_any_axis_and_in_any_order():
    with DIMS.active():
        for order, axis in itertools.product(itertools.permutations(range(3)), range(3)):
            shape = [a, 2, b]
            shape[axis] = a + b + 2
            whole = Layout.dense(shape, order)
            parts = [part(whole, axis, *cut) for cut in ((a + 2, b), (0, a), (a, 2))]
            assert are_side_by_side(parts), (order, axis)
            assert not any(itertools.starmap(layouts_overlap, itertools.combinations(parts, 2)))


def test_layouts_that_are_proved_apart_are_so_at_every_size():
    chooser, proved = random.Random(0), 0
    cuts = [0, 1, a, a + 1, b, a + b]
    with DIMS.active():
        for _ in range(400):
            whole = Layout.dense([2 * (a + b + 1)] * 2 + [2], chooser.sample(range(3), 3))
            axes = chooser.choice([(0, 0), (1, 1), (0, 1)])
            pair = [part(whole, axis, chooser.choice(cuts), chooser.choice(cuts)) for axis in axes]
            if are_side_by_side(pair) or not layouts_overlap(*pair):
                proved += 1
                for sizes in ((0, 1), (1, 0), (1, 2), (2, 1)):
                    values = dict(zip("ab", sizes, strict=True))
                    assert not addresses(pair[0], values) & addresses(pair[1], values), pair
    assert proved > 100
