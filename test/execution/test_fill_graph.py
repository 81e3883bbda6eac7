"""A split sum whose result takes its input's order, behind a fill of a row-major allocation."""

import onnx
import pytest

from berth.tools.cli import main
from support.graphs import assert_close, open_session, parse_model, random_feeds, run_onnxruntime

MODEL = parse_model(
    """
    g (float16[1, 24, 40, 2560, 2] x) => (float[2, 32, 76800] y) {
        moved = Transpose <perm = [4, 3, 0, 1, 2]> (x)
        squeezed = Squeeze (moved, two)
        wide = Cast <to = 1> (squeezed)
        r = Reshape (wide, shape)
        sum = ReduceSum (r, two)
        y = Sub (r, sum)
    }""",
    two=[2],
    shape=[2, 32, 76800],
)


@pytest.fixture
def compile_command(tmp_path):
    onnx.save(MODEL, model := tmp_path / "model.onnx")
    return ["compile", str(model), "-o", str(tmp_path / "model.berth"), "--target", "gfx942"]


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_two_runs_in_a_row(target):
    with open_session(MODEL, target) as session:
        for seed in range(2):
            feeds = random_feeds(MODEL, seed)
            assert_close(*session.run(None, feeds), *run_onnxruntime(MODEL, feeds))


def test_the_sum_accumulates_into_a_fill(compile_command, tmp_path):
    assert main([*compile_command, "--dump-ir", str(tmp_path)]) == 0
    (verified,) = tmp_path.glob("*verify-memory.mlir")
    assert "berth.fill" in verified.read_text()


def test_it_is_refused_without_adjust_allocation(compile_command, capsys):
    assert main([*compile_command, "--disable-pass", "adjust-allocation"]) == 1
    assert "stale" in capsys.readouterr().err
