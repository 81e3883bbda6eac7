"""Random ops: their distributions, and what makes them repeat."""

import numpy as np
import pytest

import berth
from support.graphs import normal, open_session, parse_model

TARGETS = ["cpu", "gfx942"]
NOISE = parse_model(
    """g (float[n, m] x) => (float[n, m] a, float[n, m] b, float[n, m] own) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        own = RandomUniformLike<seed = 3.0>(x)
    }"""
)
ZEROS = {"x": np.zeros((40, 50), np.float32)}


def distance_from_uniform(values):
    """Kolmogorov and Smirnov's, scaled so that 2 is exceeded once in a thousand draws."""
    ordered = np.sort(values.astype(np.float64), None)
    steps = (np.arange(ordered.size) + 0.5) / ordered.size
    return np.abs(ordered - steps).max() * ordered.size**0.5


def are_independent(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / a.size**0.5


@pytest.mark.parametrize("target", TARGETS)
def test_distributions(target):
    model = parse_model(
        """g (float[n] p, float[2, 4] logits, bool training)
            => (float16[100, 200] u, float[n] g, double[20000] wide, bool[n] coins,
                int64[2, 9000] picks, float[n] kept, bool[n] mask) {
            u = RandomUniform<shape = [100, 200], low = 2.0, high = 3.0, dtype = 10>()
            g = RandomNormalLike<mean = 1.0, scale = 2.0>(p)
            wide = RandomNormal<shape = [20000], dtype = 11>()
            coins = Bernoulli<dtype = 9>(p)
            picks = Multinomial<sample_size = 9000, dtype = 7>(logits)
            kept, mask = Dropout(p, ratio, training)
        }""",
        ratio=np.float32(0.25),
    )
    p = np.tile(np.float32([0, 0.3, 1, 0.9]), 5000)
    chances = np.array([[0.1, 0, 0.6, 0.3], [0.5, 0.25, 0.25, 0]])
    with np.errstate(divide="ignore"):
        feed = {"p": p, "logits": np.log(chances).astype(np.float32) + 200, "training": True}
    with open_session(model, target, seed=1) as session:
        u, g, wide, coins, picks, kept, mask = session.run(None, feed)
        unchanged, all_kept = session.run(["kept", "mask"], feed | {"training": False})
    assert u.min() >= 2 and u.max() < 3 and distance_from_uniform(u - 2) < 2
    for z in (g - 1) / 2, wide:
        # Of two independent normal numbers, this and their angle are uniform.
        assert distance_from_uniform(np.exp(-(z[::2] ** 2 + z[1::2] ** 2) / 2)) < 2
        assert distance_from_uniform(np.arctan2(z[::2], z[1::2]) / (2 * np.pi) + 0.5) < 2
    assert not coins[::4].any() and coins[2::4].all()
    np.testing.assert_allclose(coins.reshape(-1, 4).mean(0), p[:4], atol=0.02)
    shares = np.array([np.bincount(row, minlength=4) for row in picks]) / 9000
    np.testing.assert_allclose(shares, chances, atol=0.02)
    assert not shares[chances == 0].any()
    assert abs(mask.mean() - 0.75) < 0.01
    np.testing.assert_allclose(kept, p * mask / 0.75, rtol=1e-6)
    assert all_kept.all() and np.array_equal(unchanged, p)


def test_what_repeats_and_what_differs(tmp_path):
    berth.compile(NOISE).save(path := tmp_path / "noise.berth")

    def two_runs(model=path, **options):
        with open_session(model, **options) as session:
            assert [tensor.name for tensor in session.get_inputs()] == ["x"]
            return np.array([session.run(None, ZEROS) for _ in range(2)])

    runs = two_runs(seed=5, threads=2)
    np.testing.assert_array_equal(runs, two_runs(NOISE, target="gfx942", seed=5))
    draws = runs.reshape(6, -1)
    assert all(distance_from_uniform(draw) < 2 for draw in draws)
    assert all(are_independent(draws[n], draws[m]) for n in range(6) for m in range(n))
    for a, b in (runs, two_runs(seed=6)), (two_runs(), two_runs()):
        np.testing.assert_array_equal(a[:, 2], b[:, 2])
        assert (a[:, :2] == b[:, :2]).mean() < 0.01


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_each_trip_of_a_loop_draws_anew(seed):
    model = parse_model(
        f"""g (int64 trips) => (float[n, 2000] rows) {{
            rows = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[2000] row) {{
                d = Identity(c)
                row = RandomUniform<shape = [2000]{seed}>()
            }}>
        }}"""
    )
    (rows,) = open_session(model, seed=0).run(None, {"trips": 3})
    assert are_independent(rows[0], rows[1]) and are_independent(rows[1], rows[2])


def test_a_size_may_depend_on_a_draw():
    model = parse_model(
        """g (float[n] x) => (int64[1, m] y) {
            coins = Bernoulli(x)
            y = NonZero(coins)
        }"""
    )
    session = berth.Session(berth.compile(model), seed=0)
    feed = {"x": np.abs(normal(500)).clip(0, 1)}
    assert len({session.run(None, feed)[0].size for _ in range(5)}) > 1
