"""Gets a model's variants from the cache or, failing that, from a worker."""

import os
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ArtifactError, ModelError, ValuesNeeded
from .._plan import Code, Variant
from .._runtime.blob import Blob, checksum
from .._runtime.locks import new_lock
from .._sizes import Regime
from . import client, toolchain
from .cache import Cache, cache_folder, entry_name
from .messages import Compile, Describe, Description, NoRoom, Progress, weight_entry
from .source import ModelSource


@dataclass(frozen=True)
class CompileOptions:
    dump_ir: Path | None = None
    disabled_passes: tuple[str, ...] = ()
    progress: Progress | None = None


@dataclass(frozen=True)
class Built:
    variant: Variant
    code: Code
    weights: dict[str, Blob]
    others: tuple[Regime, ...]  # for the sizes that its optional guards leave out


class ModelCompiler:
    """Any number of threads may use it at once."""

    def __init__(self, model: Any, target: str, options: CompileOptions | None = None) -> None:
        self.target = target
        self._options = options or CompileOptions()
        self._source = ModelSource(model)
        self._token = os.urandom(16)
        self._cache = Cache(cache_folder())
        self._cache_is_writable = self._cache.is_writable()
        self._fingerprint = toolchain.fingerprint(target)
        self._lock = new_lock()
        self._weights: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
        description = self._describe()
        self.inputs, self.outputs = description.inputs, description.outputs

    def build(self, regime: Regime, feeds: Mapping[str, np.ndarray]) -> Built:
        """Raises ValuesNeeded if the value of an input that `feeds` lacks decides a shape."""
        values: dict[str, np.ndarray] = {}
        while isinstance(outcome := self._build(regime, values), ValuesNeeded):
            if not set(outcome.names) <= feeds.keys() or set(outcome.names) <= values.keys():
                raise outcome
            values |= {name: feeds[name] for name in outcome.names}
        return outcome

    def _describe(self) -> Description:
        source = self._source
        name = entry_name("model", toolchain.fingerprint(), source.digest, source.path)
        if description := self._cache.get(name):
            with suppress(ModelError):  # the importer has the better message
                source.watch_external_files(description.external_files)
                return description
        model = self._model()
        description = self._ask(model, model)
        source.watch_external_files(description.external_files)
        self._cache.put(name, description)
        return description

    def _model(self) -> Describe:
        return Describe(self._source.contents(), self._source.name, self._token)

    def _ask(self, model: Describe, request: Describe | Compile) -> Any:
        self._source.check_unchanged(model.contents)
        try:
            return client.ask(request, self._options.progress)
        finally:
            self._source.check_unchanged(model.contents)

    def _build(self, regime: Regime, values: dict[str, np.ndarray]) -> Built | ValuesNeeded:
        name = entry_name(
            "variant",
            self._fingerprint,
            self._source.digests(),
            regime,
            sorted((name, checksum(value.tobytes())) for name, value in values.items()),
            sorted(self._options.disabled_passes),
        )
        cached = None if self._options.dump_ir else self._cache.get(name)
        if isinstance(cached, ValuesNeeded):
            return cached
        if cached and (built := self._with_weights(self._cache, *cached)):
            return built
        try:
            built = self._compile(regime, values)
        except ValuesNeeded as needed:
            self._cache.put(name, needed)
            return needed
        self._cache.put(name, (built.variant, built.code, built.others))
        return built

    def _compile(self, regime: Regime, values: dict[str, np.ndarray]) -> Built:
        if self._cache_is_writable:
            with suppress(NoRoom):
                if built := self._compile_into(self._cache, regime, values):
                    return built
        # The cache is full or read-only, or it has lost a weight. Mapped files outlive the folder.
        try:
            with tempfile.TemporaryDirectory(prefix="berth-") as folder:
                if built := self._compile_into(Cache(Path(folder)), regime, values):
                    return built
            reason: object = "they can't be read back"
        except (NoRoom, OSError) as error:
            reason = error
        raise ArtifactError(
            f"can't write the packed weights to {self._cache.folder} or to the temporary folder: "
            f"{reason}; free some space, or set BERTH_CACHE_DIR"
        )

    def _compile_into(
        self, cache: Cache, regime: Regime, values: dict[str, np.ndarray]
    ) -> Built | None:
        with self._lock:
            known = dict(self._weights)
        model, options = self._model(), self._options
        request = Compile(
            model,
            self.target,
            regime,
            values,
            options.dump_ir and options.dump_ir.absolute(),
            options.disabled_passes,
            cache.folder,
            self._fingerprint,
            frozenset(known),
        )
        variant, code, others = self._ask(model, request)
        built = self._with_weights(cache, variant, code, others)
        self._cache.note_growth(sum(w.nbytes for w in variant.weights if w.key not in known))
        return built

    def _with_weights(
        self, cache: Cache, variant: Variant, code: Code, others: tuple[Regime, ...]
    ) -> Built | None:
        weights = {}
        for weight in variant.weights:
            blob = self._weights.get(weight.key)
            if blob := blob or cache.read(weight_entry(self._fingerprint, weight.key)):
                weights[weight.key] = blob
        with self._lock:
            self._weights.update(weights)
        is_complete = all(weight.key in weights for weight in variant.weights)
        return Built(variant, code, weights, others) if is_complete else None
