"""Builds a program from a model, with the options that only the tools have."""

from typing import Any

from .._compiler.model_compiler import CompileOptions, ModelCompiler
from .._errors import ModelError
from .._runtime.blob import Blob
from .._runtime.bundle import Bundle
from .._runtime.program import Program
from .._sizes import Regime
from .._targets import check_target
from .dimensions import Dims, Shapes, resolve_shapes
from .opening import is_artifact


def compile_program(
    model: Any,
    target: str,
    shapes: Shapes | None,
    dims: Dims | None,
    options: CompileOptions | None = None,
) -> Program:
    if is_artifact(model):
        raise ModelError("this is an artifact, not an ONNX model; `berth.load` opens it")
    compiler = ModelCompiler(model, check_target(target), options)
    variants = []
    weights: dict[str, Blob] = {}
    for signature in resolve_shapes(compiler.inputs, shapes, dims):
        built = compiler.build(Regime(signature), {})
        variants.append((built.variant, built.code))
        weights |= built.weights
    return Program(Bundle(target, compiler.inputs, compiler.outputs, tuple(variants), weights))
