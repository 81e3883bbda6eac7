"""Order the launches to lower the peak, then give every allocation its offset in one arena.

A buffer lives from its first write to its last use, and its size is rounded up to 64 bytes. The
function gets `berth.arena_bytes` and `berth.lower_bound_bytes`, the most bytes live at once. The
order changes only if that lowers the bound, and not at all with `reorder=false`.

The packer is `berth.packing.pack`, and `effort` is its argument. The two branches of an If share
memory, but a buffer that only the second branch reads also stays live through the first.
"""

from mlir import ir
from mlir.dialects import func

from berth._ir.types import i
from berth.packing import lower_bound, pack

from .._registry import register_pass
from .._support import host_functions
from ._aliases import Aliases
from ._rectangles import EFFORT, rectangles
from ._reorder import reorder_commands


@register_pass("plan-memory")
def plan_memory(module: ir.Operation, *, reorder: bool = True, effort: float = EFFORT) -> None:
    for function in host_functions(module):
        if function.is_external:
            continue
        aliases = Aliases(function)
        if reorder and reorder_commands(function, aliases):
            aliases = Aliases(function)
        _assign_offsets(function, aliases, effort)


def _assign_offsets(function: func.FuncOp, aliases: Aliases, effort: float) -> None:
    used = rectangles(aliases)
    offsets = dict(zip(used, pack(used.values(), effort=effort), strict=True))
    for buffer in aliases.buffers:
        if buffer.is_allocation:
            buffer.root.owner.offset = _bytes(offsets.get(buffer, 0))
    arena = max((offsets[buffer] + size for buffer, (_, _, size) in used.items()), default=0)
    function.attributes["berth.arena_bytes"] = _bytes(arena)
    function.attributes["berth.lower_bound_bytes"] = _bytes(lower_bound(used.values()))


def _bytes(count: int) -> ir.Attribute:
    return ir.IntegerAttr.get(i(64), count)
