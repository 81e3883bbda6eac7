from math import prod

import numpy as np
import pytest

import berth
from berth._plan import launches
from support.graphs import assert_close, normal, open_session, parse_model, run_onnxruntime

DECODER = parse_model(
    """g (int64[batch, new] ids, float[batch, 2, past, 4] past_key,
          float[batch, 2, past, 4] past_value)
        => (float[batch, 2, new, 4] y, float[batch, 2, total, 4] present_key,
            float[batch, 2, total, 4] present_value) {
        rows = Gather(table, ids)
        q = Transpose<perm = [0, 2, 1, 3]>(rows)
        k = Tanh(q)
        v = Neg(q)
        present_key = Concat<axis = 2>(past_key, k)
        present_value = Concat<axis = 2>(past_value, v)
        keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
        scores = MatMul(q, keys)
        weights = Softmax(scores)
        y = MatMul(weights, present_value)
    }""",
    table=normal(10, 2, 4),
)


class Reference:
    """ONNX Runtime, with the cache passed by hand."""

    def __init__(self, batch):
        self.key = self.value = np.zeros((batch, 2, 0, 4), np.float32)

    def step(self, ids):
        feed = {"ids": ids, "past_key": self.key, "past_value": self.value}
        y, self.key, self.value = run_onnxruntime(DECODER, feed)
        return y, self.key, self.value

    def truncate(self, length):
        self.key, self.value = self.key[:, :, :length], self.value[:, :, :length]


def tokens(batch, count, seed=0):
    return np.random.default_rng(seed).integers(10, size=(batch, count))


def check_step(session, state, reference, count, feed=None):
    ids = tokens(len(reference.key), count, state.length)
    outputs = session.run(None, {"ids": ids} | (feed or {}), state=state)
    for actual, expected in zip(outputs, reference.step(ids), strict=True):
        assert_close(actual, expected)
    assert state.length == reference.key.shape[2]


@pytest.fixture(scope="module")
def decoder():
    return berth.compile(DECODER)


@pytest.mark.parametrize(("target", "checks"), [("cpu", False), ("cpu", True), ("gfx942", True)])
def test_a_cache_grows_is_cut_and_starts_again(target, checks):
    with open_session(DECODER, target, check_memory=checks) as session:
        state, reference = session.new_state(capacity=12, batch=2), Reference(2)
        for count in (3, 1, 1, 4):
            check_step(session, state, reference, count)
        state.truncate(4), reference.truncate(4)
        check_step(session, state, reference, 8)
        state.reset(), reference.truncate(0)
        check_step(session, state, reference, 2)


def test_a_step_copies_no_part_of_the_cache_and_allocates_no_state(decoder):
    class Recording(berth.ArenaAllocator):
        def allocate(self, nbytes, purpose):
            requests.append((purpose, nbytes))
            return super().allocate(nbytes, purpose)

    env, arena, requests = berth.Environment(), Recording(), []
    env.register_allocator(arena)
    with berth.Session(decoder, env=env) as session:
        requests.clear()
        state = session.new_state(capacity=1000)
        assert requests == [(berth.Purpose.STATE, 1000 * 2 * 4 * 4)] * 2
        requests.clear()
        for count in (900, 1, 1):
            session.run(["y"], {"ids": tokens(1, count)}, state=state)
        assert {purpose for purpose, _ in requests} <= {berth.Purpose.SCRATCH}
        assert arena.stats().in_use_bytes - arena.stats().weight_bytes == 2 * 32_000
    assert arena.stats().in_use_bytes == 0

    ((variant, _), *_) = decoder._bundle.variants
    step = variant.at({"held": 900, "reserved": 1000, "fed_past": 0, "new": 1, "batch": 1})
    written = [
        prod(operand.shape)
        for launch in launches(step.commands)
        for operand in launch.operands
        if operand.written and operand.region.space == "output" and operand.region.index > 0
    ]
    assert sum(written) == 2 * 2 * 4  # one row of each


def test_later_steps_take_a_shortcut_and_fail_as_others_do(decoder, monkeypatch):
    def check(count):
        ids = tokens(1, count, state.length)
        assert_close(session.run(["y"], {"ids": ids}, state=state)[0], reference.step(ids)[0])

    with berth.Session(decoder) as session, session.new_state(capacity=9) as state:
        reference = Reference(1)
        check(3)
        with monkeypatch.context() as patch:
            patch.delattr(berth.Session, "_run_step")
            check(1), check(2), state.truncate(4), reference.truncate(4), check(1)
        for ids, message in [([[10]], "Gather"), ([[1] * 5], "capacity"), ([[1], [2]], "batch")]:
            with pytest.raises(berth.InputError, match=message):
                session.run(["y"], {"ids": ids}, state=state)
            check(1)
        check_step(session, state, reference, 1)
        state.reset(), reference.truncate(0), check(2)
    with pytest.raises(berth.InputError, match="closed"):
        check(1)


def test_a_run_that_fails_changes_nothing(decoder):
    with berth.Session(decoder) as session, session.new_state(capacity=5) as state:
        check_step(session, state, reference := Reference(1), 3)
        failures = {
            "would have 6 rows, but the state's capacity is 5": tokens(1, 3),
            "index that is out of range": [[1, 10]],
            "input 'ids'": tokens(2, 1),
        }
        for message, ids in failures.items():
            with pytest.raises(berth.InputError, match=message):
                session.run(None, {"ids": ids}, state=state)
        check_step(session, state, reference, 2)


