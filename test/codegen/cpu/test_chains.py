"""Compiled for a large image, so that the product is never stored, and run at small ones."""

import numpy as np
import pytest

import berth
from support.cases import SSE, case, merged
from support.open_cases import assert_open_cases_match

LARGE = {"b": 1, "h": 200, "w": 200}


def chain(attributes, channels, window, first="", between="Relu(p)", emitter="chain", **others):
    body = (
        f"p = Conv<{first or 'group=1'}>(x, W, B)  r = {between}"
        f"  y = Conv<{attributes}, group={channels}>(r, F, B)"
    )
    weights = {"W": (channels, 5, 1, 1), "B": (channels,), "F": (channels, 1, *window)}
    return case(emitter, body, x=("b", 5, "h", "w"), **weights | others)


CHAINS = {
    "same": chain("pads=[1, 1, 1, 1]", 32, (3, 3)),
    "strided_and_ragged": chain("pads=[2, 1, 2, 3], strides=[2, 2]", 37, (5, 5)),
    "dilated_far": chain("pads=[2, 300, 0, 300], dilations=[2, 300]", 24, (2, 3)),
    "down_the_columns": chain("pads=[1, 0, 1, 0]", 80, (3, 1), first="strides=[2, 2]"),
    "with_a_residual": chain(
        "pads=[1, 1, 1, 1]", 20, (3, 3), between="Add(p, z)", z=("b", 20, "h", "w")
    ),
}


@pytest.mark.parametrize("target", ["cpu", SSE])
def test_chains(target):
    runs = [(1, 1, 1), (0, 3, 3), (3, 2, 13), (2, 7, 15), (1, 45, 31), (1, 3, 1000)]
    assert_open_cases_match(CHAINS, LARGE, runs, target)


def test_the_wide_image_leaves_the_arena():
    body = "p = Conv(x, W)  r = Relu(p)  y = Conv<group=96, strides=[2, 2]>(r, F)"
    wide = case(None, body, x=(1, 16, 112, 112), W=(96, 16, 1, 1), F=(96, 1, 3, 3))
    report = berth.compile(merged({"wide": wide}, np.float32)[0]).report()
    assert report["memory"]["arena_bytes"] < 96 * 112 * 112
