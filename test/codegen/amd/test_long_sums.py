"""Millions of terms of one sign stay within 1e-5 of the exact sum, on the simulator."""

import numpy as np
import pytest

from support.graphs import open_session, parse_model

TERM = np.float32(0.7)

# The input's shape, the nodes, and the axis that they sum. Too many results for a split are 65.
SUMS = {
    "split over workgroups": ((1, 3 << 20), "y = ReduceSum (x, ONE)", 1),
    "by a team across memory": ((100_000, 65), "s = ReduceSum (x, ZERO) y = Relu (s)", 0),
    "by a thread": ((3000, 1025), "s = ReduceSum (x, ZERO) y = Relu (s)", 0),
    "in a product": ((16, 100_000), "p = MatMul (x, W) y = Relu (p)", 1),
}


@pytest.mark.parametrize("case", SUMS)
def test_a_long_sum(case):
    shape, nodes, axis = SUMS[case]
    ones = np.ones((100_000, 16), np.float32)
    ones[0], x = 2, np.full(shape, TERM)  # a weight that is all ones would be folded away
    x[(slice(None),) * axis + (0,)] = 0
    model = parse_model(f"g (float{list(shape)} x) => (y) {{ {nodes} }}", ZERO=[0], ONE=[1], W=ones)
    with open_session(model, "gfx1150", check_memory=False) as session:
        (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, (shape[axis] - 1) * float(TERM), rtol=1e-5)


def test_the_statistics_of_a_mostly_flat_image():
    model = parse_model(
        """
        g (float[1, 700, 700, 2] x) => (y) {
            channels = Transpose <perm = [0, 3, 1, 2]> (x)
            y = InstanceNormalization (channels, gain, bias)
        }""",
        gain=np.ones(2, np.float32),
        bias=np.zeros(2, np.float32),
    )
    x = np.full((1, 700, 700, 2), TERM)
    x[:, :245] += np.random.default_rng(0).normal(0, 0.01, (245, 700, 2)).astype(np.float32)
    with open_session(model, "gfx942", check_memory=False) as session:
        (y,) = session.run(None, {"x": x})
    exact = x.astype(np.float64).transpose(0, 3, 1, 2)
    exact = (exact - exact.mean((2, 3), keepdims=True)) / np.sqrt(
        exact.var((2, 3), keepdims=True) + 1e-5
    )
    np.testing.assert_allclose(y, exact, atol=1e-3)
