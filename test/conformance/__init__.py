"""ONNX's node tests on Berth and on ONNX Runtime. Run from `test/`: `python -m conformance`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
