from typing import NamedTuple

import numpy as np
import onnx
import pytest

from berth.tools.cli import main
from support.graphs import normal, parse_model


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def berth_command(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """Three kernels, an open dimension, and an input of indices into just five rows."""
    model = parse_model(
        """encoder (int64[batch, 6] ids) => (float[batch, 6, 8] y) {
            rows = Gather(table, ids)
            product = MatMul(rows, first)
            hidden = Tanh(product)
            y = MatMul(hidden, second)
        }""",
        table=normal(5, 16),
        first=normal(16, 32) / np.float32(4),
        second=normal(32, 8),
    )
    path = tmp_path_factory.mktemp("tools") / "encoder.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture(scope="session")
def artifact_path(model_path):
    path = model_path.with_suffix(".berth")
    assert main(["compile", str(model_path), "--dim", "batch=1,3", "-o", str(path)]) == 0
    return path
