"""Check the memory plan by replaying the program's reads and writes.

At fixed sizes the replay is exact to the element. With open sizes it runs so at the typical and the
least sizes, and then once more as a proof for all sizes, in which undecided is an error.

It shares no decision with the passes that made the plan. It refuses live buffers that overlap, a
view outside its buffer, a read of unwritten or overwritten data, an accumulation with no fill, a
write to an input or weight, a destination that overlaps an operand in a way that the kernel can't
bear, a stale destination, an output that is not wholly written where the caller reads it, and
scratch or a packed weight that doesn't fit its kernel.
"""

from mlir import ir

from berth._ir import ops
from berth._sizes import active_dims

from .._registry import register_pass
from .._support import commands, host_functions
from ._verifier.arena import check_arena, is_planned
from ._verifier.kernels import Kernels
from ._verifier.outputs import check_outputs
from ._verifier.replay import Replay
from ._verifier.sizing import sizings


@register_pass("verify-memory")
def verify_memory(module: ir.Operation) -> None:
    kernels = Kernels(module)
    for function in host_functions(module):
        if function.is_external:
            continue
        replays = [Replay(function, each, kernels.in_place) for each in sizings(active_dims())]
        buffers = replays[-1].buffers
        if planned := is_planned(function, buffers):
            check_arena(function, buffers)
        for replay in replays:
            check_outputs(replay, planned)
        for op in commands(function.entry_block):
            if isinstance(op, ops.LaunchOp):
                kernels.check_launch(op, planned)
