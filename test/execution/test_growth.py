"""Launches and memory grow no faster than the model or the request does."""

import numpy as np
import pytest

import berth
from support.graphs import (
    assert_close,
    assert_matches_onnxruntime,
    normal,
    open_session,
    parse_model,
    run_onnxruntime,
)


def dense_block(layers):
    nodes, weights = [], {}
    for layer in range(layers):
        features = ", ".join(f"f{number}" for number in range(layer + 1))
        weights[f"w{layer}"] = normal(4, 4 * (layer + 1), 1, 1) / (layer + 1)
        nodes += [
            f"c{layer} = Concat<axis = 1>({features})",
            f"f{layer + 1} = Conv(c{layer}, w{layer})",
        ]
    body = "\n".join([*nodes, f"y = Relu(f{layers})"])
    return parse_model(f"g (float[2,4,3,3] f0) => (float[2,4,3,3] y) {{ {body} }}", **weights)


def test_concats_of_all_earlier_features_share_one_buffer():
    assert berth.compile(dense_block(10)).report()["launches"] == 10 + 1
    assert_matches_onnxruntime(dense_block(5))


CAUSAL = {
    "is_causal": "y = Attention<is_causal = 1>(x, x, x)",
    "trilu": """
        tokens = Shape<start = 2, end = 3>(x)
        square = Concat<axis = 0>(tokens, tokens)
        lowest = ConstantOfShape<value = float[1] {-1e30}>(square)
        one = Constant<value_int = 1>()
        mask = Trilu(lowest, one)
        keys = Transpose<perm = [0, 1, 3, 2]>(x)
        scores = MatMul(x, keys)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        y = MatMul(weights, x)""",
}


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize("spelling", CAUSAL)
def test_causal_attention_takes_memory_linear_in_the_tokens(spelling, target):
    graph = f"g (float[1,2,n,16] x) => (float[1,2,n,16] y) {{ {CAUSAL[spelling]} }}"
    model = parse_model(graph, 23)
    program = berth.compile(model, target=target, dims={"n": berth.Dim()})
    fixed = berth.compile(model, target=target, dims={"n": 32768})
    for report in (program.report(dims={"n": 32768}), fixed.report()):
        assert report["memory"]["arena_bytes"] < 8 * 2 * 32768 * 16 * 4
    with open_session(program, target) as session:
        for tokens in (1, 37):
            feed = {"x": normal(1, 2, tokens, 16) / np.float32(2)}
            assert_close(session.run(None, feed)[0], run_onnxruntime(model, feed)[0])
