"""Imports and compiles a model in this process, where the user's own passes are."""

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mlir import ir

from .._compiler.model_compiler import Built
from .._compiler.source import ModelSource
from .._driver.compile import (
    AnyModel,
    choose_passes,
    compile_variant,
    import_variant,
    read_model,
)
from .._driver.diagnostics import Source
from .._driver.mlir_model import MlirModel
from .._errors import InputError
from .._runtime.blob import Blob, aligned_copy, checksum
from .._runtime.bundle import Bundle
from .._runtime.program import Program
from .._sizes import Regime
from .._targets import check_target
from .._weights import PackedWeight, WeightStore
from ..passes._pipeline import GRAPH, OPTIONAL
from ..passes._steps import parse_steps
from .dimensions import DimChoices, Shapes, resolve_regimes
from .families import Flags, build_all

# The weights of the modules that have been imported, for as long as those may live.
_STORES: weakref.WeakKeyDictionary[ir.Context, WeightStore] = weakref.WeakKeyDictionary()


class ScriptedModel:
    """A model or a module, and what it is to be compiled for."""

    def __init__(
        self, model: Any, target: str, shapes: Shapes | None, dims: DimChoices | None
    ) -> None:
        self._target = check_target(target)
        self.model = _read(model)
        self._regimes = resolve_regimes(self.model.inputs, shapes, dims)

    def only_module(self) -> ir.Module:
        """In the current context. With open dims, it is the variant for the usual sizes."""
        if len(self._regimes) != 1:
            raise InputError(f"a module holds one variant, but dims gives {len(self._regimes)}")
        store = _STORES.setdefault(ir.Context.current, WeightStore())
        passes = choose_passes(self.model)
        return import_variant(self.model, self._target, self._regimes[0], {}, store, passes).module

    def compile(
        self,
        pipeline: Sequence[str] | None,
        *,
        precision: str | None = None,
        dump_ir: Path | None = None,
        progress: Callable[[str], None] = lambda stage: None,
    ) -> Program:
        passes = _checked(pipeline, choose_passes(self.model))

        blobs: dict[str, Blob] = {}
        done: list[Built] = []

        def build(regime: Regime, flags: Flags, **_: object) -> Built:
            compiled = compile_variant(
                self.model,
                self._target,
                regime,
                flags,
                passes=passes,
                precision=precision,
                dump_ir=dump_ir and dump_ir / (f"variant{len(done)}" if done else ""),
                progress=progress,
            )
            blobs.update({w.key: _pack(w) for w in compiled.weights if w.key not in blobs})
            own = {weight.key: blobs[weight.key] for weight in compiled.weights}
            done.append(Built(compiled.variant, compiled.code, own, compiled.others))
            return done[-1]

        built = build_all(build, self.model.inputs, self._regimes, is_parallel=False)
        variants = tuple((each.variant, each.code) for each in built)
        weights = {key: blob for each in built for key, blob in each.weights.items()}
        model = self.model
        return Program(
            Bundle(self._target, model.inputs, model.outputs, variants, weights, model.metadata)
        )


def _read(model: Any) -> AnyModel:
    if not isinstance(model, ir.Module):
        file = ModelSource(model)
        return read_model(file.contents(), file.name)
    # Through its text, so that the caller's module stays as it is.
    source = Source("the module", model.operation.get_asm(enable_debug_info=True), has_lines=False)
    return MlirModel(source, None, _STORES.get(model.context, WeightStore()).arrays())


def _checked(pipeline: Sequence[str] | None, usual: list[str]) -> list[str]:
    if pipeline is None:
        return usual
    if GRAPH[0] not in usual:  # a module on buffers is past these
        pipeline = [text for text in pipeline if text not in GRAPH]
    required = [name for name in usual if name not in OPTIONAL]
    # Each search goes on from where the last one ended.
    remaining = (step.name for text in pipeline for step in parse_steps(text))
    if not all(name in remaining for name in required):
        raise InputError(f"a pipeline needs these passes, in this order: {', '.join(required)}")
    return list(pipeline)


def _pack(weight: PackedWeight) -> Blob:
    data = aligned_copy(np.ascontiguousarray(weight.pack()).reshape(-1).view(np.uint8))
    return Blob(data, checksum(data))
