"""Berth compiles ONNX models for AMD GPUs and CPUs, and runs them."""

from ._errors import (
    ArtifactError,
    CompilerError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)

__all__ = [
    "ArtifactError",
    "CompilerError",
    "DeviceError",
    "Error",
    "InputError",
    "ModelError",
    "OutOfMemoryError",
    "UnsupportedError",
]
