"""ONNX Runtime's Python interface, on Berth: `import berth.ort as onnxruntime`.

docs/migrating.md lists what is honoured, what is ignored and what is refused.
"""

from .._version import __version__
from ._allocators import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
)
from ._binding import IOBinding, OrtValue
from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    IgnoredOptionWarning,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
)
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "IgnoredOptionWarning",
    "InferenceSession",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
