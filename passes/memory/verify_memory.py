"""Check the memory plan by replaying the program's reads and writes.

At fixed sizes the replay is exact to the element. With open sizes it runs so at the typical and the
least sizes, and then once more as a proof for all sizes, in which undecided is an error.

It shares no decision with the passes that made the plan. It refuses live buffers that overlap, a
view outside its buffer, a read of unwritten or overwritten data, an accumulation with no fill, a
write to an input or weight, a destination that overlaps an operand in a way that the kernel can't
bear, a stale destination, an output that is not wholly written where the caller reads it, and
scratch or a packed weight that doesn't fit its kernel. It also refuses a loop whose trips would
disturb each other, and a size that is used before the run knows it. `kernels=false` leaves out all
that depends on the kernels' code, for a module from `specialize-dims`.
"""

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._sizes import active_dims

from .._registry import register_pass
from .._support import commands, functions, host_functions
from ._verifier.arena import check_arena, is_planned
from ._verifier.kernels import KernelNeeds
from ._verifier.loops import ReplayWithLoops
from ._verifier.outputs import check_outputs
from ._verifier.sizing import sizings
from ._verifier.stages import StageCheck


@register_pass("verify-memory")
def verify_memory(module: ir.Operation, *, kernels: bool = True) -> None:
    code = KernelNeeds(module)
    in_place = code.in_place if kernels else lambda launch: frozenset(range(len(launch.inputs)))
    for function in _programs(module):
        replays = [ReplayWithLoops(function, each, in_place) for each in sizings(active_dims())]
        StageCheck(function, replays[-1].aliases)
        buffers = replays[-1].buffers
        if planned := is_planned(function, buffers):
            check_arena(function, buffers)
        for replay in replays:
            check_outputs(replay, planned)
        for op in commands(function.entry_block):
            if kernels and isinstance(op, ops.LaunchOp):
                code.check_launch(op, planned)


def _programs(module: ir.Operation) -> list[func.FuncOp]:
    """A private function on buffers is no kernel, so it is checked too."""
    public = host_functions(module)
    bodied = (function for function in functions(module).values() if not function.is_external)
    return [f for f in bodied if f in public or any(map(_has_a_buffer, f.entry_block))]


def _has_a_buffer(op: ir.OpView) -> bool:
    return any(isinstance(result.type, ir.MemRefType) for result in op.results)
