"""ONNX's node tests on Berth and on ONNX Runtime. Run from `test/`: `python -m conformance`."""