def test_states_are_apart_and_a_feed_may_fill_one(decoder):
    with berth.Session(decoder) as session:
        first, second, reference = session.new_state(9), session.new_state(20), Reference(1)
        check_step(session, first, reference, 3)
        other = Reference(1)
        other.step(tokens(1, 5))
        check_step(session, second, other, 2, {"past_key": other.key, "past_value": other.value})
        for state, own in [(first, reference), (second, other)] * 2:
            check_step(session, state, own, 1)


def test_pairs_that_grow_by_different_amounts():
    model = parse_model(
        """g (float[n] x, float[a] past_a, float[b] past_b)
            => (float[c] present_a, float[d] present_b) {
            present_a = Concat<axis = 0>(past_a, x)
            present_b = Concat<axis = 0>(past_b, x, x)
        }"""
    )
    with open_session(model) as session:
        state = session.new_state(8)
        for x in ([1], [2, 3]):
            a, b = session.run(None, {"x": x}, state=state)
        assert (a.tolist(), b.tolist(), state.length) == ([1, 2, 3], [1, 1, 2, 3, 2, 3], 6)


def test_a_state_with_only_some_of_the_cache(decoder):
    with berth.Session(decoder, check_memory=True) as session:
        state, reference = session.new_state(9, pairs={"past_key": "present_key"}), Reference(1)
        for count in (2, 3, 1):
            check_step(session, state, reference, count, {"past_value": reference.value})
        state.truncate(3), reference.truncate(3)
        check_step(session, state, reference, 1, {"past_value": reference.value})


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_a_recurrent_pair_starts_as_zeros_and_survives_a_failure(target):
    model = parse_model(
        """g (int64[n] ids, float[2, n, 3] h) => (float[2, n, 3] next, float[n, 3] rows) {
            rows = Gather(table, ids)
            twice = Add(h, h)
            next = Add(twice, rows)
        }""",
        table=np.arange(30, dtype=np.float32).reshape(10, 3),
    )
    with open_session(model, target) as session:
        state, expected = session.new_state(batch=2, pairs={"h": "next"}), np.zeros((2, 2, 3))
        for ids in ([1, 2], [3, 4], [0, 9]):
            with pytest.raises(berth.InputError, match="out of range"):
                session.run(None, {"ids": [1, 10]}, state=state)
            actual, rows = session.run(None, {"ids": ids}, state=state)
            np.testing.assert_array_equal(actual, expected := 2 * expected + rows)
        state.reset()
        actual, rows = session.run(None, {"ids": [1, 2]}, state=state)
        assert (actual == rows).all() and state.length == 0


def test_a_merged_decoder_whose_branch_leaves_the_encoders_cache_empty():
    model = parse_model(
        """g (float[batch, 2, new] x, float[batch, frames] encoded, bool[1] use_cache_branch,
              float[batch, 2, past] past_own, float[batch, frames] past_cross)
            => (float[batch] y, float[batch, 2, total] present_own,
                float[batch, frames] present_cross) {
            present_own, present_cross, y = If(use_cache_branch) <
                then_branch = later () => (own, cross, sum) {
                    own = Concat<axis = 2>(past_own, x)
                    cross = Identity(nothing)
                    sum = ReduceSum<keepdims = 0>(past_cross, last)
                },
                else_branch = first () => (own, cross, sum) {
                    own = Identity(x)
                    cross = Neg(encoded)
                    sum = ReduceSum<keepdims = 0>(cross, last)
                }>
        }""",
        nothing=np.zeros((0, 1), np.float32),
        last=[1],
    )
    encoded, parts = normal(1, 50), [normal(1, 2, count) for count in (3, 1, 2)]
    with open_session(model) as session:
        state = session.new_state(capacity=6)
        for number, x in enumerate(parts):
            feed = {"x": x, "encoded": encoded, "use_cache_branch": [number > 0]}
            y, own = session.run(["y", "present_own"], feed, state=state)
            assert_close(y, -encoded.sum(axis=1))
            np.testing.assert_array_equal(own, np.concatenate(parts[: number + 1], axis=2))


def test_misuses(decoder):
    session, feed = berth.Session(decoder), {"ids": [[1]]}
    state, closed = session.new_state(4), session.new_state(4)
    closed.close()
    misuses = {
        "needs a capacity": session.new_state,
        "not negative": lambda: session.new_state(-1),
        "needs pairs": lambda: session.new_state(4, pairs={}),
        "did you mean 'past_key'": lambda: session.new_state(4, pairs={"past_ky": "y"}),
        "is int64, so it can't take": lambda: session.new_state(4, pairs={"ids": "y"}),
        "length 0 to 1": lambda: state.truncate(1),
        "state is closed": lambda: session.run(None, feed, state=closed),
        "this session's new_state": lambda: berth.Session(decoder).run(None, feed, state=state),
        "can't be in out": lambda: session.run(
            None, feed, state=state, out={"present_key": np.empty((1, 2, 1, 4), np.float32)}
        ),
    }
    for message, misuse in misuses.items():
        with pytest.raises(berth.InputError, match=message):
            misuse()
    with pytest.raises(berth.OutOfMemoryError):
        session.new_state(2**60)
