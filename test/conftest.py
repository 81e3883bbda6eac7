import os
import signal

import pytest

# ONNX Runtime, the oracle, would otherwise report each session to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _compile_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache, unless a folder was chosen for them."""
    os.environ.setdefault("BERTH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
