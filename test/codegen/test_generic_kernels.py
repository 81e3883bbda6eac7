"""The generic and serial emitters of both back ends, over every way to place their lanes."""

import numpy as np
import pytest

import berth
from support.graphs import assert_matches_onnxruntime, normal, open_session, parse_model

pytestmark = pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v2", "gfx942"])


def test_elementwise_with_tails_broadcasts_and_strides(target):
    model = parse_model("""
        g (float[3, 1237] x, float[1237] row, float[3, 1] column, float[1237, 3] t, float s)
          => (float[3, 1237] y, float[1237, 3] z, float u) {
            a = Add (x, row)
            b = Mul (a, column)
            back = Transpose (t)
            y = Sub (b, back)
            z = Neg (t)
            u = Abs (s)
        }""")
    assert_matches_onnxruntime(model, target=target)


def test_reductions_along_and_across_the_contiguous_axis(target):
    model = parse_model(
        """
        g (float[5, 37, 67] x) => (float[5, 37] inner, float[37, 67] outer, float[37] both,
                                   float all, int64[5, 37, 1] best, float[5, 37, 67] soft) {
            inner = ReduceMax <keepdims = 0> (x, last)
            outer = ReduceSum <keepdims = 0> (x, first)
            both = ReduceMin <keepdims = 0> (x, ends)
            all = ReduceL2 <keepdims = 0> (x)
            best = ArgMax <axis = 2> (x)
            soft = Softmax <axis = 1> (x)
        }""",
        last=[2],
        first=[0],
        ends=[0, 2],
    )
    assert_matches_onnxruntime(model, target=target)


def test_padded_windows(target):
    model = parse_model("""
        g (float[2, 3, 9, 21] x) => (float[2, 3, 5, 11] largest, float[2, 3, 9, 21] mean) {
            largest = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)
            mean = AveragePool <kernel_shape = [3, 5], pads = [1, 2, 1, 2]> (x)
        }""")
    assert_matches_onnxruntime(model, target=target)


def test_scatter_scan_and_top_k(target):
    model = parse_model(
        """
        g (float[6, 41] x, int64[4, 41] at, float[4, 41] updates)
          => (float[6, 41] added, float[6, 41] sums, float[6, 7] top, int64[6, 7] places,
              float[6, 41] sorted, int64[6, 41] order) {
            added = ScatterElements <reduction = "add"> (x, at, updates)
            sums = CumSum <reverse = 1, exclusive = 1> (x, one)
            ties = Round (x)
            top, places = TopK (ties, seven)
            sorted, order = TopK <largest = 0> (ties, all)
        }""",
        one=1,
        seven=[7],
        all=[41],
    )
    at = np.random.default_rng(0).integers(-6, 6, (4, 41))
    feeds = {"x": normal(6, 41), "at": at, "updates": normal(4, 41)}
    assert_matches_onnxruntime(model, feeds, target)


def test_an_index_out_of_range_names_its_node(target):
    model = parse_model(
        "g (int64[3] at) => (float[3, 20] y) { [lookup] y = Gather (table, at) }",
        table=normal(5, 20),
    )
    with open_session(model, target) as session:
        with pytest.raises(berth.InputError, match="lookup"):
            session.run(None, {"at": [0, 5, 1]})
        (y,) = session.run(None, {"at": [4, -5, -1]})
    np.testing.assert_array_equal(y, normal(5, 20)[[4, -5, -1]])
