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


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# With ONNX Runtime's defaults. None of them changes what a model computes.
_IGNORED = {
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
    "enable_mem_reuse": True,
    "enable_profiling": False,
    "execution_mode": ExecutionMode.ORT_SEQUENTIAL,
    "execution_order": ExecutionOrder.DEFAULT,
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
        self.profile_file_prefix = "onnxruntime_profile_"
        self._entries: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._denotations: list[str] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions has no configuration entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations.append(f"the override of dimension {denotation!r}")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError(
            "berth.ort can't add initializers; with session.use_env_allocators sessions share "
            "equal weights anyway, and a feed may override an initializer that is also an input"
        )

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"Berth can't run the custom ops of {path}")


class RunOptions(SimpleNamespace):
    """Takes any attribute. Setting `terminate` stops the runs that were given it."""

    terminate = only_execute_path_to_fetches = False
    log_severity_level, log_verbosity_level, logid = -1, 0, ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        setattr(self, key, value)

    def get_run_config_entry(self, key: str) -> str:
        return getattr(self, key)


_seed: int | None = None


def set_default_logger_severity(level: int) -> None:
    """Berth logs nothing."""


def disable_telemetry_events() -> None:
    """Berth sends none."""


set_default_logger_verbosity = set_default_logger_severity
enable_telemetry_events = disable_telemetry_events


def preload_dlls(*arguments: object, **options: object) -> None:
    """Those are CUDA's libraries, which Berth doesn't use."""


def set_seed(seed: int) -> None:
    """For the random ops of sessions that are opened later."""
    global _seed
    _seed = seed


def session_seed() -> int | None:
    return _seed


def fixed_sizes(options: Any) -> dict[str, int]:
    return options._sizes if isinstance(options, SessionOptions) else {}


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
        ignored += options._denotations
    return ignored
