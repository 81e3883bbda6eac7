"""Elementwise kernels on the simulator, against ONNX Runtime."""

import numpy as np
import pytest

from berth._codegen.amd import base
from support.amd import compile_here, simulate
from support.graphs import assert_matches_onnxruntime, normal, parse_model


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_transposed_input_turns_in_lds(target):
    model = parse_model("""
        g (float[2, 45, 70] a, float[2, 70, 45] b, float16[64, 3, 32] c)
          => (float[2, 70, 45] sum, float16[32, 3, 64] copy) {
            turned = Transpose <perm = [0, 2, 1]> (a)
            sum = Add (b, turned)
            copy = Transpose <perm = [2, 1, 0]> (c)
        }""")
    assert_matches_onnxruntime(model, target=target)
    kernels = compile_here(model, target).variant.kernels
    assert [kernel.emitter for kernel in kernels] == ["transpose", "transpose"]


def test_threads_load_and_store_sixteen_bytes():
    model = parse_model(
        "g (float16[64, 40] a, float16[40] b) => (float16[64, 40] y) {y = Add (a, b)}"
    )
    (text,) = compile_here(model, "gfx942").code.llvm_ir
    assert text.count("load <8 x half>") == 2
    assert text.count("store <8 x half>") == 1


@pytest.mark.parametrize(("rows", "index"), [(2**10, "i32"), (2**23, "i64")])
def test_indices_are_as_wide_as_the_buffers_need(rows, index):
    model = parse_model(f"""
        g (int8[{rows}, 1001] a, int8[1001] b) => (int8[{rows}, 1001] y) {{ y = Add (a, b) }}""")
    (text,) = compile_here(model, "gfx942").code.llvm_ir
    assert f"urem {index}" in text or f"udiv {index}" in text


def test_arithmetic_on_positions_keeps_all_64_bits():
    model = parse_model(
        """
        g (int64[5000] x) => (int64[5000] y) {
            multiples = Range (zero, limit, step)
            y = Add (x, multiples)
        }""",
        zero=0,
        limit=5000 * 10**9,
        step=10**9,
    )
    assert_matches_onnxruntime(model, {"x": np.arange(5000)}, "gfx942")


def test_a_grid_too_long_for_one_dimension_takes_two(monkeypatch):
    monkeypatch.setattr(base, "_MOST_THREADS_ACROSS", 256)
    model = parse_model("g (float[701] x) => (float[701] y) { y = Neg (x) }")
    compiled, x = compile_here(model, "gfx942"), normal(701)
    assert compiled.variant.kernels[0].entries[0].grid == (4, 3, 1)
    np.testing.assert_array_equal(simulate(compiled, "gfx942", {"x": x})[0], -x)
