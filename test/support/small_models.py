"""Models for the runtime's tests, each with its expected result in NumPy."""

import numpy as np

from .graphs import normal, parse_model

WIDTH = 160  # its square weights are large enough to be mapped
_FIRST, _SECOND = (normal(WIDTH, WIDTH, seed=seed) / 8 for seed in (1, 2))
LAYERS_WEIGHT_BYTES = _FIRST.nbytes + _SECOND.nbytes


def two_layers(batch="batch"):
    return parse_model(
        f"""two_layers (float[{batch}, {WIDTH}] x) => (float[{batch}, {WIDTH}] y) {{
            product = MatMul(x, first)
            hidden = Relu(product)
            y = MatMul(hidden, second)
        }}""",
        first=_FIRST,
        second=_SECOND,
    )


def rows(batch, seed=0):
    return normal(batch, WIDTH, seed=seed)


def assert_runs_two_layers(session, batch=2, seed=0):
    x = rows(batch, seed)
    (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, np.maximum(x @ _FIRST, 0) @ _SECOND, atol=1e-3)


def adding(amount):
    """y = x + amount * [1, 2, 3, 4]"""
    graph = "adding (float[n, 4] x) => (float[n, 4] y) { y = Add(x, w) }"
    return parse_model(graph, w=np.float32([1, 2, 3, 4]) * amount)


def amount_added(session, count=1):
    (y,) = session.run(None, {"x": np.zeros((count, 4), np.float32)})
    assert (y == y[0, 0] * np.float32([1, 2, 3, 4])).all()
    return y[0, 0]


PICKED_TABLE = np.arange(80, dtype=np.float32).reshape(10, 8) % 7
PICKED_WEIGHT = np.arange(128, dtype=np.float32).reshape(8, 16) % 5 - 2


def picking_rows():
    """It has an index check, a product and an If. Saved artifacts hold it, so it can't change."""
    return parse_model(
        """fixture (int64[n] ids, bool negate) => (float[n, 16] y) {
            rows = Gather(table, ids)
            product = MatMul(rows, weight)
            y = If(negate) <
                then_branch = a () => (float[n, 16] negated) { negated = Neg(product) },
                else_branch = b () => (float[n, 16] rectified) { rectified = Relu(product) }>
        }""",
        table=PICKED_TABLE,
        weight=PICKED_WEIGHT,
    )
