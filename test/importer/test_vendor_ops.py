"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import pytest

import berth
from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.importing import fold, imported_ops
from support.node_models import vendor_model


def check(nodes, feeds, **weights):
    model = vendor_model(nodes, feeds, **weights)
    assert imported_ops(model.SerializeToString(), feeds)
    for actual, expected in zip(fold(model, feeds), run_onnxruntime(model, feeds), strict=True):
        if expected.dtype.itemsize == 1:  # a tie may round either way
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert abs(actual.astype(int) - expected).max() <= 1
            assert (actual != expected).mean() < 0.1
        else:
            assert_close(actual, expected)


def bytes_of(*shape, dtype=np.uint8, seed=0):
    """Seven bits, with which ONNX Runtime's sums don't saturate."""
    low = -64 if dtype == np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 128, shape).astype(dtype)


QUANTIZED = {"S": np.float32(0.043), "T": np.float32(0.071), "Z": np.uint8(61), "V": np.uint8(90)}


def test_activations():
    nodes = """y0 = ms.Gelu(x) y1 = ms.BiasGelu(x, B) y2 = ms.FastGelu(x) y3 = ms.FastGelu(x, B)
               y4 = ms.QuickGelu(x) y5 = ms.QuickGelu <alpha = 1.0> (x)"""
    check(nodes, {"x": normal(2, 3, 4)}, B=normal(4))


@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"LeakyRelu", activation_params = [0.3]',
        '"Clip", activation_params = [-1.0, 2.0]',
        '"HardSigmoid", activation_params = [0.1, 0.4]',
    ],
)
def test_fused_convolution(activation):
    nodes = f"y = ms.FusedConv <pads = [1, 1, 1, 1], activation = {activation}> (x, W, B, z)"
    feeds = {"x": normal(2, 3, 4, 5), "z": normal(2, 2, 4, 5)}
    check(nodes, feeds, W=normal(2, 3, 3, 3), B=normal(2))


def test_fused_products():
    nodes = """y0 = ms.FusedMatMul <transB = 1, alpha = 0.5> (x, x)
        y1 = ms.FusedMatMul <transBatchA = 1, transBatchB = 1, transA = 1> (x, x)
        y2 = ms.FusedGemm <transB = 1, alpha = 2.0, activation = "LeakyRelu",
                           activation_alpha = 0.2> (W, W, B)
        y3 = ms.FusedGemm <transA = 1, activation = "Softsign"> (W, W)"""
    check(nodes, {"x": normal(2, 3, 4, 5)}, W=normal(3, 4), B=normal(3))


def test_quantized_operators():
    nodes = """y0 = ms.QLinearAdd(x, S, Z, z, T, V, T, Z) y1 = ms.QLinearMul(x, S, Z, z, T, Z, T, V)
        y2 = ms.QLinearSigmoid(x, S, Z, Fine, None) y3 = ms.QLinearLeakyRelu(x, S, Z, T, V)
        y4 = ms.QLinearGlobalAveragePool <channels_last = 1> (x, S, Z, T, V)
        y5 = ms.QLinearAveragePool <kernel_shape = [2, 3], pads = [1, 0, 0, 1]> (x, S, Z, T, V)
        y6 = ms.QLinearConcat <axis = 1> (T, V, x, S, Z, x, T, V)
        y7 = ms.QLinearSoftmax <opset = 13, axis = 1> (x, S, Z, Fine, None)
        y8 = ms.QLinearWhere(C, x, S, Z, z, T, V, T, Z)
        y9 = ms.NhwcMaxPool <kernel_shape = [2, 2]> (x)
        y10 = ms.QLinearConv <channels_last = 1> (x, S, Z, W, Fine, Z, T, V)
        y11 = ms.QuantizeLinear(yf, T, V) yf = ms.DequantizeLinear(x, S, Z)"""
    feeds = {"x": bytes_of(2, 3, 4, 5), "z": bytes_of(4, 1)}
    weights = {"Fine": np.float32(1 / 256), "None": np.uint8(0), "W": bytes_of(2, 5, 2, 2)}
    types = {f"y{number}": "uint8" for number in range(12)}
    check(nodes, feeds, types=types, C=normal(5) > 0, **weights, **QUANTIZED)


