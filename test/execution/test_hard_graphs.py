"""Kinds of graph that have broken other compilers. Every session here checks its memory."""

import numpy as np
import onnx
import pytest

from support.graphs import (
    assert_close,
    assert_matches_onnxruntime,
    normal,
    open_session,
    parse_model,
    random_feeds,
    run_onnxruntime,
)

pytestmark = pytest.mark.parametrize("target", ["cpu", "gfx942"])


def assert_runs_match(model, runs, target):
    """All in one session, so that each run meets what the one before left behind."""
    with open_session(model, target) as session:
        for feeds in runs:
            expected = run_onnxruntime(model, feeds)
            for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
                assert_close(actual, wanted)


def test_write_in_place_under_a_live_alias(target):
    model = parse_model(
        """
        g (float[4] x) => (float[2, 4] y, float[2, 4] z) {
            a = Unsqueeze (x, zero)
            b = Unsqueeze (x, zero)
            ab = Mul (a, b)
            y = Concat <axis = 0> (ab, b)

            t = Softmax (x)
            c = Unsqueeze (t, zero)
            d = Unsqueeze (t, zero)
            cd = Mul (c, d)
            z = Concat <axis = 0> (cd, d)
        }""",
        zero=[0],
    )
    x = normal(4)
    assert_matches_onnxruntime(model, {"x": x}, target)
    np.testing.assert_array_equal(x, normal(4))


def test_reuse_under_a_live_view(target):
    # `u` feeds a product too, so fusion can't just compute it late.
    model = parse_model(
        """
        g (float[4, 8] x) => (float[8, 4] y, float[8, 4] z) {
            t = Exp (x)
            kept = Reshape (t, shape)
            product = MatMul (x, W)
            soft = Softmax (product)
            late = Reshape (soft, shape)
            y = Add (kept, late)

            u = Cos (x)
            held = Reshape (u, shape)
            after = MatMul (u, W)
            softer = Softmax (after)
            later = Reshape (softer, shape)
            z = Add (held, later)
        }""",
        W=normal(8, 8),
        shape=[8, 4],
    )
    assert_matches_onnxruntime(model, target=target)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat_placement(target, axis):
    model = parse_model(f"""
        g (float[2, 3, 5] x) => (float[?, ?, ?] in_order, float[?, ?, ?] reversed) {{
            cos = Cos (x)
            sin = Sin (x)
            in_order = Concat <axis = {axis}> (cos, sin)

            first = Softmax (x)
            second = Tanh (first)
            both = Concat <axis = {axis}> (second, first)
            reversed = Neg (both)
        }}""")
    assert_matches_onnxruntime(model, target=target)


def test_several_fills(target):
    model = parse_model(
        """
        g (float[2, 32, 70000] x) => (float[2, 32, 1] sum, float[2, 32, 1] squares) {
            sum = ReduceSum (x, last)
            xx = Mul (x, x)
            squares = ReduceSum (xx, last)
        }""",
        last=[2],
    )
    assert_runs_match(model, [random_feeds(model, seed) for seed in range(2)], target)


def test_output_that_is_a_view(target):
    model = parse_model(
        """
        g (float[2, 3, 6, 6] x) => (float[2, 3, 4, 4] y) {
            all = Conv (x, W)
            y = Slice (all, one, four, one)
        }""",
        W=normal(4, 3, 3, 3),
        one=[1],
        four=[4],
    )
    assert_matches_onnxruntime(model, target=target)


def test_outputs_that_are_inputs_constants_or_repeated(target):
    model = parse_model(
        """
        g (float[6] x)
          => (float[6] same, float[6] x, float[2, 3] fixed, float[6] y, float[6] y, float[6] also) {
            same = Identity (x)
            fixed = Reshape (W, shape)
            y = Exp (x)
            also = Identity (y)
        }""",
        W=normal(6, seed=1),
        shape=[2, 3],
    )
    x = normal(6)
    expected = [normal(6), normal(6), normal(6, seed=1).reshape(2, 3), *[np.exp(x)] * 3]
    with open_session(model, target) as session:
        for _ in range(2):
            # Each output is overwritten before the next is looked at.
            for actual, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
                assert_close(actual, wanted)
                actual[...] = 99
    np.testing.assert_array_equal(x, normal(6))


