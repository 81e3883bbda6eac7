"""Products on the int8 and bf16 matrix instructions, on the simulator, against NumPy."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from support.amd import FAMILIES, compile_here, simulate
from support.graphs import normal, parse_model, run_onnxruntime


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(len(shape)).integers(info.min, info.max + 1, shape, dtype)


def instructions(compiled):
    for kernel in compiled.variant.kernels:
        assert kernel.statistics["spills"] == kernel.statistics["scratch_bytes"] == 0
    text = "".join(compiled.code.llvm_ir)
    return set(
        re.findall(r"amdgcn\.(?:mfma|wmma)\.\w+\.\d+x\d+x\d+\.?(?:iu?(?=8))?(b?fp?\d+|8)", text)
    )


@pytest.mark.parametrize("target", FAMILIES)
def test_bytes_give_exact_sums(target):
    x, w = integers(np.uint8, 2, 37, 208), integers(np.int8, 2, 208, 45)
    model = parse_model(
        "g (uint8[2, 37, 208] x) => (int32[2, 37, 45] y) { y = MatMulInteger (x, w, zero) }",
        w=w,
        zero=np.uint8(77),
    )
    compiled = compile_here(model, target)
    (y,) = simulate(compiled, target, {"x": x})
    np.testing.assert_array_equal(y, (x.astype(int) - 77) @ w)
    assert instructions(compiled) == (set() if target == "gfx1030" else {"8"})


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_convolutions_requantise_in_their_epilogues(target):
    """Scales that are powers of two leave no room for rounding."""
    model = parse_model(
        """
        g (uint8[1, 3, 9, 7] x) => (uint8[1, 21, 9, 7] y) {
            a = QLinearConv <pads = [1, 1, 1, 1]> (x, fine, high, w1, fine, high, coarse, low)
            b = QLinearConv <pads = [1, 1, 1, 1]> (a, fine, low, w2, fine, high, coarse, odd)
            y = QLinearConv <pads = [1, 1, 1, 1]> (b, fine, odd, w3, fine, high, coarse, odd)
        }""",
        w1=integers(np.uint8, 32, 3, 3, 3),
        w2=integers(np.uint8, 32, 32, 3, 3),
        w3=integers(np.uint8, 21, 32, 3, 3),
        fine=np.float32(2**-5),
        coarse=np.float32(1),
        **{name: np.uint8(zero) for name, zero in {"low": 0, "odd": 101, "high": 128}.items()},
    )
    compiled, feeds = compile_here(model, target), {"x": integers(np.uint8, 1, 3, 9, 7)}
    (y,) = simulate(compiled, target, feeds)
    np.testing.assert_array_equal(y, run_onnxruntime(model, feeds)[0])
    assert len(np.unique(y)) > 50 and instructions(compiled) == {"8"}
    assert [kernel.emitter for kernel in compiled.variant.kernels] == ["product"] * 3


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_precision_bf16_rounds_the_factors_of_products_and_attention(target):
    x, w = normal(1, 1, 37, 72), normal(72, 45)
    model = parse_model(
        """
        g (float[1, 1, 37, 72] x) => (float[1, 1, 37, 45] y, float[1, 1, 37, 72] z) {
            y = MatMul (x, w)
            z = Attention <scale = 0.01> (x, x, x)
        }""",
        23,
        w=w,
    )
    compiled = compile_here(model, target, precision="bf16")
    y, z = simulate(compiled, target, {"x": x})
    rounded_x, rounded_w = (each.astype(bfloat16).astype(np.float64) for each in (x, w))
    np.testing.assert_allclose(y, rounded_x @ rounded_w, atol=2e-5)
    np.testing.assert_allclose(z, run_onnxruntime(model, {"x": x})[1], atol=5e-3)
    assert instructions(compiled) == {"bf16"}
    assert compiled.weights[0].pack().nbytes == 48 * 96 * 2


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_float8_over_its_whole_range(target):
    x, w = (integers(np.uint8, *shape).view(float8_e4m3fn) for shape in ((1, 19, 100), (100, 21)))
    x[np.isnan(x)], w[np.isnan(w)], x[0, 3, 5] = 0, 0, np.nan
    x[0, :2] = 0
    x[0, 0, 0], x[0, 1, 0] = 2**-9, 448
    model = parse_model(
        """
        g (float8e4m3fn[1, 19, 100] x) => (float[1, 19, 21] y) {
            a = DequantizeLinear (x, scale)
            b = DequantizeLinear (w, scale)
            y = MatMul (a, b)
        }""",
        w=w,
        scale=np.float32(0.5),
    )
    compiled = compile_here(model, target)
    (y,) = simulate(compiled, target, {"x": x})
    expected = x.astype(np.float64) @ w.astype(np.float64) / 4
    np.testing.assert_array_equal(y[0, :2], expected[0, :2])
    np.testing.assert_allclose(y, expected, atol=1e-6 * np.nanmax(abs(expected)))
    assert instructions(compiled) == {"f16" if target == "gfx1100" else "fp8"}
