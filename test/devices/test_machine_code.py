"""Runs the linked machine code: the hip device launches it, and an emulator executes it."""

import gc
import io
from contextlib import redirect_stdout
from unittest import mock

import numpy as np
import pytest

import berth
from berth._runtime import devices
from berth.tools._cli import self_test
from support.blocks import convolution_block, transformer_block
from support.graphs import assert_close, normal, parse_model, random_feeds, run_onnxruntime
from support.hip.emulator import HAS_EMULATOR, NEEDS, emulate
from support.hip.runtime import StandIn

pytestmark = pytest.mark.skipif(not HAS_EMULATOR, reason=NEEDS)

each_target = pytest.mark.parametrize(
    "target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
)


def passes_the_self_test(target):
    devices._open.cache_clear()
    hip, cases = StandIn([target], emulate), self_test._CASES
    if target == "gfx942":  # the emulator does not know its form of fp8
        cases = [case for case in cases if "fp8" not in case.title]
    with redirect_stdout(io.StringIO()) as report, mock.patch.object(self_test, "_CASES", cases):
        is_well = self_test.self_test("hip")
    gc.collect()
    assert is_well, report.getvalue() + "".join(hip.misuses[:1])


def run_emulated(model, target, feeds):
    """The outputs, and the emitters that made the code."""
    devices._open.cache_clear()
    hip = StandIn([target], emulate)
    program = berth.compile(model, target=target)
    try:
        with berth.Session(program, device="hip") as session:
            outputs = session.run(None, feeds)
    finally:
        gc.collect()  # what frees memory later would call a stand-in that has gone
        assert not hip.misuses, hip.misuses[0]
    return outputs, {kernel["emitter"] for kernel in program.report()["kernels"]}


@pytest.fixture
def check(stand_in):
    def check_model(model, target):
        feeds = random_feeds(model)
        outputs, emitters = stand_in.call(run_emulated, model, target, feeds)
        for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
            assert_close(actual, expected)
        return emitters

    return check_model


@each_target
def test_each_emitter(stand_in, target):
    stand_in.call(passes_the_self_test, target)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201"])
def test_a_product_that_adds_atomically(check, target):
    graph = "g (float[5, 9000] x) => (float[5, 7] y) { y = MatMul (x, w) }"
    emitters = check(parse_model(graph, w=normal(9000, 7)), target)
    assert emitters == {"product", "elementwise"}, "only a split product needs a fill"


BLOCKS = [
    ("gfx942", np.float32),
    ("gfx950", np.float16),
    ("gfx1100", np.float16),
    ("gfx1201", np.float32),
]


@pytest.mark.parametrize(("target", "dtype"), BLOCKS)
def test_a_transformer_block(check, target, dtype):
    assert check(transformer_block(1, 12, dtype), target) >= {"attention", "product"}


@pytest.mark.parametrize(("target", "dtype"), BLOCKS)
def test_a_convolution_block(check, target, dtype):
    assert "product" in check(convolution_block(1, 6, 6, dtype), target)
