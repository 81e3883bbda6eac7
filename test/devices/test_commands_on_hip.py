"""`berth tune` and `berth doctor --self-test`, against the stand-in for HIP."""

import gc
import io
import os
from contextlib import contextmanager, redirect_stdout
from unittest import mock

import onnx
import pytest

import berth
from berth._runtime import devices
from berth.tools import cli
from berth.tools._cli import self_test
from support.graphs import normal, parse_model
from support.hip.runtime import StandIn

pytest.importorskip("rocm.bindings")

MODEL = parse_model(
    "g (float[64, 256] x) => (float[64, 96] y) { y = MatMul (x, w) }", w=normal(256, 96)
)


@contextmanager
def idle_gpu():
    """Its kernels do nothing."""
    devices._open.cache_clear()
    hip = StandIn(["gfx942"], lambda *launch: None)
    try:
        yield hip
    finally:
        gc.collect()
    assert not hip.misuses, hip.misuses[0]


def command(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        return cli.main(list(map(str, arguments))), out.getvalue()


def code():
    ((_, compiled),) = berth.compile(MODEL, target="gfx942")._bundle.variants
    return compiled.binary


def tune_keeps_the_tiling_that_the_card_runs_fastest(folder):
    with mock.patch.dict(os.environ, BERTH_CACHE_DIR=str(folder / "cache")), idle_gpu() as hip:
        _tune(folder, hip)


def _tune(folder, hip):
    onnx.save(MODEL, path := folder / "model.onnx")
    usual, tried = code(), []

    def duration(symbol, *shape):
        tried.append(symbol)
        return 2.0 if symbol == tried[0] else 1.0

    hip.duration = duration
    status, out = command("tune", path, "--trials", 2, "--runs", 2)
    assert status == 0 and "MatMul_0" in out and "2.00" in out, out
    assert len(set(tried)) == 2 and code() != usual
    (saved,) = (folder / "cache" / "tuning").iterdir()
    saved.write_text("damaged")
    assert code() == usual


def the_self_test_fails_on_a_gpu_that_computes_nothing(_):
    with idle_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(self_test, "_CASES", self_test._CASES[:1])
        status, out = command("doctor", "--self-test")
    assert status == 1 and "WRONG" in out and "gfx942, HIP 6.3" in out, out


@pytest.mark.parametrize(
    "scenario",
    [
        tune_keeps_the_tiling_that_the_card_runs_fastest,
        the_self_test_fails_on_a_gpu_that_computes_nothing,
    ],
)
def test_command(stand_in, scenario, tmp_path):
    stand_in.call(scenario, tmp_path)


def test_the_self_test_passes_on_the_simulator(monkeypatch, capsys):
    """`test_machine_code.py` runs all its cases."""
    monkeypatch.setattr(self_test, "_CASES", self_test._CASES[:2])
    assert self_test.self_test("sim")
    assert capsys.readouterr().out.count(" ok ") == 2


def test_the_self_test_has_every_emitter():
    from berth._codegen.amd.backend import AmdEmitter  # which the stand-in's process must not load

    kinds = [AmdEmitter]
    for kind in kinds:
        kinds += kind.__subclasses__()
    names = {kind.name for kind in kinds if hasattr(kind, "name")}
    assert names == {case.emitter for case in self_test._CASES}
