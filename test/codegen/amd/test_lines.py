"""Scatter, scan and top-k of long lines on the simulator, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import berth
from support.graphs import normal, open_session, parse_model, run_onnxruntime

WAVE_SIZES = pytest.mark.parametrize("target", ["gfx942", "gfx1100"])


def run(model, target, feeds, emitter):
    """Also checks that no line is left to a thread, or to a wave."""
    program = berth.compile(model, target=target)
    kernels = program.report()["kernels"]
    assert {kernel["emitter"] for kernel in kernels} - {"elementwise"} == {emitter}
    assert not any(kernel["spills"] or kernel["scratch_bytes"] for kernel in kernels)
    with open_session(program, target) as session:
        return session.run(None, feeds)


def integers(high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


@WAVE_SIZES
def test_running_totals(target):
    model = parse_model(
        """
        g (float[20001] x, int64[300, 3] n) => (float[20001] sums, int64[300, 3] before) {
            sums = CumSum (x, zero)
            before = CumSum <exclusive = 1, reverse = 1> (n, zero)
        }""",
        zero=0,
    )
    x, n = np.full(20001, 0.7, np.float32), integers(2**40, 300, 3)
    sums, before = run(model, target, {"x": x, "n": n}, "scan")
    np.testing.assert_allclose(sums, np.cumsum(x, dtype=np.float64), rtol=1e-6)
    np.testing.assert_array_equal(before, np.cumsum(n[::-1], 0)[::-1] - n)


@WAVE_SIZES
def test_the_best_elements_with_ties_in_order(target):
    model = parse_model(
        """
        g (float[9001] x, int64[2, 700] n, float16[300, 2] h)
          => (float[50] a, int64[50] i, int64[2, 700] b, int64[2, 700] j, float16[1, 2] c,
              int64[1, 2] k) {
            a, i = TopK (x, fifty)
            b, j = TopK <largest = 0> (n, all)
            c, k = TopK <axis = 0> (h, one)
        }""",
        fifty=[50],
        all=[700],
        one=[1],
    )
    x = np.minimum(normal(9001), 0)  # the best are zeros of either sign, and a few others
    x[::2] *= np.where(x[::2], 1, -1)
    x[[8000, 17, 9000]] = np.inf, 3, 3
    feeds = {"x": x, "n": (integers(90, 2, 700) - 45) << 37, "h": normal(300, 2, dtype=np.float16)}
    outputs = run(model, target, feeds, "top_k")
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_nan_of_either_sign_is_the_largest_value():
    model = parse_model(
        "g (float[200] x) => (float[3] y, int64[3] i) { y, i = TopK (x, three) }", three=[3]
    )
    x = normal(200)
    x[[5, 90, 150]] = np.inf, -np.nan, np.nan
    assert run(model, "gfx942", {"x": x}, "top_k")[1].tolist() == [90, 150, 5]


@WAVE_SIZES
def test_updates_that_meet_apply_in_order(target):
    model = parse_model("""
        g (int8[900] data, int64[2500, 1] at, int8[2500] new,
           float[40, 61] table, int64[130, 61] rows, float[130, 61] terms)
          => (int8[900] last, float[40, 61] sums) {
            last = ScatterND (data, at, new)
            sums = ScatterElements <reduction = "add"> (table, rows, terms)
        }""")
    feeds = {
        "data": integers(100, 900, dtype=np.int8),
        "at": integers(900, 2500, 1),
        "new": integers(100, 2500, dtype=np.int8),
        "table": normal(40, 61),
        "rows": integers(40, 130, 61),
        "terms": normal(130, 61),
    }
    outputs = run(model, target, feeds, "scatter")
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_hundred_thousand_elements_get_a_thousand_threads():
    count = 100_000
    model = parse_model(
        f"""
        g (float[{count}] x, int64[{count}] at, int64[{count}, 1] places, float[{count}] new)
          => (float[{count}] put, float[{count}] added, float[{count}] sums, float[50] best) {{
            put = ScatterND (x, places, new)
            added = ScatterElements <reduction = "add"> (x, at, new)
            sums = CumSum (new, zero)
            best, _ = TopK (x, fifty)
        }}""",
        zero=0,
        fifty=[50],
    )
    at, new = integers(count, count), integers(100, count, dtype=np.float32)
    feeds = {"x": normal(count), "at": at, "places": at[:, None], "new": new}
    program = berth.compile(model, target="gfx942")
    main = [kernel for kernel in program.report()["kernels"] if kernel["emitter"] != "elementwise"]
    assert [kernel["threads"] >= 1024 for kernel in main] == [True] * 4
    with open_session(program, "gfx942") as session:
        outputs = session.run(None, feeds)
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)
