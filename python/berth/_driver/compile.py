"""Compiles one variant of a model, in this process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlir import ir

from .._codegen.emitters import TARGET
from .._codegen.precision import PRECISION
from .._codegen.tuning import write_tuning
from .._compiler.source import is_mlir
from .._errors import CompilerError, InputError, did_you_mean
from .._importer import Imported, Model, import_model, load_model
from .._importer.generation import prepare_for_generation
from .._ir.ops import create_context
from .._ir.sizes import read_dims
from .._plan import Code, Variant
from .._sizes import Regime
from .._weights import PackedWeight, WeightStore
from ..passes._pipeline import OPTIONAL, PIPELINE, run_passes
from .assemble import assemble
from .diagnostics import Source
from .mlir_model import MlirModel
from .stages import passes_from
from .weight_files import write_weights

AnyModel = Model | MlirModel


@dataclass(frozen=True)
class Compiled:
    variant: Variant
    code: Code
    weights: tuple[PackedWeight, ...]  # in the order of `variant.weights`
    others: tuple[Regime, ...]


def read_model(contents: Path | bytes, name: str) -> AnyModel:
    if not is_mlir(name):
        return load_model(contents, name)
    if isinstance(contents, Path):
        return MlirModel(Source.decode(name, contents.read_bytes()), contents)
    return MlirModel(Source.decode(name, contents), None)


def choose_passes(model: AnyModel, disabled: Collection[str] = (), first: str = "") -> list[str]:
    """From `first` on, or else from where the model stands."""
    for name in (*disabled, first):
        if name not in (*PIPELINE, ""):
            raise InputError(
                f"there is no pass {name!r}{did_you_mean(name, PIPELINE)} "
                f"The passes are {', '.join(PIPELINE)}"
            )
    if essential := [name for name in disabled if name not in OPTIONAL]:
        raise InputError(
            f"the pass {essential[0]!r} is always on. These can be disabled: {', '.join(OPTIONAL)}"
        )
    if isinstance(model, MlirModel):
        first = model.start(first)
    elif first:
        raise InputError("only an .mlir file can start from a later pass")
    return [name for name in passes_from(first or PIPELINE[0]) if name not in disabled]


def import_variant(
    model: AnyModel,
    target: str,
    regime: Regime,
    values: Mapping[str, np.ndarray],
    store: WeightStore,
    passes: Sequence[str] = PIPELINE,
) -> Imported:
    if isinstance(model, MlirModel):
        imported = model.import_variant(target, regime, store, passes)
    else:
        imported = import_model(model, regime, values, store)
    imported.module.operation.attributes[TARGET] = ir.StringAttr.get(target)
    return imported


def compile_variant(
    model: AnyModel,
    target: str,
    regime: Regime,
    values: Mapping[str, np.ndarray],
    *,
    passes: Sequence[str] = PIPELINE,
    precision: str | None = None,
    for_generation: bool = False,
    tuning: Mapping[str, int] | None = None,
    dump_ir: Path | None = None,
    progress: Callable[[str], None] = lambda stage: None,
    on_others: Callable[[tuple[Regime, ...]], None] = lambda others: None,
) -> Compiled:
    """Raises `ValuesNeeded` if `values` lacks one.

    `progress` hears the name of each stage as it starts, and `on_others` the result's `others`
    as soon as they are known.
    """
    if for_generation and not isinstance(model, MlirModel):
        model = prepare_for_generation(model)
    stages, finished = ["import", *passes, "generate-code"], 0

    def finish(stage: str, module: ir.Module) -> None:
        nonlocal finished
        if dump_ir:
            _dump(module, dump_ir / f"{finished:02}-{stage}.mlir", None if finished else store)
        finished += 1
        progress(stages[min(finished, len(stages) - 1)])

    progress(stages[0])
    store = WeightStore()
    with create_context(), ir.Location.unknown():
        try:
            with model.diagnosing_passes(regime) if isinstance(model, MlirModel) else nullcontext():
                imported = import_variant(model, target, regime, values, store, passes)
                if precision:
                    imported.module.operation.attributes[PRECISION] = ir.StringAttr.get(precision)
                if tuning:
                    write_tuning(imported.module.operation, tuning)
                on_others(imported.others)
                finish("import", imported.module)
                imported.module.operation.verify()
                run_passes(imported.module, passes, finish)
        except ir.MLIRError as error:
            raise CompilerError(f"a pass failed, or built invalid IR: {error}") from None
        with read_dims(imported.module.operation).active():
            return Compiled(*assemble(imported, store), imported.others)


def _dump(module: ir.Module, path: Path, weights: WeightStore | None) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if weights:
            write_weights(module.operation, weights, path.parent)
        path.write_text(module.operation.get_asm(enable_debug_info=True, use_local_scope=True))
    except OSError as error:
        raise InputError(f"can't write {error.filename or path}: {error.strerror}") from None
