import platform
from dataclasses import replace

import numpy as np
import pytest

from berth._codegen.cpu.machine import machine_for
from support.cases import assert_cases_match, case

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the emitter is for x86")

MATMUL = "y = MatMulInteger(x, W, z, Z)"
CONV = "y = ConvInteger<{}>(x, W, z, Z)"


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(len(shape)).integers(info.min, info.max + 1, shape, dtype)


def quantized(emitter, body, x, weights, zero=0, dtype=np.int8):
    """ONNX Runtime's products of u8 and i8 saturate on some CPUs, so signs are never mixed."""
    x, weights = integers(dtype, *x), integers(dtype, *weights)
    return case(emitter, body, x=x, W=weights, z=np.array(101, dtype), Z=np.array(zero, dtype))


PRODUCTS = {
    "byte_weights": quantized("quantized", MATMUL, (22, 38), (38, 35)),
    "nine_bit_weights": quantized("quantized", MATMUL, (9, 16), (16, 24), 3, np.uint8),
}

OTHERS = {
    "one_row": quantized("quantized", MATMUL, (1, 70), (70, 50)),
    "weights_per_batch": quantized("quantized", MATMUL, (2, 3, 7, 8), (3, 8, 20)),
    "sums_beyond_f32": quantized("quantized", MATMUL, (3, 4000), (4000, 16), 0, np.uint8),
    "four_bytes_to_a_lane": quantized("quantized", MATMUL, (120, 36), (36, 70)),
    "padded_bytes": quantized(
        "quantized", CONV.format("pads=[1, 1, 1, 1]"), (1, 8, 5, 5), (20, 8, 3, 3)
    ),
    "padded_with_a_computed_zero": case(
        "quantized",
        "q, s, z = DynamicQuantizeLinear(x)  y = ConvInteger<pads=[1, 2]>(q, W, z)",
        x=(1, 4, 9),
        W=integers(np.uint8, 20, 4, 3),
    ),
    "odd_depth": quantized("product", MATMUL, (7, 9), (9, 16)),
    "padded": quantized(
        "quantized", CONV.format("pads=[1, 1, 1, 1]"), (1, 6, 9, 9), (20, 6, 3, 3), 128, np.uint8
    ),
    "grouped": quantized(
        "quantized", CONV.format("group=2, strides=[2]"), (2, 8, 30), (32, 4, 3), 7, np.uint8
    ),
    "filters_beyond_f32": quantized(
        "quantized", CONV.format("group=1"), (1, 128, 4, 4), (8, 128, 3, 3), 0, np.uint8
    ),
    "depthwise": quantized(
        "depthwise", CONV.format("group=8"), (1, 8, 7, 7), (8, 1, 3, 3), 9, np.uint8
    ),
}


def decoded(body, x, weights, axis):
    """Both factors come from a DequantizeLinear, the weights with a scale for each column."""
    scales = np.linspace(0.01, 0.02, weights[axis], dtype=np.float32)
    return case(
        "quantized",
        f"a = DequantizeLinear(x, S, Z)  b = DequantizeLinear<axis={axis}>(W, T)  {body}",
        x=integers(np.uint8, *x),
        W=integers(np.int8, *weights),
        S=np.float32(0.03),
        Z=np.uint8(77),
        T=scales,
    )


DECODED = {
    "qdq_product": decoded("y = MatMul(a, b)", (2, 9, 20), (20, 35), 1),
    "qdq_transposed": decoded("y = Gemm<transB=1>(a, b)", (9, 20), (20, 20), 0),
    "qdq_padded": decoded("y = Conv<pads=[1, 2]>(a, b)", (1, 8, 9), (20, 8, 3), 0),
    "qdq_scaled_along_the_depth": replace(
        decoded("y = MatMul(a, b)", (3, 20), (20, 20), 0), emitter=None
    ),
}


def test_quantized_products_are_exact():
    cases = PRODUCTS | OTHERS | DECODED
    if not machine_for("cpu").is_x86:  # it has no integer emitter, but must be as exact
        cases = {name: replace(each, emitter="") for name, each in cases.items()}
    assert_cases_match(cases)


def test_quantized_products_on_the_simulator():
    chosen = {name: (OTHERS | DECODED)[name] for name in ("padded_bytes", "qdq_product")}
    assert_cases_match({name: replace(c, emitter="") for name, c in chosen.items()}, "gfx942")


def test_quantized_products_with_sse():
    assert_cases_match(PRODUCTS, "cpu:x86-64-v2")
