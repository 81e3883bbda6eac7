"""ONNX Runtime's own ops, against ONNX Runtime."""

import pytest

import berth
from support.graphs import assert_close, normal, run_onnxruntime
from support.importing import fold, imported_ops, vendor_model


def check(nodes, feeds, **weights):
    model = vendor_model(nodes, feeds, **weights)
    assert imported_ops(model.SerializeToString(), feeds)
    for actual, expected in zip(fold(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(actual, expected)


def test_activations():
    nodes = """y0 = ms.Gelu(x) y1 = ms.BiasGelu(x, B) y2 = ms.FastGelu(x) y3 = ms.FastGelu(x, B)
               y4 = ms.QuickGelu(x) y5 = ms.QuickGelu <alpha = 1.0> (x)"""
    check(nodes, {"x": normal(2, 3, 4)}, B=normal(4))


def test_layer_normalization_before_its_opset():
    check("y = LayerNormalization(x, S, S)", {"x": normal(2, 3, 4)}, opset=11, S=normal(4))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = ms.BiasGelu(x)", "it has 1 inputs"),
        ("y = ms.BiasGelu(x, N)", "its input bias can't be a tensor.int64"),
        ("y = ms.QuickGelu <alpha = 1> (x)", "'alpha' must have the type float"),
        ("y = ms.Gelu <beta = 1> (x)", "has no attribute 'beta'"),
    ],
)
def test_malformed_nodes(nodes, message):
    feeds = {"x": normal(2)}
    with pytest.raises(berth.ModelError, match=message):
        imported_ops(vendor_model(nodes, feeds, N=[1, 2]).SerializeToString(), feeds)
