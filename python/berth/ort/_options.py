"""Session options, and which of them Berth has no use for."""

from enum import IntEnum
from types import SimpleNamespace
from typing import Any, NoReturn

from .._errors import UnsupportedError

USE_ENV_ALLOCATORS = "session.use_env_allocators"


class IgnoredOptionWarning(UserWarning):
    """A session was given options or providers that have no effect in Berth."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


# With ONNX Runtime's defaults. None of them changes what a model computes.
_IGNORED = {
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
    "enable_mem_reuse": True,
    "enable_profiling": False,
    "execution_mode": ExecutionMode.ORT_SEQUENTIAL,
    "graph_optimization_level": GraphOptimizationLevel.ORT_ENABLE_ALL,
    "inter_op_num_threads": 0,
    "optimized_model_filepath": "",
    "use_deterministic_compute": False,
}


class SessionOptions:
    """Takes any attribute. An `onnxruntime.SessionOptions` will do in its place."""

    def __init__(self) -> None:
        vars(self).update(_IGNORED, log_severity_level=-1, log_verbosity_level=0, logid="")
        self.intra_op_num_threads = 0
        self._entries: dict[str, str] = {}
        self._overrides: list[str] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions has no configuration entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._overrides.append(f"the override of dimension {name!r}")

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError(
            "berth.ort can't add initializers; with session.use_env_allocators sessions share "
            "equal weights anyway, and a feed may override an initializer that is also an input"
        )

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"Berth can't run the custom ops of {path}")


class RunOptions(SimpleNamespace):
    """Takes any attribute, and has no effect."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        setattr(self, key, value)

    def get_run_config_entry(self, key: str) -> str:
        return getattr(self, key)


def set_default_logger_severity(level: int) -> None:
    """Berth logs nothing."""


def disable_telemetry_events() -> None:
    """Berth sends none."""


def uses_env_allocators(options: Any) -> bool:
    try:
        return options.get_session_config_entry(USE_ENV_ALLOCATORS) == "1"
    except RuntimeError:
        return False


def ignored_options(options: Any) -> list[str]:
    """Those that differ from their defaults."""
    ignored = []
    for name, default in _IGNORED.items():
        value = getattr(options, name, default)
        if getattr(value, "value", value) != default:  # ONNX Runtime's enums aren't integers
            ignored.append(name)
    if isinstance(options, SessionOptions):
        ignored += [key for key in options._entries if key != USE_ENV_ALLOCATORS]
        ignored += options._overrides
    return ignored
