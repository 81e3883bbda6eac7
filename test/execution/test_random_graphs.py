"""Set BERTH_RANDOM_GRAPHS to a larger number to hunt for faults."""

import os

import pytest

from support.graphs import assert_matches_onnxruntime
from support.random_graphs import random_graph

COUNT = int(os.environ.get("BERTH_RANDOM_GRAPHS", "12"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph(seed):
    target = "gfx942" if seed % 3 == 2 else "cpu"
    assert_matches_onnxruntime(random_graph(seed, steps=20), target=target)
