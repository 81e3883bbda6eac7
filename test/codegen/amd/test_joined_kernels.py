"""Products that were merged, or took in a normalisation, on the simulator."""

import numpy as np
import pytest

import berth
from support.blocks import transformer_block
from support.graphs import (
    assert_close,
    normal,
    open_session,
    parse_model,
    random_feeds,
    run_onnxruntime,
)


def launches_if_right(model, target):
    program, feeds = berth.compile(model, target=target), random_feeds(model)
    with open_session(program, target) as session:
        outputs = session.run(None, feeds)
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        assert_close(actual, expected)
    return program.report()["launches"]


@pytest.mark.parametrize(("target", "dtype"), [("gfx942", np.float16), ("gfx1100", np.float32)])
def test_a_transformer_block_takes_five_launches(target, dtype):
    assert launches_if_right(transformer_block(2, 19, dtype), target) == 5


def test_rows_that_a_reshape_renumbers_and_a_result_that_lies_across_them():
    model = parse_model(
        """
        g (float[3, 7, 45] x) => (float[10, 21] y) {
            normal = LayerNormalization (x, gain)
            flat = Reshape (normal, shape)
            product = MatMul (flat, w)
            y = Transpose (product)
        }""",
        gain=normal(45),
        shape=[21, 45],
        w=normal(45, 10),
    )
    assert launches_if_right(model, "gfx942") == 1
