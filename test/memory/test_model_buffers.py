"""Pieces of real networks need no copy and little arena, and still give the right values."""

import numpy as np
import pytest

from berth import dialect, passes
from support.graphs import assert_matches_onnxruntime, normal, parse_model

WEIGHTS = {
    "point": normal(16, 16, 1, 1),
    "window": normal(16, 16, 3, 3),
    "from32": normal(16, 32, 1, 1),
    "from48": normal(16, 48, 1, 1),
    "square": normal(16, 16),
    "vocabulary": normal(16, 200),
    "boxes": np.array([1, 128, 8]),
    "rows": np.array([[5], [2]]),
}
# Each with the most bytes that its allocations may need at once.
GRAPHS = {
    "nested channels-last concats": (
        """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
            a = Conv(x, point)
            b = Conv<pads=[1,1,1,1]>(a, window)
            inner = Concat<axis=1>(a, b)
            c = Conv(inner, from32)
            outer = Concat<axis=1>(inner, c)
            active = Relu(outer)
            y = Conv(active, from48)
        }""",
        48 * 8 * 8 * 4,
    ),
    "detection heads": (
        """g (float[1,16,8,8] x) => (float[1,256,8] y) {
            a = Conv(x, point)
            b = Conv<pads=[1,1,1,1]>(x, window)
            a_last = Transpose<perm=[0,2,3,1]>(a)
            b_last = Transpose<perm=[0,2,3,1]>(b)
            a_boxes = Reshape(a_last, boxes)
            b_boxes = Reshape(b_last, boxes)
            y = Concat<axis=1>(b_boxes, a_boxes)
        }""",
        0,
    ),
    "scatter into a product": (
        """g (float[8,16] x, float[2,16] updates) => (float[8,16] y) {
            a = MatMul(x, square)
            changed = ScatterND(a, rows, updates)
            y = Softmax(changed)
        }""",
        0,
    ),
    "logits": (
        """g (float[8,16] x) => (float[8,200] y) {
            a = MatMul(x, square)
            b = Softmax(a)
            c = MatMul(b, square)
            d = Relu(c)
            e = MatMul(d, square)
            f = Add(e, b)
            g = MatMul(f, square)
            h = Tanh(g)
            y = MatMul(h, vocabulary)
        }""",
        8 * 16 * 4,
    ),
}


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize("name", GRAPHS)
def test_buffers_and_values(name, target):
    graph, most_bytes = GRAPHS[name]
    model = parse_model(graph, **WEIGHTS)
    module = dialect.from_onnx(model, target=target)
    without_scratch = passes.PIPELINE[: passes.PIPELINE.index("reserve-scratch")]
    passes.run_passes(module, [*without_scratch, "plan-memory"])
    assert "berth.copy" not in str(module)
    main = next(op for op in module.body if op.sym_name.value == "main")
    assert main.attributes["berth.lower_bound_bytes"].value <= most_bytes
    assert_matches_onnxruntime(model, target=target)
