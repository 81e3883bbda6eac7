"""Imports and compiles a model in this process, where the user's own passes are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from .._codegen.emitters import TARGET
from .._compiler.source import ModelSource
from .._driver.assemble import assemble
from .._errors import CompilerError, InputError
from .._importer import Imported, import_model, load_model
from .._ir.sizes import read_dims
from .._runtime.blob import Blob, aligned_copy, checksum
from .._runtime.bundle import Bundle
from .._runtime.feeds import Shape
from .._runtime.program import Program
from .._sizes import Regime
from .._targets import check_target
from .._weights import PackedWeight, WeightStore
from ..passes._pipeline import OPTIONAL, PIPELINE, run_passes
from .dimensions import Dims, Shapes, resolve_shapes


class ScriptedModel:
    """Its methods need a current MLIR context and location."""

    def __init__(self, model: Any, target: str, shapes: Shapes | None, dims: Dims | None) -> None:
        source = ModelSource(model)
        self._target = check_target(target)
        self._model = load_model(source.contents(), source.name)
        self._signatures = resolve_shapes(self._model.inputs, shapes, dims)
        self._store = WeightStore()

    def only_module(self) -> ir.Module:
        if len(self._signatures) != 1:
            raise InputError(f"a module holds one variant, but dims gives {len(self._signatures)}")
        return self._import(self._signatures[0]).module

    def compile(self, pipeline: Sequence[str]) -> Program:
        _check_pipeline(pipeline)
        variants = []
        packed: dict[str, PackedWeight] = {}
        for signature in self._signatures:
            imported = self._import(signature)
            try:
                run_passes(imported.module, pipeline)
            except ir.MLIRError as error:
                raise CompilerError(f"a pass failed, or built invalid IR: {error}") from None
            with read_dims(imported.module.operation).active():
                variant, code, weights = assemble(imported, self._store)
            variants.append((variant, code))
            packed |= {weight.key: weight for weight in weights}
        blobs = {key: _pack(weight) for key, weight in packed.items()}
        model = self._model
        return Program(Bundle(self._target, model.inputs, model.outputs, tuple(variants), blobs))

    def _import(self, signature: dict[str, Shape]) -> Imported:
        imported = import_model(self._model, Regime(signature), {}, self._store)
        imported.module.operation.attributes[TARGET] = ir.StringAttr.get(self._target)
        return imported


def _check_pipeline(pipeline: Sequence[str]) -> None:
    required = [name for name in PIPELINE if name not in OPTIONAL]
    remaining = iter(pipeline)  # each search goes on from where the last one ended
    if not all(name in remaining for name in required):
        raise InputError(f"a pipeline needs these passes, in this order: {', '.join(required)}")


def _pack(weight: PackedWeight) -> Blob:
    data = aligned_copy(np.ascontiguousarray(weight.pack()).reshape(-1).view(np.uint8))
    return Blob(data, checksum(data))
