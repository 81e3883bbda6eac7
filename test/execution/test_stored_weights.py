"""How many bytes a weight takes in a program: once if it is tied, and no wider than it must be."""

import ml_dtypes
import numpy as np
import pytest

from support.decoders import quantized
from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.node_models import model_of, vendor_model
from support.quantized_weights import launched

TARGETS = ["cpu", "gfx942"]
AT = np.array([[3, 249, 0], [-1, 64, 129]])


def stored_bytes(nodes, feeds, target, **weights):
    """Also checks the results."""
    model = vendor_model(nodes, feeds, **weights)
    with open_session(model, target) as session:
        for pair in zip(session.run(None, feeds), run_onnxruntime(model, feeds), strict=True):
            assert_close(*pair)
        return launched(session, feeds)[1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("exact_in", "size"), [(np.float32, 4), (ml_dtypes.bfloat16, 2)])
def test_a_tied_embedding_is_stored_once(target, exact_in, size):
    table = normal(250, 64).astype(exact_in).astype(np.float32)
    nodes = "x = Gather(T, at)  w = Transpose(T)  y = MatMul(x, w)"
    assert stored_bytes(nodes, {"at": AT}, target, T=table) <= 1.1 * size * table.size


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_gather_reads_no_table_that_a_product_has_rounded(target, dtype):
    table, feeds = normal(256, 128, dtype=np.float16).astype(dtype), {"at": np.arange(64)}
    model = model_of("y0 = Gather(T, at)  w = Transpose(T)  y1 = MatMul(y0, w)", feeds, T=table)
    with open_session(model, target, precision="bf16") as session:
        rows, products = session.run(None, feeds)
    np.testing.assert_array_equal(rows, table[:64])
    expected = table[:64].astype(np.float32) @ table.T.astype(np.float32)
    assert_close(*(each.astype(ml_dtypes.bfloat16) for each in (products, expected)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_tied_quantized_embedding_is_stored_once(target):
    weights = quantized("T", 250, 64)
    nodes = """
        flat = Reshape(T, SHAPE)
        x = ms.GatherBlockQuantized<block_size=32>(flat, at, T_scales)
        y = ms.MatMulNBits<K=64, N=250, block_size=32>(x, T, T_scales)
    """
    stored = stored_bytes(nodes, {"at": AT}, target, SHAPE=np.array([250, 32]), **weights)
    assert stored <= 1.1 * sum(array.nbytes for array in weights.values())


def test_a_weight_is_narrowed_only_if_every_element_survives():
    halves, almost = (
        normal(300, 256, seed=n).astype(np.float16).astype(np.float32) for n in (0, 1)
    )
    almost[-1, -1] = 1 + 2.0**-20
    nodes = "y0 = MatMul(x, A)  y1 = Gemm(x, B)"
    stored = stored_bytes(nodes, {"x": normal(2, 300)}, "cpu", A=halves, B=almost)
    assert stored == (2 + 4) * halves.size


@pytest.mark.parametrize("target", TARGETS)
def test_dequantized_weights_keep_their_codes(target):
    random = np.random.default_rng(0)
    nodes = """
        a = DequantizeLinear<axis=0, block_size=32>(NIBBLES, BLOCKS, ZEROS)  y0 = MatMul(x, a)
        b = DequantizeLinear<axis=0>(BYTES, CHANNELS)  y1 = Gemm<transB=1>(x, b, CHANNELS)
        c = DequantizeLinear(BYTES, ONE)  d = Transpose(c)  y2 = MatMul(x, d)
    """
    weights = {"BLOCKS": normal(4, 64), "CHANNELS": normal(64), "ONE": np.array(0.3, np.float32)}
    for name, rows in (("NIBBLES", 122), ("ZEROS", 4)):
        weights[name] = random.integers(-8, 8, (rows, 64)).astype(ml_dtypes.int4)
    weights["BYTES"] = random.integers(-128, 128, (64, 122), np.int8)
    assert stored_bytes(nodes, {"x": normal(5, 122)}, target, **weights) <= 1.8 * 122 * 64
