"""Builds a program from a model, with the options that only the tools have."""

from typing import Any

from .._compiler.model_compiler import CompileOptions, ModelCompiler
from .._errors import ModelError
from .._runtime.bundle import Bundle
from .._runtime.program import Program
from .._targets import check_target
from .dimensions import DimChoices, Shapes, resolve_regimes
from .families import build_all
from .opening import is_artifact


def compile_program(
    model: Any,
    target: str,
    shapes: Shapes | None,
    dims: DimChoices | None,
    options: CompileOptions | None = None,
) -> Program:
    """`target` may name several, with commas between."""
    if is_artifact(model):
        raise ModelError("this is an artifact, not a model; `berth.load` opens it")
    names = target if isinstance(target, list | tuple) and target else str(target).split(",")
    targets = dict.fromkeys(map(check_target, names))
    return Program(*(_bundle(ModelCompiler(model, t, options), shapes, dims) for t in targets))


def _bundle(compiler: ModelCompiler, shapes: Shapes | None, dims: DimChoices | None) -> Bundle:
    built = build_all(
        compiler.build, compiler.inputs, resolve_regimes(compiler.inputs, shapes, dims)
    )
    return Bundle(
        compiler.target,
        compiler.inputs,
        compiler.outputs,
        tuple((each.variant, each.code) for each in built),
        {key: blob for each in built for key, blob in each.weights.items()},
        compiler.metadata,
    )