def test_quantized_products():
    nodes = """y0 = ms.MatMulIntegerToFloat(a, W, S, Scales, Z, Zeros, B)
        y1 = ms.DynamicQuantizeMatMul(x, W, Scales, Zeros, B) y2 = ms.DynamicQuantizeMatMul(x, W, S)
        y3 = ms.QGemm <alpha = 0.5> (a, S, Z, W, Scales, Zeros, C)
        y4 = ms.QGemm <transA = 1> (a, S, Z, a, S, V, , Big, V)"""
    weights = {"W": bytes_of(6, 4, dtype=np.int8), "Zeros": np.int8([0, 1, -2, 3])}
    weights |= {"Scales": abs(normal(4)), "B": normal(4), "C": np.int32([900, -70, 0, 5])}
    feeds = {"a": bytes_of(3, 6), "x": normal(2, 3, 6)}
    check(nodes, feeds, types={"y4": "uint8"}, Big=np.float32(0.3), **weights, **QUANTIZED)


def test_a_quantized_lstm_is_as_near_as_onnx_runtimes_rounding_allows():
    nodes = """y, y1, y2 = ms.DynamicQuantizeLSTM <hidden_size = 3, direction = "bidirectional">
        (x, W, R, B, , , , , Scale, Zero, Scales, Zeros)"""
    weights = {"W": bytes_of(2, 4, 12, dtype=np.int8), "R": bytes_of(2, 3, 12, dtype=np.int8)}
    weights |= {"Scale": np.float32([0.01, 0.02]), "Scales": abs(normal(2, 12)) / 99}
    weights |= {"Zero": np.int8([0, 0]), "Zeros": np.zeros((2, 12), np.int8), "B": normal(2, 24)}
    feeds = {"x": normal(3, 2, 4)}
    model = vendor_model(nodes, feeds, **weights)
    outputs = berth.Session(model).run(None, feeds)
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.02)


FLAGS = np.int32([[1, 1, 1, 1, 0], [0, 1, 1, 0, 1]])
MASKS = [np.int32([5, 3]), np.int32([5, 4, 0, 1]), FLAGS, np.stack([FLAGS] * 3, 1)]


@pytest.mark.parametrize("mask", MASKS, ids=["ends", "ends and starts", "flags", "flags by row"])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_past(mask, causal):
    node = f"<num_heads = 2, unidirectional = {causal}>"
    nodes = f"""y0, y1 = ms.Attention {node} (x, W, B, mask, past)
                y2, y3 = ms.QAttention {node} (a, Q, B, S, Fine, mask, Z, , past)"""
    feeds = {"x": normal(2, 3, 6), "a": bytes_of(2, 3, 6), "past": normal(2, 2, 2, 2, 4)}
    weights = {"W": normal(6, 24), "B": normal(24), "Q": bytes_of(6, 24, dtype=np.int8)}
    check(nodes, feeds | {"mask": mask}, Fine=np.float32(0.01), **weights, **QUANTIZED)


def test_attention_with_a_bias_and_wider_values():
    nodes = "y = ms.Attention <num_heads = 2, qkv_hidden_sizes = [4, 4, 6], scale = 0.3> "
    feeds = {"x": normal(2, 3, 6), "bias": normal(1, 2, 3, 3)}
    check(nodes + "(x, W, B, , , bias)", feeds, W=normal(6, 14), B=normal(14))


def test_multi_head_attention():
    nodes = """y0 = ms.MultiHeadAttention <num_heads = 2> (q, k, v, B, mask, bias)
        y1, y2, y3 = ms.MultiHeadAttention <num_heads = 2, unidirectional = 1>
            (q, q, q, , , , past, past)
        y4 = ms.MultiHeadAttention <num_heads = 2> (q, past, past)"""
    feeds = {"q": normal(2, 3, 8), "k": normal(2, 5, 8), "v": normal(2, 5, 6), "mask": FLAGS}
    check(nodes, feeds | {"bias": normal(2, 1, 3, 5), "past": normal(2, 2, 2, 4)}, B=normal(22))


