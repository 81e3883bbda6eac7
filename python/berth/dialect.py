"""Parse, import and build `berth` IR in this process. `berth.passes` transforms it.

This module loads MLIR, which can't share a process with the `hip` device.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mlir import ir

from ._codegen.emitters import TARGET
from ._errors import InputError
from ._ir import ops, views
from ._ir.buffers import copy, fill, join, retype
from ._ir.layout import Layout
from ._ir.ops import AllocOp, CopyOp, FillOp, IfOp, JoinOp, LaunchOp, ViewOp, WeightOp, YieldOp
from ._ir.views import transpose
from ._runtime.program import Program

if TYPE_CHECKING:
    from ._api.dimensions import DimChoices, Shapes

__all__ = [
    "AllocOp",
    "CopyOp",
    "FillOp",
    "IfOp",
    "JoinOp",
    "LaunchOp",
    "ViewOp",
    "WeightOp",
    "YieldOp",
    "compile",
    "context",
    "copy",
    "fill",
    "from_onnx",
    "join",
    "parse",
    "reshape",
    "retype",
    "transpose",
]


@contextmanager
def context() -> Iterator[ir.Context]:
    """`with context():` makes a new MLIR context that knows the dialect the current one."""
    with ops.create_context() as created, ir.Location.unknown():
        yield created


def parse(text: str) -> ir.Module:
    """The verified module that `text` spells, in the current context or else a new one."""
    try:
        return ir.Module.parse(text, _current_context())
    except ir.MLIRError as error:
        raise InputError(str(error)) from None


def from_onnx(
    model: Any,
    *,
    target: str = "cpu",
    shapes: "Shapes | None" = None,
    dims: "DimChoices | None" = None,
) -> ir.Module:
    """A model's IR before the first pass. The arguments are `berth.compile`'s, for one variant."""
    from ._api.scripting import ScriptedModel  # ONNX takes long to import, and parsing needs none

    with _current_context(), ir.Location.unknown():
        return ScriptedModel(model, target, shapes, dims).only_module()


def compile(
    model: Any,
    pipeline: Iterable[str] | None = None,
    *,
    target: str | None = None,
    shapes: "Shapes | None" = None,
    dims: "DimChoices | None" = None,
) -> Program:
    """As `berth.compile`, but with these passes, in this process and without the cache.

    `model` may be a module, which stays as it is. The target is by default its own, or `cpu`.
    """
    from ._api.scripting import ScriptedModel

    if isinstance(pipeline, str):
        raise InputError(f"the passes must be a list of names, such as [{pipeline!r}]")
    attributes = model.operation.attributes if isinstance(model, ir.Module) else {}
    target = target or (attributes[TARGET].value if TARGET in attributes else "cpu")
    passes = None if pipeline is None else list(pipeline)
    return ScriptedModel(model, target, shapes, dims).compile(passes)


def reshape(source: ir.Value, shape: Sequence[int]) -> ir.Value | None:
    """Builds a view of the buffer `source` with another shape; None if that would take a copy."""
    layout = Layout.of(source)
    if layout.count != Layout.dense(shape).count:
        raise InputError(f"can't reshape {source.type} to {list(shape)}")
    return None if layout.reshaped(shape) is None else views.reshape(source, shape)


def _current_context() -> ir.Context:
    return ir.Context.current or ops.create_context()
