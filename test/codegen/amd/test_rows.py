"""Each way in which threads share rows, on the simulator, against ONNX Runtime."""

import numpy as np
import pytest

from support.amd import compile_here
from support.graphs import assert_matches_onnxruntime, normal, parse_model

WAVE_SIZES = pytest.mark.parametrize("target", ["gfx942", "gfx1100"])


@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1201"])
def test_teams_of_part_of_a_wave_a_wave_and_a_workgroup(target):
    model = parse_model(
        """
        g (float[9, 20] short, float16[3, 384] middle, float[2, 20483] long)
          => (float[9, 20] a, float16[3, 384] b, float[2, 20483] c) {
            a = Softmax (short)
            b = LayerNormalization (middle, scale, shift)
            c = LogSoftmax (long)
        }""",
        scale=normal(384, dtype=np.float16),
        shift=normal(384, dtype=np.float16, seed=1),
    )
    assert_matches_onnxruntime(model, target=target)


@WAVE_SIZES
def test_rows_that_lie_side_by_side(target):
    model = parse_model(
        """
        g (float[150, 37] few, float[1, 40, 40, 16] image)
          => (float[150, 37] soft, float[1, 16, 40, 40] depthwise, float[1, 16, 1, 1] mean) {
            soft = Softmax <axis = 0> (few)
            channels_last = Transpose <perm = [0, 3, 1, 2]> (image)
            depthwise = Conv <group = 16, pads = [2, 2, 2, 2]> (channels_last, w)
            mean = GlobalAveragePool (channels_last)
        }""",
        w=normal(16, 1, 5, 5),
    )
    assert_matches_onnxruntime(model, target=target)


@WAVE_SIZES
def test_shuffles_carry_any_type(target):
    model = parse_model("""
        g (int64[3, 700] wide, int8[3, 700] narrow, double[3, 700] real)
          => (int64[3, 1] a, int8[3, 1] b, double[3, 1] c) {
            last = Constant <value = int64[1] {1}> ()
            a = ReduceSum (wide, last)
            b = ReduceMin (narrow, last)
            c = ReduceMax (real, last)
        }""")
    generator = np.random.default_rng(0)
    feeds = {
        "wide": generator.integers(-(2**40), 2**40, (3, 700)),
        "narrow": generator.integers(-100, 100, (3, 700), np.int8),
        "real": normal(3, 700, dtype=np.float64),
    }
    assert_matches_onnxruntime(model, feeds, target)


LONG_SUMS = """
    g (float[3, 100003] x, float[40001, 6] y) => (float[3] along, float[6] across) {
        along = ReduceSum <keepdims = 0> (x, one)
        across = ReduceSum <keepdims = 0> (y, zero)
    }"""


@WAVE_SIZES
def test_long_sums_are_split_over_workgroups(target):
    model = parse_model(LONG_SUMS, one=[1], zero=[0])
    assert_matches_onnxruntime(model, target=target)
    kernels = compile_here(model, target).variant.kernels
    grids = [kernel.entries[0].grid[0] for kernel in kernels if kernel.emitter == "rows"]
    assert len(grids) == 2
    assert min(grids) > 6


def test_gathered_rows_are_read_by_neighbouring_threads():
    model = parse_model(
        """
        g (int64[1, 32] tokens) => (float[1, 32, 256] y) {
            embedded = Gather (table, tokens)
            y = LayerNormalization (embedded, scale)
        }""",
        table=normal(50, 256),
        scale=normal(256),
    )
    assert_matches_onnxruntime(model, {"tokens": np.arange(32)[None]}, "gfx942")
    (kernel,) = compile_here(model, "gfx942").variant.kernels
    assert kernel.entries[0].grid[0] * kernel.entries[0].block[0] == 32 * 64