def test_embeddings():
    nodes = """y0, y1, y2 = ms.EmbedLayerNormalization(ids, mask, W, P, W, S, B, mask)
               y3, y4 = ms.EmbedLayerNormalization(ids, , W, P, , S, B, , ids)"""
    feeds = {"ids": np.int32([[0, 3, 2], [1, 1, 4]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    weights = {"W": normal(5, 4), "P": normal(7, 4), "S": normal(4), "B": normal(4, seed=1)}
    check(nodes, feeds, types={"y1": "int32", "y4": "int32"}, **weights)


def test_quantized_embeddings():
    nodes = """y0, y1 = ms.QEmbedLayerNormalization <epsilon = 1e-5> (
        ids, mask, W, P, W, G, B, mask, S, T, T, S, T, Z, V, V, V, Z)"""
    feeds = {"ids": np.int32([[0, 3, 2], [1, 1, 4]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    weights = {"W": bytes_of(5, 4), "P": bytes_of(7, 4), "G": bytes_of(4), "B": bytes_of(4, seed=1)}
    check(nodes, feeds, types={"y1": "int32"}, **weights, **QUANTIZED)


def test_ops_that_onnx_runtime_has_only_on_gpus():
    """Against the same in standard ops."""
    fused = """y0, y1 = ms.SkipGroupNorm <groups = 2, activation = 1> (x, S, B, skip, B)
        y2 = ms.NhwcConv(x, W) y3 = ms.BiasAdd(x, B, x) y4 = ms.BiasSplitGelu(x, B)"""
    plain = """u = Unsqueeze(skip, Pixels) y1 = Sum(x, u, B)
        t = Transpose <perm = [0, 3, 1, 2]> (y1)
        n = GroupNormalization <num_groups = 2> (t, S, B) s = Sigmoid(n) m = Mul(n, s)
        y0 = Transpose <perm = [0, 2, 3, 1]> (m) c = Transpose <perm = [0, 3, 1, 2]> (x)
        w = Transpose <perm = [0, 3, 1, 2]> (W) d = Conv(c, w)
        y2 = Transpose <perm = [0, 2, 3, 1]> (d) y3 = Sum(x, B, x) e = Add(x, B)
        a, b = Split <axis = 3, num_outputs = 2> (e) g = Gelu(b) y4 = Mul(a, g)"""
    feeds = {"x": normal(2, 3, 5, 4), "skip": normal(2, 4)}
    weights = {"S": normal(4), "B": normal(4, seed=1), "W": normal(3, 2, 2, 4), "Pixels": [1, 2]}
    sum_, *expected = run_onnxruntime(vendor_model(plain, feeds, **weights), feeds)
    expected.insert(1, sum_)
    actual = fold(vendor_model(fused, feeds, **weights), feeds)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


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


def test_ops_that_onnx_has_withdrawn():
    nodes = """y0 = Affine <alpha = 2.0, beta = 0.5> (x) y1 = Scale <scale = 3.0> (x)
        y2 = ScaledTanh <alpha = 2.0, beta = 0.5> (x)
        y3 = ParametricSoftplus <alpha = 2.0, beta = 0.5> (x)
        y4 = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x)
        y5 = Crop <border = [1, 0, 2, 1]> (x) y6 = Crop <border = [2, 1, 0, 0], scale = [2, 3]> (x)
        y7 = DynamicSlice(x, Starts, Ends, Axes)"""
    feeds = {"x": normal(2, 3, 4, 5)}
    model = vendor_model(nodes, feeds, Starts=[1], Ends=[-1], Axes=[3])
    next(entry for entry in model.opset_import if not entry.domain).version = 9
    for pair in zip(fold(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(*pair)


def test_attention_whose_past_is_a_buffer_with_room():
    nodes = "y0, y1, y2 = ms.MultiHeadAttention <num_heads = 2> (q, k, v, , , , pk, pv, held)"
    feeds = {name: normal(1, 1, 8, seed=seed) for seed, name in enumerate("qkv")}
    feeds |= {"pk": normal(1, 2, 5, 4), "pv": normal(1, 2, 5, 4, seed=1), "held": np.int32([0])}
    model = vendor_model(nodes, feeds)
    with open_session(model) as session:
        for held in 0, 2, 4:
            feed = feeds | {"held": np.int32([held])}
            for pair in zip(session.run(None, feed), run_onnxruntime(model, feed), strict=True):
                assert_close(*pair)
        with pytest.raises(berth.InputError, match="no room"):
            session.run(None, feeds | {"held": np.int32([5])})
