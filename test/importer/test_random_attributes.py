"""The ops with the most attributes, in random combinations, against ONNX Runtime."""

import numpy as np
import pytest

from support.graphs import assert_close, assert_matches_onnxruntime, run_onnxruntime
from support.importing import fold, model_of
from support.random_nodes import GENERATORS


def draw(generator, seed):
    text, feeds, opset, weights = generator(np.random.default_rng(seed))
    return text, model_of(text, feeds, opset, **weights), feeds


@pytest.mark.parametrize("generator", GENERATORS)
def test_folded(generator):
    for seed in range(40):
        text, model, feeds = draw(generator, seed)
        for actual, expected in zip(fold(model, feeds), run_onnxruntime(model, feeds), strict=True):
            try:
                assert_close(actual, expected)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {text}\n{error}") from None


@pytest.mark.parametrize("generator", GENERATORS)
def test_compiled(generator):
    _, model, feeds = draw(generator, seed=1)
    assert_matches_onnxruntime(model, feeds)
