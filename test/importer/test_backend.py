import numpy as np
import onnx
import pytest

import berth
import berth.backend
from support.graphs import normal, parse_model

MODEL = parse_model("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")


@pytest.mark.parametrize("device", ["CPU", "SIM"])
def test_inputs_by_position_and_by_name(device):
    a, b = normal(2), normal(2, seed=1)
    assert berth.backend.supports_device(device)
    prepared = berth.backend.prepare(MODEL, device)
    np.testing.assert_array_equal(prepared.run([a, b])[0], a - b)
    np.testing.assert_array_equal(prepared.run({"b": a, "a": b})["y"], b - a)
    with pytest.raises(berth.InputError, match="takes the inputs"):
        prepared.run([a])


def test_run_node():
    node, x = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"]), normal(5)
    (y,) = berth.backend.run_node(node, [x, np.float32(0)], opset_version=13)
    np.testing.assert_array_equal(y, np.minimum(x, 0))


def test_what_it_cannot_do():
    text = parse_model("g (float[2] x) => (string[2] y) { y = Cast <to = 8> (x) }")
    assert berth.backend.is_compatible(MODEL)
    assert not berth.backend.is_compatible(text)
    assert not berth.backend.supports_device("CUDA")
