import pytest

import berth
from support.graphs import assert_close, onnxruntime_session


@pytest.fixture
def check(tmp_path):
    """Compiles a model once, and compares the artifact's runs with ONNX Runtime's.

    On the CPU both interpreters run it: the native one, and Python's under `check_memory`.
    """

    def compare(model, feeds, target="cpu"):
        program, device = berth.compile(model, target=target), "cpu" if target == "cpu" else "sim"
        program.save(tmp_path / "model.berth")
        peer = onnxruntime_session(model)
        for checks in (False, True) if target == "cpu" else (True,):
            options = {"device": device, "check_memory": checks, "threads": 2}
            with berth.Session(tmp_path / "model.berth", **options) as session:
                for feed in feeds:
                    for pair in zip(session.run(None, feed), peer.run(None, feed), strict=True):
                        assert_close(*pair)
        return program

    return compare
