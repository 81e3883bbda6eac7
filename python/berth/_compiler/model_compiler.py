"""Gets a model's variants from the cache or, failing that, from a worker."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ArtifactError, InputError, ModelError, ShapeError, SizesNeeded, ValuesNeeded
from .._plan import Code, Variant
from .._runtime.blob import Blob, checksum
from .._runtime.locks import new_lock
from .._sizes import Regime
from . import client, toolchain
from .cache import Cache, cache_folder, entry_name
from .messages import Compile, Describe, Description, Listener, News, NoRoom, Progress, weight_entry
from .source import ModelSource, SourceChanged
from .tuning import choices_for


@dataclass(frozen=True)
class CompileOptions:
    dump_ir: Path | None = None
    disabled_passes: tuple[str, ...] = ()
    progress: Progress | None = None
    from_pass: str = ""
    precision: str | None = None
    for_generation: bool = False  # of text, token by token
    may_fix_values: bool = True  # whether a feed's values may decide a shape
    trial: int | None = None  # for `berth tune`: the rank of the tilings to take

    def __post_init__(self) -> None:
        if self.precision not in (None, "bf16"):
            raise InputError(f'precision must be "bf16" or None, not {self.precision!r}')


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
        self._tuning = choices_for(target, self._options.trial)
        self._lock, self._dumping = new_lock(), new_lock()
        self._others: list[Regime] = []
        self._weights: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
        description = self._describe()
        self.inputs, self.outputs = description.inputs, description.outputs
        self.metadata = description.metadata

    def build(
        self,
        regime: Regime,
        feeds: Mapping[str, np.ndarray],
        *,
        on_others: Callable[[tuple[Regime, ...]], object] | None = None,
        cancelled: threading.Event | None = None,
    ) -> Built:
        """Raises ValuesNeeded if the value of an input that `feeds` lacks decides a shape.

        If it has to compile, `on_others` hears the result's `others` early on, perhaps repeatedly.
        Setting `cancelled` ends the worker, and raises CancelledError here.
        """

        def listen(news: News) -> None:
            if cancelled and cancelled.is_set():
                raise CancelledError
            self._show(news)
            if news.others and on_others:
                on_others(news.others)

        # The general variant takes the longest, so it shouldn't wait for this one's import. With a
        # bool among the inputs, there may have to be one for each of its values.
        if on_others and regime.shares_names and all(t.dtype != "bool" for t in self.inputs):
            listen(News(others=(replace(regime, is_general=True),)))
        values: dict[str, np.ndarray] = {}
        while True:
            try:
                return self._build(regime, values, listen)
            except ValuesNeeded as needed:
                offered = feeds.keys() if self._options.may_fix_values else set()
                if not set(needed.names) <= offered or set(needed.names) <= values.keys():
                    raise
                values |= {name: feeds[name] for name in needed.names}

    def _show(self, news: News) -> None:
        self._others += news.others if self._options.dump_ir else ()
        if news.step and self._options.progress:
            self._options.progress(news.step)

    def _describe(self) -> Description:
        source = self._source
        name = entry_name("model", toolchain.fingerprint(), source.digest, source.path)
        if description := self._cache.get(name):
            with suppress(ModelError):  # the importer has the better message
                source.watch_external_files(description.external_files)
                return description
        description = self._ask(lambda model: model, self._show)
        source.watch_external_files(description.external_files)
        self._cache.put(name, description)
        return description

    def _ask(self, request_for: Callable[[Describe], Describe | Compile], listen: Listener) -> Any:
        source = self._source
        model = Describe(source.contents(), source.name, self._token)
        try:
            source.check_unchanged(model.contents)
            try:
                return client.ask(request_for(model), listen)
            finally:
                source.check_unchanged(model.contents)
        except SourceChanged:
            self._token = os.urandom(16)  # the worker may have read another model under the old one
            if not source.has_moved_on(model.contents):
                raise
        return self._ask(request_for, listen)

    def _build(self, regime: Regime, values: dict[str, np.ndarray], listen: Listener) -> Built:
        name = entry_name(
            "variant",
            self._fingerprint,
            self._source.digests(),
            regime,
            sorted((name, checksum(value.tobytes())) for name, value in values.items()),
            sorted(self._options.disabled_passes),
            self._options.from_pass,
            self._options.precision,
            self._options.for_generation,
            sorted(self._tuning.items()),
        )
        cached = None if self._options.dump_ir else self._cache.get(name)
        if isinstance(cached, InputError):
            raise cached
        if cached and (built := self._with_weights(self._cache, *cached)):
            return built
        try:
            built = self._compile(regime, values, listen)
        except (ValuesNeeded, SizesNeeded, ShapeError) as outcome:
            self._cache.put(name, outcome)  # a session that opens may expect one of these
            raise
        self._cache.put(name, (built.variant, built.code, built.others))
        return built

    def _compile(self, regime: Regime, values: dict[str, np.ndarray], listen: Listener) -> Built:
        if self._cache_is_writable:
            with suppress(NoRoom):
                if built := self._compile_into(self._cache, regime, values, listen):
                    return built
        # The cache is full or read-only, or it has lost a weight. Mapped files outlive the folder.
        try:
            with tempfile.TemporaryDirectory(prefix="berth-") as folder:
                if built := self._compile_into(Cache(Path(folder)), regime, values, listen):
                    return built
            reason: object = "they can't be read back"
        except (NoRoom, OSError) as error:
            reason = error
        raise ArtifactError(
            f"can't write the packed weights to {self._cache.folder} or to the temporary folder: "
            f"{reason}; free some space, or set BERTH_CACHE_DIR"
        )

    def _compile_into(
        self, cache: Cache, regime: Regime, values: dict[str, np.ndarray], listen: Listener
    ) -> Built | None:
        with self._lock:
            known = dict(self._weights)
        request_for = partial(
            Compile,
            target=self.target,
            regime=regime,
            values=values,
            dump_ir=self._dump_folder(regime),
            disabled_passes=self._options.disabled_passes,
            from_pass=self._options.from_pass,
            precision=self._options.precision,
            for_generation=self._options.for_generation,
            tuning=self._tuning,
            folder=cache.folder,
            fingerprint=self._fingerprint,
            known_weights=frozenset(known),
        )
        with self._dumping if self._options.dump_ir else nullcontext():
            variant, code, others = self._ask(request_for, listen)
        built = self._with_weights(cache, variant, code, others)
        self._cache.note_growth(sum(w.nbytes for w in variant.weights if w.key not in known))
        return built

    def _dump_folder(self, regime: Regime) -> Path | None:
        """The variant for the usual sizes gets the folder itself."""
        if not (folder := self._options.dump_ir):
            return None
        name = f"variant{self._others.index(regime) + 1}" if regime in self._others else ""
        return folder.absolute() / name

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
