"""Give every allocation its offset in one arena."""

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.layout import span_bytes
from berth._ir.types import i
from berth._plan import ALIGNMENT
from berth.packing import lower_bound, pack

from .._registry import register_pass
from .._support import commands, host_functions


@register_pass("plan-memory")
def plan_memory(module: ir.Operation) -> None:
    for function in host_functions(module):
        _plan(function)


def _plan(function: func.FuncOp) -> None:
    roots: dict[ir.Value, ir.Value] = {}
    steps: dict[ir.Value, list[int]] = {}
    for step, op in enumerate(commands(function.entry_block)):
        if isinstance(op, ops.AllocOp):
            roots[op.result], steps[op.result] = op.result, []
        elif isinstance(op, ops.LaunchOp | ops.IfOp):
            pairs = zip(op.results, op.destinations, strict=True)
            roots.update((result, roots[d]) for result, d in pairs if d in roots)
        elif isinstance(op, ops.ViewOp | ops.JoinOp | ops.FillOp | ops.CopyOp):
            if (source := op.operands[isinstance(op, ops.CopyOp)]) in roots:
                roots[op.result] = roots[source]
        if not isinstance(op, ops.ViewOp | ops.JoinOp | ops.YieldOp):
            for operand in [op.condition] if isinstance(op, ops.IfOp) else op.operands:
                if operand in roots:
                    steps[roots[operand]].append(step)
    buffers = [
        (used[0], used[-1] + 1, -(-span_bytes(root) // ALIGNMENT) * ALIGNMENT)
        if used
        else (0, 0, 0)
        for root, used in steps.items()
    ]
    offsets = pack(buffers)
    for root, offset in zip(steps, offsets, strict=True):
        root.owner.attributes["offset"] = ir.IntegerAttr.get(i(64), offset)
    arena = max((o + size for o, (_, _, size) in zip(offsets, buffers, strict=True)), default=0)
    function.attributes["berth.arena_bytes"] = ir.IntegerAttr.get(i(64), arena)
    function.attributes["berth.lower_bound_bytes"] = ir.IntegerAttr.get(i(64), lower_bound(buffers))
