"""`InferenceSession`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._api.opening import is_artifact
from .._api.session import Session, TensorInfo
from .._errors import ModelError
from .._runtime.program import Program
from ._allocators import ENVIRONMENT
from ._binding import IOBinding, OrtValue
from ._options import IgnoredOptionWarning, SessionOptions, ignored_options, uses_env_allocators
from ._providers import AMD, CPU, ProviderOptions, Providers, choose_device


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
        self._open(providers, provider_options, ignored_options(self._options) + list(others))

    def _open(
        self, providers: Providers | None, options: ProviderOptions | None, ignored: list[str]
    ) -> None:
        device, passed_over = choose_device(providers, options)
        self._session = Session(
            self._model,
            device=device,
            threads=self._options.intra_op_num_threads,
            env=ENVIRONMENT if uses_env_allocators(self._options) else None,
        )
        if ignored or passed_over:
            message = f"Berth runs on {self._session.device} and ignores "
            warnings.warn(message + ", ".join(ignored + passed_over), IgnoredOptionWarning, 3)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[np.ndarray]:
        return self._session.run(output_names, input_feed)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values)]

    def get_inputs(self) -> list[TensorInfo]:
        return self._session.get_inputs()

    def get_outputs(self) -> list[TensorInfo]:
        return self._session.get_outputs()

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

    def get_modelmeta(self) -> SimpleNamespace:
        """Reads the model again. An artifact keeps no metadata, so its fields are empty."""
        proto = _read_proto(self._model)
        return SimpleNamespace(
            producer_name=proto.producer_name,
            graph_name=proto.graph.name,
            graph_description=proto.graph.doc_string,
            domain=proto.domain,
            description=proto.doc_string,
            version=proto.model_version,
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
        )

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        out = {name: array for name, array in iobinding._out.items() if array is not None}
        iobinding._results = self._session.run(list(iobinding._out), iobinding._feed, out=out)


def _read_proto(model: Any) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    if isinstance(model, Program) or is_artifact(model):
        return onnx.ModelProto()
    if isinstance(model, onnx.ModelProto):
        return model
    if not isinstance(model, str | os.PathLike):
        return onnx.load_model_from_string(bytes(model))
    try:
        return onnx.load(model, format="protobuf", load_external_data=False)
    except (OSError, DecodeError) as error:
        raise ModelError(f"can't read the metadata of {model}: {error}") from None
