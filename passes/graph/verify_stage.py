"""Check that each program and kernel holds only what its stage may hold.

The stages are `graph` (after import), `kernels` (after `fuse-kernels`) and `buffers` (after
`bufferize`). Without the option `stage`, a program is taken to be at the one that its ops suggest.
It also compares open sizes, which to MLIR are all alike: two forms must be one, and every access
must be proved to stay inside its tensor.
"""

from mlir import ir
from mlir.dialects import arith, func, linalg, scf, tensor

from berth._errors import InputError
from berth._ir import ops
from berth._ir.flow import HOST_STEPS
from berth._ir.kernel import ROOT_OPS, yielded
from berth._ir.types import shape_of

from .._registry import register_pass
from .._support import PassError, commands, functions, host_functions
from ._op_rules import check_op, check_types

_CONSTANTS = (arith.ConstantOp, tensor.EmptyOp, ops.SplatOp, ops.SizeOp)
_COMPUTATIONS = (linalg.GenericOp, tensor.PadOp, *ROOT_OPS)
_FLOW = (*HOST_STEPS, ops.YieldOp, func.ReturnOp)
_CONTROL = (*_FLOW, ops.IterateOp, scf.IfOp, scf.YieldOp, tensor.ExtractOp, arith.CmpIOp)
_AROUND_KERNELS = (*_CONSTANTS, *_CONTROL, ops.WeightOp, ops.ViewOp, tensor.ConcatOp)
_COMMANDS = (ops.LaunchOp, ops.FillOp, ops.CopyOp, ops.IfOp, ops.LoopOp, *_FLOW)
_STAGES = {
    "graph": ("before fuse-kernels", (*_AROUND_KERNELS, *_COMPUTATIONS)),
    "kernels": ("after fuse-kernels", (*_AROUND_KERNELS, func.CallOp)),
    "buffers": ("after bufferize", (*_COMMANDS, ops.AllocOp, ops.WeightOp, ops.ViewOp, ops.JoinOp)),
}


@register_pass("verify-stage")
def verify_stage(module: ir.Operation, *, stage: str = "") -> None:
    if stage and stage not in _STAGES:
        raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(_STAGES)}")
    called: dict[str, None] = {}
    for program in host_functions(module):
        if not program.is_external:
            called |= dict.fromkeys(_check_program(program, stage))
    kernels = functions(module)
    for name in called:
        if not kernels[name].is_external:
            _check_kernel(kernels[name])


def _stage_of(program: func.FuncOp, body: list[ir.OpView]) -> str:
    values = [*program.arguments, *(op.results[0] for op in body if op.results)]
    if any(isinstance(value.type, ir.MemRefType) for value in values):
        return "buffers"
    return "kernels" if any(isinstance(op, func.CallOp) for op in body) else "graph"


def _check_program(program: func.FuncOp, stage: str) -> list[str]:
    """Gives the names of its kernels."""
    body = list(commands(program.entry_block))
    stage = stage or _stage_of(program, body)
    when, allowed = _STAGES[stage]
    kind = ir.MemRefType if stage == "buffers" else ir.RankedTensorType
    for argument in program.arguments:
        if not isinstance(argument.type, kind):
            raise PassError(program, f"can't take a {argument.type} {when}")
    check_types(program, program.arguments)
    for op in body:
        if not isinstance(op, allowed):
            raise PassError(op, f"can't stand in a program {when}")
        check_types(op, op.results)
        if stage != "buffers":  # there verify-memory knows the rules
            check_op(op)
    calls = (op.callee for op in body if isinstance(op, func.CallOp))
    launches = (op.kernel for op in body if isinstance(op, ops.LaunchOp))
    return [symbol.value for symbol in (*calls, *launches)]


def _check_kernel(kernel: func.FuncOp) -> None:
    if len(kernel.body.blocks) > 1:
        raise PassError(kernel, "is a kernel, so it must have one block")
    body, results = list(kernel.entry_block), yielded(kernel.entry_block)
    check_types(kernel, kernel.arguments)
    for op in body:
        if not isinstance(op, (*_CONSTANTS, *_COMPUTATIONS, func.ReturnOp)):
            raise PassError(op, "can't stand in a kernel")
        check_types(op, op.results)
        check_op(op, is_in_kernel=True)
        if isinstance(op, ROOT_OPS) and set(op.results) != set(results):
            raise PassError(op, "must give its kernel's results, all of them and no others")
    are_tensors = all(isinstance(value.type, ir.RankedTensorType) for value in results)
    if not are_tensors or len({shape_of(value) for value in results}) != 1:
        raise PassError(kernel, "is a kernel, so its results must be tensors of one shape")
