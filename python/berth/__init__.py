"""Berth compiles ONNX models for AMD GPUs and CPUs, and runs them."""

from importlib import import_module as _import_module

from ._api.compile import compile
from ._api.session import Session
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
from ._runtime.allocators import Allocator, ArenaAllocator
from ._runtime.dim import Dim
from ._runtime.environment import Environment
from ._runtime.program import Program, load
from ._runtime.purpose import Purpose
from ._runtime.state.state import State
from ._version import __version__

__all__ = [
    "Allocator",
    "ArenaAllocator",
    "ArtifactError",
    "CompilerError",
    "DeviceError",
    "Dim",
    "Environment",
    "Error",
    "InputError",
    "ModelError",
    "OutOfMemoryError",
    "Program",
    "Purpose",
    "Session",
    "State",
    "UnsupportedError",
    "__version__",
    "compile",
    "load",
]


def __getattr__(name: str) -> object:
    """Imports a public submodule on first use: some of them load ONNX or MLIR."""
    if name not in ("backend", "dialect", "ort", "packing", "passes"):
        raise AttributeError(f"module 'berth' has no attribute {name!r}")
    try:
        return _import_module(f".{name}", __name__)
    except ModuleNotFoundError:
        _import_module("._compiler.toolchain", __name__).require()  # says what to install
        raise
