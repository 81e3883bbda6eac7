"""Products and convolutions on the simulator, against ONNX Runtime."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import berth
from berth._codegen.amd import product, tiling
from support.amd import FAMILIES, compile_here, simulate
from support.graphs import (
    assert_close,
    assert_matches_onnxruntime,
    normal,
    open_session,
    parse_model,
    random_feeds,
    run_onnxruntime,
)

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64}


def check(model, target, products):
    """Also checks that the tuned emitter took `products` kernels."""
    compiled, feeds = compile_here(model, target), random_feeds(model)
    assert sum(kernel.emitter == "product" for kernel in compiled.variant.kernels) == products
    outputs = simulate(compiled, target, feeds)
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        assert_close(actual, expected)
    return compiled


def ragged_layer(element):
    """No size is a multiple of a tile or a chunk."""
    return parse_model(
        f"""
        g ({element}[37, 75] x, {element}[37, 45] skip) => ({element}[37, 45] y) {{
            dense = Gemm (x, w, bias)
            sum = Add (dense, skip)
            y = Relu (sum)
        }}""",
        w=normal(75, 45, dtype=TYPES[element]),
        bias=normal(45, dtype=TYPES[element]),
    )


@pytest.mark.parametrize("element", ["float", "float16"])
@pytest.mark.parametrize("target", FAMILIES)
def test_a_ragged_layer_with_an_epilogue(target, element):
    check(ragged_layer(element), target, 1)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_doubles(target):
    check(ragged_layer("double"), target, 1)


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx950", "gfx1100", "gfx1201"])
def test_bfloat16(target):
    x, w = (normal(*shape, dtype=ml_dtypes.bfloat16) for shape in ((20, 96), (96, 24)))
    model = parse_model("g (bfloat16[20, 96] x) => (bfloat16[20, 24] y) { y = MatMul (x, w) }", w=w)
    (y,) = simulate(compile_here(model, target), target, {"x": x})
    assert_close(y, (x.astype(np.float32) @ w.astype(np.float32)).astype(y.dtype))


@pytest.mark.parametrize(("target", "element"), [("gfx942", "float"), ("gfx1201", "float16")])
def test_factors_in_every_order(target, element):
    model = parse_model(
        f"""
        g ({element}[2, 3, 20, 24] a, {element}[3, 24, 18] b, {element}[40, 19] c, {element}[40] v)
          => ({element}[2, 3, 20, 18] batched, {element}[19, 19] gram, {element}[21, 19] left,
              {element}[2, 3, 20, 17] stacked, {element}[33] row) {{
            batched = MatMul (a, b)
            turned = Transpose (c)
            gram = MatMul (turned, c)
            left = MatMul (first, c)
            stacked = MatMul (a, stack)
            row = MatMul (v, second)
        }}""",
        first=normal(21, 40, dtype=TYPES[element]),
        second=normal(40, 33, dtype=TYPES[element]),
        stack=normal(3, 24, 17, dtype=TYPES[element]),
    )
    check(model, target, 5)


def convolutions(element):
    """The first reads channels first and writes them last; the last one writes them first."""
    return parse_model(
        f"""
        g ({element}[2, 3, 13, 11] x) => ({element}[2, 10, 4, 3] y) {{
            stem = Conv <strides = [2, 2], pads = [2, 1, 2, 3]> (x, w1, bias)
            wide = Conv <pads = [1, 1, 1, 1]> (stem, w2)
            grouped = Conv <group = 2, dilations = [2, 1], pads = [2, 1, 2, 0]> (wide, w3)
            y = Conv <strides = [2, 2]> (grouped, w4)
        }}""",
        w1=normal(64, 3, 5, 5, dtype=TYPES[element]) / 8,
        bias=normal(64, dtype=TYPES[element]),
        w2=normal(24, 64, 3, 3, dtype=TYPES[element]) / 24,
        w3=normal(20, 12, 3, 2, dtype=TYPES[element]) / 8,
        w4=normal(10, 20, 1, 1, dtype=TYPES[element]),
    )


@pytest.mark.parametrize(
    ("target", "element"), [("gfx942", "float"), ("gfx1100", "float16"), ("gfx1201", "float")]
)
def test_convolutions(target, element):
    check(convolutions(element), target, 4)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_padded_convolution_loads_whole_aligned_chunks(target):
    model = parse_model(
        """
        g (float16[1, 9, 9, 64] x) => (float16[1, 32, 9, 9] y) {
            channels_last = Transpose <perm = [0, 3, 1, 2]> (x)
            y = Conv <pads = [1, 1, 1, 1]> (channels_last, w)
        }""",
        w=normal(32, 64, 3, 3, dtype=np.float16),
    )
    (text,) = check(model, target, 1).code.llvm_ir
    loads = re.findall(r"load ([^,]*), ptr addrspace\(1\) [^,]*, align (\d+)", text)
    assert set(loads) == {("<8 x half>", "16")}
    assert ("buffer.load.v4i32" in text) == (target == "gfx942")


def test_padding_that_is_not_zero():
    model = parse_model(
        """
        g (float[1, 5, 6] x) => (float[1, 7, 7] y) {
            padded = Pad (x, pads, fill)
            y = Conv (padded, w)
        }""",
        pads=[0, 0, 2, 0, 0, 1],
        fill=np.float32(3),
        w=normal(7, 5, 3),
    )
    check(model, "gfx942", 1)


def test_an_infinity_stays_in_its_row_and_column():
    """Tiles reach past the factors, where they must find zeros on both sides."""
    x, w = normal(5, 43), normal(43, 6)
    x[0, 0] = x[4, 42] = w[42, 5] = np.inf
    model = parse_model("g (float[5, 43] x) => (float[5, 6] y) { y = MatMul (x, w) }", w=w)
    assert_matches_onnxruntime(model, {"x": x}, "gfx942")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_long_product_with_few_results_adds_atomically_into_a_fill(target):
    model = parse_model(
        "g (float[6, 30001] x) => (float[6, 9] y) { y = MatMul (x, w) }", w=normal(30001, 9)
    )
    compiled = check(model, target, 1)
    assert any("atomicrmw fadd" in text for text in compiled.code.llvm_ir)


def test_variants_share_a_packed_weight():
    model = parse_model(
        "g (float[n, 64] x) => (float[n, 48] y) { y = MatMul (x, w) }", w=normal(64, 48)
    )
    program = berth.compile(model, target="gfx942", dims={"n": [1, 700]})
    keys = {variant.weights[0].key for variant, _ in program._bundle.variants}
    assert len(keys) == 1
    with open_session(program, "gfx942") as session:
        feeds = {"x": normal(700, 64)}
        assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0])


def tiled_at_random(seed, monkeypatch):
    """Small problems never get large tiles from the cost model, so this overrules it."""
    generator = random.Random(seed)

    def any_tiling(problem, target, may_split=False):
        return generator.choice(list(tiling.candidates(problem, target, may_split)))

    monkeypatch.setattr(product, "best_tiling", any_tiling)
    element = generator.choice(["float", "float16"])
    rows, depth, columns = (
        generator.choice([64, 128, generator.randrange(40, 150)]) for _ in "mkn"
    )
    model = parse_model(
        f"""
        g ({element}[{rows}, {depth}] a, {element}[{depth}, {columns}] b,
           {element}[1, 32, 9, 8] image, {element}[1, {columns}, 9, 8] skip)
          => ({element}[{rows}, {columns}] y, {element}[1, {columns}, 9, 8] z) {{
            y = MatMul (a, b)
            filtered = Conv <pads = [1, 1, 1, 1]> (image, w)
            z = Add (filtered, skip)
        }}""",
        w=normal(columns, 32, 3, 3, dtype=TYPES[element]) / 16,
    )
    return model, FAMILIES[seed % len(FAMILIES)]


@pytest.mark.parametrize("seed", range(5))
def test_any_tiling_is_right(seed, monkeypatch):
    check(*tiled_at_random(seed, monkeypatch), 2)
