"""Builds the variants of a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._compiler.model_compiler import Built, CompileOptions, ModelCompiler
from .._compiler.source import SourceChanged
from .._errors import InputError, ModelError
from .._runtime.blob import Blob
from .._runtime.bundle import Bundle
from .._runtime.feeds import Shape
from .._runtime.names import shapes_text
from .._runtime.program import Program
from .._targets import check_target
from .dimensions import Dims, Shapes, is_static, named_sizes, resolve_shapes


class ShapeError(InputError, ModelError):
    """The model and the sizes chosen for its open dimensions don't fit. Either may be at fault."""


def compile_program(
    model: Any,
    target: str,
    shapes: Shapes | None,
    dims: Dims | None,
    options: CompileOptions | None = None,
) -> Program:
    compiler = ModelCompiler(model, check_target(target), options)
    variants = []
    weights: dict[str, Blob] = {}
    for signature in resolve_shapes(compiler.inputs, shapes, dims):
        built = build_variant(compiler, signature, {})
        variants.append((built.variant, built.code))
        weights |= built.weights
    return Program(Bundle(target, compiler.inputs, compiler.outputs, tuple(variants), weights))


def build_variant(
    compiler: ModelCompiler, shapes: Mapping[str, Shape], feeds: Mapping[str, np.ndarray]
) -> Built:
    try:
        return compiler.build(shapes, feeds)
    except ModelError as error:
        if isinstance(error, SourceChanged) or (not feeds and all(map(is_static, compiler.inputs))):
            raise
        raise ShapeError(f"{_describe(compiler, shapes)}: {error}") from None


def _describe(compiler: ModelCompiler, shapes: Mapping[str, Shape]) -> str:
    # Models do use one name for unequal sizes, so that is worth a word only once a compile fails.
    for name, sizes in named_sizes(compiler.inputs, shapes).items():
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{size} in input {tensor!r}" for tensor, size in sizes.items())
            return f"dimension {name!r} is {found}"
    return f"the model can't take the inputs {shapes_text(shapes)}"
