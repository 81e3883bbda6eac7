"""`InferenceSession`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from .._api.opening import is_artifact
from .._api.session import Session, TensorInfo
from .._errors import Error, InputError
from .._plan import Metadata
from .._runtime.devices import find_device
from .._runtime.dim import Dim
from .._runtime.program import Program
from ._allocators import ENVIRONMENT
from ._binding import IOBinding, OrtValue
from ._options import (
    IgnoredOptionWarning,
    SessionOptions,
    fixed_sizes,
    ignored_options,
    session_seed,
    uses_env_allocators,
)
from ._profile import Profile
from ._providers import AMD, CPU, ProviderOptions, Providers, choose_device


class _MissingInput(InputError, ValueError):
    """ONNX Runtime raises the latter."""


class InferenceSession:
    """A `berth.Session` with ONNX Runtime's constructor. It takes an artifact too."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **others: Any,
    ) -> None:
        self._model = path_or_bytes
        self._options = SessionOptions() if sess_options is None else sess_options
        is_profiled = getattr(self._options, "enable_profiling", False)
        self._profile = Profile(self._options.profile_file_prefix) if is_profiled else None
        # Libraries read these private attributes of ONNX Runtime's, and `_providers` too.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = self._options
        self._open(providers, provider_options, ignored_options(self._options) + list(others))

    def _open(
        self, providers: Providers | None, options: ProviderOptions | None, ignored: list[str]
    ) -> None:
        device, passed_over = choose_device(providers, options)
        model, self._sizes = _with_sizes(self._model, device, fixed_sizes(self._options))
        self._session = Session(
            model,
            device=device,
            threads=max(self._options.intra_op_num_threads, 0),
            env=ENVIRONMENT if uses_env_allocators(self._options) else None,
            dims={name: Dim(size, size) for name, size in self._sizes.items()},
            seed=session_seed(),
        )
        self._required = {
            tensor.name
            for tensor in self._session.get_inputs()
            if not tensor.type.startswith("optional")
        }
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        if ignored or passed_over:
            message = f"Berth runs on {self._session.device} and ignores "
            warnings.warn(message + ", ".join(ignored + passed_over), IgnoredOptionWarning, 3)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[np.ndarray]:
        return self._run(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[np.ndarray], Any, str], None],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on a new thread; the error may be empty."""

        def run() -> None:
            try:
                outputs, error = self._run(output_names, feed, run_options), ""
            except Error as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        feed = dict(input_feed)
        threading.Thread(target=run, name="berth-run").start()

    def _run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: object, out: Any = None
    ) -> list[np.ndarray]:
        try:
            with self._profile.timing_a_run() if self._profile else nullcontext():
                return self._session.run(names, feed, options, out=out)
        except InputError as error:
            if isinstance(feed, Mapping) and not self._required <= feed.keys():
                raise _MissingInput(*error.args) from None
            raise

    def end_profiling(self) -> str:
        """The trace's path, or nothing if the session has no profile."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def get_inputs(self) -> list[TensorInfo]:
        return list(map(self._with_overrides, self._session.get_inputs()))

    def get_outputs(self) -> list[TensorInfo]:
        return list(map(self._with_overrides, self._session.get_outputs()))

    def _with_overrides(self, tensor: TensorInfo) -> TensorInfo:
        shape = [self._sizes.get(n, n) if isinstance(n, str) else n for n in tensor.shape]
        return replace(tensor, shape=shape)

    def get_overridable_initializers(self) -> list[TensorInfo]:
        return self._session.get_overridable_initializers()

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU if self._session.device == "cpu" else AMD[0]]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        _, _, ordinal = self._session.device.partition(":")
        return {self.get_providers()[0]: {"device_id": ordinal} if ordinal else {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self._open(providers, provider_options, [])

    def disable_fallback(self) -> None:
        """Berth never moves a run to another device."""

    enable_fallback = disable_fallback

    def get_modelmeta(self) -> Metadata:
        return self._session.get_modelmeta()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        out = {name: array for name, array in iobinding._out.items() if array is not None}
        iobinding._results = self._run(list(iobinding._out), iobinding._feed, run_options, out)


def _with_sizes(
    model: Any, device: str | None, sizes: dict[str, int]
) -> tuple[Any, dict[str, int]]:
    """ONNX Runtime passes over the names that a model lacks, so its inputs must be read first."""
    if not sizes or isinstance(model, Program) or is_artifact(model):
        return model, {}
    from .._compiler.model_compiler import ModelCompiler

    compiler = ModelCompiler(model, find_device(device or "cpu").default_target())
    names = {size for tensor in compiler.inputs for size in tensor.shape or ()}
    return compiler, {name: size for name, size in sizes.items() if name in names}