def test_a_later_run_leaves_earlier_results_alone(target):
    model = parse_model("g (float[4, 8] x) => (float[4, 8] y) { y = Softmax (x) }")
    with open_session(model, target) as session:
        (first,) = session.run(None, random_feeds(model, seed=0))
        session.run(None, random_feeds(model, seed=1))
    assert_close(first, *run_onnxruntime(model, random_feeds(model, seed=0)))


def test_empty_tensors(target):
    model = parse_model(
        """
        g (float[0] b, float[2] a, float[1, 8, 0] hollow) => (float[2] y, float[1, 2, 0] z) {
            y = Concat <axis = 0> (b, a)
            z = Gather <axis = 1> (hollow, rows)
        }""",
        rows=[0, 5],
    )
    assert_matches_onnxruntime(model, target=target)


def test_a_cache_that_grows_from_nothing(target):
    model = parse_model("""
        g (float[2, 1, 8] token, float[2, past, 8] cache)
          => (float[2, 1, 8] y, float[2, "past + 1", 8] present) {
            present = Concat <axis = 1> (cache, token)
            keys = Transpose <perm = [0, 2, 1]> (present)
            scores = MatMul (token, keys)
            weights = Softmax (scores)
            y = MatMul (weights, present)
        }""")
    runs = [{"token": normal(2, 1, 8, seed=1), "cache": normal(2, past, 8)} for past in range(3)]
    assert_runs_match(model, runs, target)


def test_shapes_that_change(target):
    model = parse_model(
        """
        g (float[sequence, 8] x, float[?, 8] other) => (float[sequence, ?] y) {
            hidden = MatMul (x, W)
            scores = Gemm <transB = 1> (hidden, other)
            y = Softmax (scores)
        }""",
        W=normal(8, 8),
    )
    runs = [{"x": normal(n, 8, seed=n), "other": normal(3, 8)} for n in (32, 1, 32)]
    assert_runs_match(model, runs, target)


def test_unnamed_dimensions_that_differ(target):
    model = parse_model("g (float[?, 1] a, float[?] b) => (float[?, ?] y) { y = Add (a, b) }")
    assert_matches_onnxruntime(model, {"a": normal(3, 1), "b": normal(5)}, target)


def test_branches_that_allocate(target):
    model = parse_model(
        """
        g (bool flag, float[4, 8] x) => (float[4, 8] y) {
            before = Softmax (x)
            chosen = If (flag) <
                then_branch = yes () => (float[4, 8] a) {
                    hidden = MatMul (before, W)
                    a = MatMul (hidden, W)
                },
                else_branch = no () => (float[4, 8] b) {
                    both = Concat <axis = 1> (before, x)
                    b = MatMul (both, V)
                }>
            y = Add (chosen, before)
        }""",
        W=normal(8, 8),
        V=normal(16, 8),
    )
    runs = [{"flag": np.array(flag), "x": normal(4, 8)} for flag in (True, False, True)]
    assert_runs_match(model, runs, target)


