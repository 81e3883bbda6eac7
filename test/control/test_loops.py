"""Loop, Scan and the recurrent layers, each compiled once as a loop."""

import signal

import numpy as np
import pytest

import berth
from support.graphs import assert_matches_onnxruntime, normal, parse_model

TARGETS = ["cpu", "gfx942"]


def scalar(number, dtype=np.int64):
    return np.array(number, dtype)


DOUBLING = """
    g (float[1, 2] x, int64 most) => (float[1, 2] y, float[n, 1, 2] all) {
        y, all = Loop(most, yes, x) <body = b (int64 i, bool c, float[1, 2] v)
            => (bool again, float[1, 2] w, float[1, 2] row) {
            w = Add(v, v)
            peak = ReduceMax<keepdims=0>(w)
            again = Less(peak, limit)
            row = Neg(v)
        }>
    }"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_ends_when_its_data_says_so(check, target):
    model = parse_model(DOUBLING, yes=np.array(True), limit=np.float32(20))
    cases = [([1, 3], 10), ([1, 3], 2), ([1e-30, 0], 2**63 - 1), ([50, 1], 4)]
    feeds = [{"x": np.float32([x]), "most": scalar(most)} for x, most in cases]
    check(model, feeds, target)


def test_a_loop_of_no_trips_gives_what_it_was_given():
    with berth.Session(parse_model(DOUBLING, yes=np.array(True), limit=np.float32(20))) as session:
        for most in (0, -3):
            y, rows = session.run(None, {"x": np.float32([[1, 3]]), "most": scalar(most)})
            assert (y.tolist(), rows.shape) == ([[1, 3]], (0, 1, 2))


def test_carried_values_may_swap_stay_and_be_read_afterwards(check):
    model = parse_model(
        """g (float[n, n] x, int64 trips) => (float[n, n] a, float[n, n] b, float[n, n] z,
                                              float[t, n, n] all) {
            start = Tanh(x)
            a, b, same, all = Loop(trips, , start, start, x) <body = body (int64 i, bool c,
                float[n, n] p, float[n, n] q, float[n, n] r)
                => (bool again, float[n, n] p2, float[n, n] q2, float[n, n] r2, float[n, n] old) {
                again = Identity(c)
                p2 = Transpose(q)
                step = Cast<to=1>(i)
                sum = Add(p, start)
                q2 = Mul(sum, step)
                r2 = Identity(r)
                old = Identity(q)
            }>
            z = Add(start, same)
        }"""
    )
    check(model, [{"x": normal(n, n), "trips": scalar(t)} for n, t in [(5, 4), (17, 1), (1, 3)]])


@pytest.mark.parametrize("target", TARGETS)
def test_a_carried_value_grows_until_a_token_ends_it(check, target):
    model = parse_model(
        """g (int64[1, s] prompt) => (int64[1, t] tokens) {
            tokens = Loop( , yes, prompt) <body = b (int64 i, bool c, int64[1, k] old)
                => (bool again, int64[1, m] new) {
                total = ReduceSum(old)
                token = Mod(total, prime)
                new = Concat<axis=1>(old, token)
                again = Greater(token, small)
            }>
        }""",
        yes=np.array(True),
        prime=scalar(101),
        small=scalar(2),
    )
    check(model, [{"prompt": np.int64([p])} for p in ([5, 9, 4], [101], [7] * 40)], target)


def test_each_trip_may_have_sizes_of_its_own(check):
    model = parse_model(
        """g (float[c, n] scores) => (float[k] kept, float[c] sums) {
            shape = Shape(scores)
            classes = Gather(shape, zero)
            kept, sums = Loop(classes, yes, none) <body = b (int64 i, bool c, float[j] old)
                => (bool again, float[l] new, float sum) {
                again = Identity(c)
                row = Gather(scores, i)
                passes = Greater(row, level)
                chosen = Compress(row, passes)
                new = Concat<axis=0>(old, chosen)
                sum = ReduceSum<keepdims=0>(chosen)
            }>
        }""",
        yes=np.array(True),
        zero=scalar(0),
        level=np.float32(0.8),
        none=np.zeros(0, np.float32),
    )
    check(model, [{"scores": normal(*shape)} for shape in [(6, 4), (2, 300), (1, 1)]])


NESTED = """
    g (float[3] x) => (float[3] y) {
        y = Loop(trips, , x) <body = outer (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c)
            w = Loop(trips, , v) <body = inner (int64 j, bool e, float[3] p)
                => (bool f, float[3] q) {
                f = Identity(e)
                q = Add(p, x)
            }>
        }>
    }"""


def test_nested_loops_of_5000_trips_stay_loops():
    program = berth.compile(parse_model(NESTED, trips=scalar(5000)))
    assert program.report()["launches"] <= 4
    with berth.Session(parse_model(NESTED, trips=scalar(300))) as session:
        (y,) = session.run(None, {"x": np.float32([1, -2, 0])})
    assert y.tolist() == [90_001, -180_002, 0]


@pytest.mark.parametrize("checks", [False, True])
def test_a_signal_stops_an_endless_loop(checks):
    def interrupt(*_):
        raise KeyboardInterrupt

    with berth.Session(parse_model(NESTED, trips=scalar(2**62)), check_memory=checks) as session:
        before = signal.signal(signal.SIGVTALRM, interrupt)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                session.run(None, {"x": normal(3)})
        finally:
            signal.signal(signal.SIGVTALRM, before)


def test_rows_that_differ_in_shape_are_an_error():
    model = parse_model(
        """g (int64 trips) => (int64[a, b] all) {
            all = Loop(trips, yes) <body = b (int64 i, bool c) => (bool again, int64[k] row) {
                again = Identity(c)
                row = Range(zero, i, one)
            }>
        }""",
        zero=scalar(0),
        one=scalar(1),
        yes=np.array(True),
    )
    with berth.Session(model) as session, pytest.raises(berth.InputError, match=r"Loop_0.*differ"):
        session.run(None, {"trips": scalar(3)})


def test_a_scan_in_both_directions(check):
    model = parse_model(
        """g (float[4] first, float[4, t] x, float[t, 4] y)
            => (float[4] last, float[4, t] totals, float[t, 4] products) {
            last, totals, products = Scan(first, x, y) <num_scan_inputs = 2,
                scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                body = b (float[4] s, float[4] p, float[4] q)
                => (float[4] s2, float[4] total, float[4] product) {
                product = Mul(p, q)
                s2 = Add(s, product)
                total = Identity(s2)
            }>
        }"""
    )
    check(model, [{"first": normal(4), "x": normal(4, t), "y": normal(t, 4)} for t in (7, 1, 40)])


def test_a_body_that_needs_its_counter_as_a_constant_is_unrolled():
    model = parse_model(
        """g (float[2, 3] x) => (float[2, 3] y) {
            y = Loop(two, , x) <body = b (int64 i, bool c, float[2, 3] v)
                => (bool d, float[2, 3] w) {
                d = Identity(c)
                w = CumSum(v, i)
            }>
        }""",
        two=scalar(2),
    )
    assert_matches_onnxruntime(model)


def recurrent(op, steps="t", direction="bidirectional", lengths=""):
    gates, sides = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 1 + (direction == "bidirectional")
    return parse_model(
        f"""g (float[{steps}, b, 5] x, int32[b] lengths) => (float[] y, float[] h) {{
            y, h = {op}<hidden_size=8, direction="{direction}">(x, w, r, bias{lengths})
        }}""",
        w=normal(sides, gates * 8, 5) / 2,
        r=normal(sides, gates * 8, 8) / 4,
        bias=normal(sides, gates * 16),
    )


@pytest.mark.parametrize(
    ("op", "lengths", "target"),
    [("LSTM", "", "cpu"), ("LSTM", "", "gfx942"), ("GRU", ", lengths", "cpu"), ("RNN", "", "cpu")],
)
def test_a_recurrent_layer_takes_any_number_of_steps(check, op, lengths, target):
    cases = [(6, [6, 2, 4]), (1, [1]), (23, [9, 23])]
    feeds = [{"x": normal(t, len(n), 5), "lengths": np.int32(n)} for t, n in cases]
    check(recurrent(op, lengths=lengths), feeds, target)


def test_an_lstm_has_as_many_launches_for_5000_steps_as_for_5():
    reports = (berth.compile(recurrent("LSTM", n, "forward"), dims={"b": 1}) for n in (5, 5000))
    few, many = (program.report()["launches"] for program in reports)
    assert few == many <= 8


def test_a_loop_with_no_trip_count_and_no_condition_ends_by_its_body():
    text = DOUBLING.replace("Loop(most, yes, x)", 'Loop("", "", x)')
    feed = {"x": np.float32([[1, 3]]), "most": scalar(0)}
    assert_matches_onnxruntime(parse_model(text, limit=np.float32(20)), feed)


def test_a_loop_that_a_later_count_does_not_need(check):
    model = parse_model(
        """g (float[3] x, int64 trips) => (float[k] y) {
            z = Loop(trips, , x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
                d = Identity(c)
                w = Add(v, x)
            }>
            keep = Cast<to=9>(x)
            y = Compress(z, keep)
        }"""
    )
    check(model, [{"x": np.float32([2, 0, 1]), "trips": scalar(4)}])
