"""The helpers of ONNX Runtime's package `transformers` that running a model needs."""
