"""Order the launches to lower the peak, then give every allocation its offset in one arena.

A buffer lives from its first write to its last use, and its size is rounded up to 64 bytes. The
function gets `berth.arena_bytes` and `berth.lower_bound_bytes`, the most bytes live at once. The
order changes only if that lowers the bound, and not at all with `reorder=false`.

If a size is open, the plan is an order: each allocation gets a slot and the slots that it lies
above, and the function gets `berth.planned` for `berth.arena_bytes`. The order is chosen to be near
the bound at small, typical and large sizes. Each stage of late dims has an arena of its own, for
the buffers whose sizes become known there.

The packer is `berth.packing.pack`, and `effort` is its argument. The two branches of an If share
memory, but a buffer that only the second branch reads also stays live through the first.
"""

from itertools import groupby

from mlir import ir
from mlir.dialects import func

from berth._ir.arena import ARENA_BYTES, LOWER_BOUND_BYTES, PLANNED, arena_of, clear_plan, set_slot
from berth._ir.attributes import is_open, size_attribute
from berth._ir.layout import span_bytes
from berth._packing.stacking import stack
from berth._sizes import Sample, active_dims
from berth.packing import lower_bound, pack

from .._registry import register_pass
from .._support import host_functions
from ._aliases import AliasAnalysis, RootBuffer
from ._rectangles import EFFORT, rectangles
from ._reorder import reorder_commands

# What the typical sizes are multiplied by, and what those that are 1, such as a batch, become.
_PROBES = ((4, 32), (0, 1), (0.125, 1), (0.5, 1), (4, 1), (0.125, 8), (1, 4))


@register_pass("plan-memory")
def plan_memory(module: ir.Operation, *, reorder: bool = True, effort: float = EFFORT) -> None:
    for function in host_functions(module):
        if function.is_external:
            continue
        aliases = AliasAnalysis(function)
        if reorder and reorder_commands(function, aliases):
            aliases = AliasAnalysis(function)
        _plan(function, aliases, effort)


def _plan(function: func.FuncOp, aliases: AliasAnalysis, effort: float) -> None:
    used = rectangles(aliases)
    allocations = [buffer for buffer in aliases.buffers if buffer.is_allocation]
    clear_plan(function, [buffer.root.owner for buffer in allocations])
    if is_open(span_bytes(buffer.root) for buffer in used):
        probes, first_slot = [rectangles(aliases, probe.value) for probe in _probes()], 0
        for _, members in groupby(sorted(used, key=_arena), _arena):
            buffers = list(members)
            stacking = stack([[probe[buffer] for buffer in buffers] for probe in probes], effort)
            slots = {number: slot for slot, number in enumerate(stacking.order, first_slot)}
            for number, slot in slots.items():
                above = sorted({slots[lower] for lower in stacking.above[number]})
                set_slot(buffers[number].root.owner, slot, above)
            first_slot += len(buffers)
        function.attributes[PLANNED] = ir.UnitAttr.get()
    else:
        offsets = dict(zip(used, pack(used.values(), effort=effort), strict=True))
        for buffer in allocations:
            buffer.root.owner.offset = size_attribute(offsets.get(buffer, 0))
        arena = max((offsets[buffer] + size for buffer, (_, _, size) in used.items()), default=0)
        function.attributes[ARENA_BYTES] = size_attribute(arena)
    function.attributes[LOWER_BOUND_BYTES] = size_attribute(lower_bound(used.values()))


def _arena(buffer: RootBuffer) -> int:
    return arena_of(buffer.root)


def _probes() -> list[Sample]:
    """The typical sizes, and then smaller and larger ones that pass the guards."""
    dims = active_dims()
    points, early = [dims.values()], [g for g in dims.guards if not dims.stage_of(g.size)]
    for scale, single in _PROBES:
        chosen = {}
        for name, dimension in dims.dimensions.items():
            size = int(dimension.typical * scale) if dimension.typical > 1 else single
            chosen[name] = dims.nearest(name, max(size, 1))
        point = dims.values(chosen)
        if point not in points and all(guard.holds(point) for guard in early):
            points.append(point)
    return list(map(Sample, points))
