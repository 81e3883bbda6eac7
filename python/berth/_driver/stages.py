"""Where in the pipeline a module stands."""

from mlir import ir
from mlir.dialects import func

from .._codegen.device_module import device_modules
from .._ir import ops
from .._ir.arena import LOWER_BOUND_BYTES
from .._ir.layout import Packing
from ..passes._pipeline import GRAPH, MEMORY, PIPELINE
from ..passes._support import host_ops, main_function


def passes_from(first: str) -> list[str]:
    """The plan is verified, however late the start."""
    passes = list(PIPELINE[PIPELINE.index(first) :])
    return passes if "verify-memory" in passes else ["verify-memory", *passes]


def is_bufferized(main: func.FuncOp) -> bool:
    return any(isinstance(each, ir.MemRefType) for each in main.type.inputs)


def first_pass(module: ir.Operation) -> str:
    """The earliest that neither repeats nor undoes what the IR shows has been done."""
    if not is_bufferized(main := main_function(module)):
        return GRAPH[0]
    if device_modules(module):
        return "expand-math"
    if LOWER_BOUND_BYTES in main.attributes:
        return "verify-memory"
    if any(launch.scratch is not None for launch in host_ops(module, ops.LaunchOp)):
        return "reserve-scratch"
    is_packed = any(Packing.of(weight.result) for weight in host_ops(module, ops.WeightOp))
    return "reserve-scratch" if is_packed else MEMORY[0]
