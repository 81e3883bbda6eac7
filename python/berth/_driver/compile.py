"""Compiles a model for one signature, in this process."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlir import ir

from .._codegen.emitters import TARGET
from .._errors import CompilerError, InputError, did_you_mean
from .._importer import Model, import_model
from .._ir.ops import create_context
from .._ir.sizes import read_dims
from .._plan import Code, Variant
from .._sizes import Regime
from .._weights import PackedWeight, WeightStore
from ..passes._pipeline import OPTIONAL, PIPELINE, run_passes
from .assemble import assemble


@dataclass(frozen=True)
class Compiled:
    variant: Variant
    code: Code
    weights: tuple[PackedWeight, ...]  # in the order of `variant.weights`
    others: tuple[Regime, ...]


def _passes_without(disabled: Collection[str]) -> list[str]:
    for name in disabled:
        if name not in OPTIONAL:
            problem = f"there is no pass {name!r}{did_you_mean(name, PIPELINE)}"
            if name in PIPELINE:
                problem = f"the pass {name!r} is always on."
            raise InputError(f"{problem} These can be disabled: {', '.join(OPTIONAL)}")
    return [name for name in PIPELINE if name not in disabled]


def compile_variant(
    model: Model,
    target: str,
    regime: Regime,
    values: Mapping[str, np.ndarray],
    *,
    dump_ir: Path | None = None,
    disabled_passes: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Compiled:
    """Raises `ValuesNeeded` if `values` lacks one.

    `progress` hears the name of each stage as it starts.
    """
    stages = ["import", *_passes_without(disabled_passes)]
    following = dict(zip(stages, [*stages[1:], "generate-code"], strict=True))

    def finish(stage: str, module: ir.Module) -> None:
        if progress:
            progress(following[stage])
        if dump_ir:
            dump_ir.mkdir(parents=True, exist_ok=True)
            text = module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
            (dump_ir / f"{stages.index(stage):02}-{stage}.mlir").write_text(text)

    if progress:
        progress(stages[0])
    store = WeightStore()
    with create_context(), ir.Location.unknown():
        try:
            imported = import_model(model, regime, values, store)
            module = imported.module
            module.operation.attributes[TARGET] = ir.StringAttr.get(target)
            finish("import", module)
            module.operation.verify()
            run_passes(module, stages[1:], finish)
        except ir.MLIRError as error:
            raise CompilerError(f"the compiler built invalid IR: {error}") from None
        with read_dims(module.operation).active():
            return Compiled(*assemble(imported, store), imported.others)
