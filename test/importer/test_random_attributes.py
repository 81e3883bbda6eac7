"""The ops with the most attributes, in random combinations, against ONNX Runtime."""

import numpy as np
import pytest

import berth
from support.graphs import assert_close, assert_matches_onnxruntime, normal, run_onnxruntime
from support.importing import fold
from support.node_models import model_of
from support.random_nodes import GENERATORS, recurrent


def draw(generator, seed):
    text, feeds, opset, weights = generator(np.random.default_rng(seed))
    return text, model_of(text, feeds, opset, **weights), feeds


@pytest.mark.parametrize("generator", GENERATORS)
def test_folded(generator):
    for seed in range(40):
        text, model, feeds = draw(generator, seed)
        # A recurrent layer stays a loop, which only a run computes.
        is_loop = generator is recurrent
        outputs = berth.Session(model).run(None, feeds) if is_loop else fold(model, feeds)
        for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
            try:
                assert_close(actual, expected)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {text}\n{error}") from None


@pytest.mark.parametrize("generator", GENERATORS)
def test_compiled(generator):
    _, model, feeds = draw(generator, seed=1)
    assert_matches_onnxruntime(model, feeds)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_large_windows_are_pooled_one_axis_at_a_time(target):
    window = "kernel_shape = [5, 7], strides = [2, 1], pads = [2, 3, 1, 0], ceil_mode = 1"
    nodes = f"""y0, y1 = MaxPool <{window}, dilations = [1, 2]> (x)
                y2 = AveragePool <{window}> (x) y3 = LpPool <{window}, p = 2> (x)"""
    feeds = {"x": normal(2, 3, 11, 14)}
    assert_matches_onnxruntime(model_of(nodes, feeds, 22), feeds, target)
