"""Compiling ahead of time."""

from typing import TYPE_CHECKING, Any, Literal

from .._runtime.program import Program

if TYPE_CHECKING:
    from .dimensions import DimChoices, Shapes


def compile(
    model: Any,
    *,
    target: str = "cpu",
    shapes: "Shapes | None" = None,
    dims: "DimChoices | None" = None,
    precision: Literal["bf16"] | None = None,
) -> Program:
    """Compiles an ONNX model, given as a path, bytes or an `onnx.ModelProto`.

    `shapes` gives whole input shapes, and `dims` the sizes of named dimensions. Lists in `dims`
    make one variant for each combination. The others stay open, and a `Dim` gives one a range.
    `target` may name several, with commas between.
    """
    # Running an artifact needs none of this.
    from .._compiler.model_compiler import CompileOptions
    from .building import compile_program

    return compile_program(model, target, shapes, dims, CompileOptions(precision=precision))
