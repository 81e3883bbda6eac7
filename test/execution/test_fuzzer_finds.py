"""Graphs on which the fuzzer found a fault, shrunk. Each is compiled once for all its feeds."""

import numpy as np
import pytest

import berth
from support.graphs import assert_close, normal, open_session, parse_model, run_onnxruntime

pytestmark = pytest.mark.parametrize("target", ["cpu", "gfx942"])


def assert_feeds_match(model, target, *feeds):
    """A tuple in a feed stands for normal values of that shape."""
    with open_session(berth.compile(model, target=target), target) as session:
        for given in feeds:
            feed = {
                n: normal(*v, seed=len(n)) if isinstance(v, tuple) else v for n, v in given.items()
            }
            expected = run_onnxruntime(model, feed)
            for actual, wanted in zip(session.run(None, feed), expected, strict=True):
                assert_close(actual, wanted)


def test_sum_of_one_term_in_place(target):
    model = parse_model(
        """g (int64[6, 4] x) => (int64[6, 1] y) {
            least, place = TopK <largest = 0> (x, one)
            product = MatMul (place, W)
            y = Add (product, place)
        }""",
        one=[1],
        W=[[-7]],
    )
    assert_feeds_match(model, target, {"x": np.argsort(normal(6, 4))})


def test_slice_that_clamps_at_both_ends(target):
    model = parse_model(
        "g (float[a, b, c] x) => (float[a, ?, c] y) { y = Slice (x, three, four, one) }",
        three=[3],
        four=[4],
        one=[1],
    )
    assert_feeds_match(model, target, {"x": (2, 5, 3)}, {"x": (2, 2, 3)})


def test_axes_that_share_a_name_but_differ_where_one_must_equal_a_third(target):
    model = parse_model(
        """g (float[m] a, float[n] b, float[n] c) => (float[2, ?] pair, float[?] negated) {
            row = Unsqueeze (a, zero)
            other = Unsqueeze (c, zero)
            pair = Concat <axis = 0> (row, other)
            negated = Neg (b)
        }""",
        zero=[0],
    )
    assert_feeds_match(model, target, {"a": (3,), "b": (5,), "c": (3,)})


def test_reshape_of_an_empty_input_whose_size_limits_another(target):
    model = parse_model(
        """g (float[3, n] x, int64[2, m] at) => (float[2, ?] picked, float[?, ?] y) {
            picked = GatherElements (x, at)
            last = Shape <start = 1> (x)
            to = Concat <axis = 0> (last, rest)
            y = Reshape (x, to)
        }""",
        rest=[-1],
    )
    feeds = ({"x": (3, n), "at": np.ones((2, n), np.int64)} for n in (4, 0))
    assert_feeds_match(model, target, *feeds)


def test_axes_that_share_a_name_but_can_never_be_equal(target):
    model = parse_model(
        """g (float[2, n] x, float[n, 3] w) => (float[2, 3] y) {
            padded = Pad (x, pads)
            y = MatMul (padded, w)
        }""",
        pads=[0, 1, 0, 1],
    )
    assert_feeds_match(model, target, {"x": (2, 4), "w": (6, 3)}, {"x": (2, 1), "w": (3, 3)})


def test_a_flag_that_chooses_between_shapes(target):
    model = parse_model(
        """g (float[n] x, bool twice) => (float[?] y) {
            y = If (twice) <
                then_branch = yes () => (float[?] both) { both = Concat <axis = 0> (x, x) },
                else_branch = no () => (float[?] negated) { negated = Neg (x) }>
        }"""
    )
    feeds = ({"x": (n,), "twice": np.array(n > 3)} for n in (3, 4))
    assert_feeds_match(model, target, *feeds)


def test_a_slice_that_clamps_of_one_that_steps(target):
    model = parse_model(
        """g (float[n] x) => (float[?] y) {
            thirds = Slice (x, zero, short, zero, three)
            y = Slice (thirds, one, sixteen)
        }""",
        zero=[0],
        one=[1],
        three=[3],
        short=[-2],
        sixteen=[16],
    )
    assert_feeds_match(model, target, *({"x": (n,)} for n in (2, 9, 61)))


def test_sizes_that_broadcast_and_also_take_the_other_branch(target):
    model = parse_model(
        """g (float[a] x, float[b] z) => (float[?, ?] y) {
            sum = Add (x, z)
            count = Size (sum)
            many = Greater (count, four)
            y = If (many) <
                then_branch = yes () => (float[?, ?] row) { row = Unsqueeze (sum, zero) },
                else_branch = no () => (float[?, ?] column) { column = Unsqueeze (sum, one) }>
        }""",
        zero=[0],
        one=[1],
        four=4,
    )
    assert_feeds_match(model, target, *({"x": (n,), "z": (m,)} for n in (3, 6) for m in (1, n)))


def test_an_empty_part_counts_when_the_others_are_empty_too(target):
    model = parse_model(
        """g (float[2, 3] x, int64[1] start, float[5, 0] none) => (float[?, ?] y) {
            first = Abs (start)
            rest = Slice (x, first, three, one)
            y = Concat <axis = 0> (none, rest)
        }""",
        one=[1],
        three=[3],
    )
    feed = {"x": (2, 3), "none": (5, 0)}
    assert_feeds_match(model, target, *(feed | {"start": np.int64([n])} for n in (3, -7)))


def test_another_thread_has_scratch_after_a_late_arena(target):
    model = parse_model(
        """g (float[19, 9, 61] x, bool[61] keep) => (float[19, 9, 9] y) {
            places = NonZero (keep)
            at = Squeeze (places, zero)
            kept = Gather <axis = 2> (x, at)
            turned = Transpose <perm = [0, 2, 1]> (kept)
            y = MatMul (kept, turned)
        }""",
        zero=[0],
    )
    feed = {"x": (19, 9, 61), "keep": np.arange(61) % 2 == 0}
    assert_feeds_match(model, target, *[feed] * 5)


def test_pads_from_the_data_crop_more_than_there_is(target):
    model = parse_model("g (float[3] x, int64[2] pads) => (float[?] y) { y = Pad (x, pads) }")
    with open_session(berth.compile(model, target=target), target) as session:
        for low, high in ((1, 2), (-1, 2), (-4, 2), (5, -6), (-1, -2)):
            (y,) = session.run(None, {"x": np.float32([1, 2, 3]), "pads": np.int64([low, high])})
            assert y.tolist() == [n + 1 if 0 <= n < 3 else 0 for n in range(-low, 3 + high)]