def test_f16_range(target):
    """ONNX Runtime is no oracle where f16 overflows, so NumPy is, in f64."""
    model = parse_model(
        """
        g (float16[1, 4096] x, float16[2, 64] logits, float16[1, 65536] many)
          => (float16[1, 4096] whole, float16[1, 4096] spelled, float16[1, 4096] between_casts,
              float16[2, 64] soft, float16[1, 1] average) {
            whole = LayerNormalization (x, ones)

            mean = ReduceMean (x, last)
            centered = Sub (x, mean)
            squares = Pow (centered, two)
            variance = ReduceMean (squares, last)
            padded = Add (variance, epsilon)
            deviation = Sqrt (padded)
            spelled = Div (centered, deviation)

            wide = Cast <to = 1> (x)
            wide_mean = ReduceMean (wide, last)
            wide_centered = Sub (wide, wide_mean)
            wide_squares = Mul (wide_centered, wide_centered)
            wide_variance = ReduceMean (wide_squares, last)
            wide_deviation = Sqrt (wide_variance)
            normalized = Div (wide_centered, wide_deviation)
            between_casts = Cast <to = 10> (normalized)

            soft = Softmax (logits)
            average = ReduceMean (many, last)
        }""",
        ones=np.ones(4096, np.float16),
        last=[1],
        two=np.float16(2),
        epsilon=np.float16(1e-5),
    )
    feeds = {
        "x": (8000 * np.sign(normal(1, 4096)) + 100 * normal(1, 4096, seed=1)).astype(np.float16),
        "logits": (60000 * np.sign(normal(2, 64))).astype(np.float16),
        "many": (100 + normal(1, 65536)).astype(np.float16),
    }
    x, logits, many = (array.astype(np.float64) for array in feeds.values())
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    soft = powers / powers.sum(axis=1, keepdims=True)
    expected = [*[(x - x.mean()) / x.std()] * 3, soft, many.mean(keepdims=True)]
    with open_session(model, target) as session:
        for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
            assert_close(actual, wanted.astype(np.float16))


def test_f16_comparisons_see_rounded_values(target):
    model = parse_model(
        """
        g (float16[4, 64] x) => (float16[4, 1] peak, bool[4, 64] at_peak, bool[4, 64] overflows) {
            scaled = Mul (x, factor)
            peak = ReduceMax (scaled, last)
            at_peak = Equal (scaled, peak)
            squares = Mul (scaled, scaled)
            overflows = IsInf (squares)
        }""",
        factor=np.float16(333),
        last=[1],
    )
    x = np.sign(normal(4, 64, dtype=np.float16)) * np.linspace(0.1, 1.3, 64, dtype=np.float16)
    scaled = x * np.float16(333)
    peak = scaled.max(axis=1, keepdims=True)
    with open_session(model, target) as session:
        outputs = session.run(None, {"x": x})
    for actual, wanted in zip(outputs, [peak, scaled == peak, abs(scaled) > 256], strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_f16_extremes_are_found_among_rounded_values(target):
    model = parse_model(
        """
        g (float16[6, 19] x) => (int64[6, 1] place, bool[6, 19] at_peak) {
            scaled = Mul (x, factor)
            place = ArgMax <axis = 1> (scaled)

            shrunk = Div (x, factor)
            peak = ReduceMax (shrunk, first)
            gap = Sub (shrunk, peak)
            at_peak = Equal (gap, zero)
        }""",
        factor=np.float16(3.3),
        first=[0],
        zero=np.float16(0),
    )
    x = normal(6, 19, dtype=np.float16)
    scaled, shrunk = x * np.float16(3.3), x / np.float16(3.3)
    with open_session(model, target) as session:
        place, at_peak = session.run(None, {"x": x})
    np.testing.assert_array_equal(place, scaled.argmax(axis=1, keepdims=True))
    np.testing.assert_array_equal(at_peak, shrunk == shrunk.max(axis=0))


def test_long_chain_of_casts(target):
    """Casts through both 16-bit types, which can't be dropped, and which patterns look through."""
    pairs = (f"h{n} = Cast <to = 10> (t{n}) t{n + 1} = Cast <to = 16> (h{n})" for n in range(300))
    model = parse_model(f"""
        g (float[4, 8] t0, float[8, 8] v) => (float[4, 8] y) {{
            {" ".join(pairs)}
            last = Cast <to = 1> (t300)
            weights = Softmax (last)
            y = MatMul (weights, v)
        }}""")
    assert_matches_onnxruntime(model, target=target)


def test_weight_past_four_gigabytes(target, tmp_path):
    weight, offset = normal(8, 8), 2**32 + 4096
    model = parse_model("g (float[4, 8] x) => (float[4, 8] y) { y = MatMul (x, W) }", W=weight)
    with open(tmp_path / "weights", "wb") as sparse:
        sparse.seek(offset)
        sparse.write(weight.tobytes())
    (tensor,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, "weights", offset, weight.nbytes)
    tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with open_session(tmp_path / "model.onnx", target) as session:
        assert_close(*session.run(None, {"x": normal(4, 8)}), normal(4, 8) @ weight)
