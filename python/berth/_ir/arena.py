"""How the IR says where allocations lie in the arena: by offsets, or by an order of slots."""

from collections.abc import Callable, Iterable, Sequence

from mlir import ir
from mlir.dialects import func

from .._plan import aligned
from .._sizes import Size, active_dims
from . import ops
from .attributes import size_attribute
from .layout import span_bytes

# The attributes of a planned function. One whose allocations have slots is only marked `PLANNED`.
ARENA_BYTES = "berth.arena_bytes"
LOWER_BOUND_BYTES = "berth.lower_bound_bytes"
PLANNED = "berth.planned"


def is_placed(alloc: ops.AllocOp) -> bool:
    return alloc.offset is not None or alloc.slot is not None


def arena_of(allocation: ir.Value) -> int:
    """The stage at which its size is known. Each stage has its own arena."""
    return active_dims().stage_of(span_bytes(allocation))


def set_slot(alloc: ops.AllocOp, slot: int, above: Sequence[int]) -> None:
    alloc.slot = size_attribute(slot)
    if above:
        alloc.above = ir.DenseI64ArrayAttr.get(above)


def clear_plan(function: func.FuncOp, allocations: Iterable[ops.AllocOp]) -> None:
    marks = [(function, (ARENA_BYTES, PLANNED))]
    for op, names in marks + [(alloc, ("offset", "slot", "above")) for alloc in allocations]:
        for name in names:
            if name in op.attributes:
                del op.attributes[name]


def slot_offsets(
    allocations: Iterable[ops.AllocOp], highest: Callable[[list[Size]], Size]
) -> tuple[dict[ir.Value, Size], Size]:
    """For the allocations of one arena: the offset of each that has a slot, and the arena's size.

    `highest` gives the largest of some sizes, or 0 for none.
    """
    offsets: dict[ir.Value, Size] = {}
    ends: dict[int, Size] = {}
    covered: set[int] = set()
    slotted = (alloc for alloc in allocations if alloc.slot is not None)
    for alloc in sorted(slotted, key=lambda alloc: alloc.slot.value):
        above = list(alloc.above or ())
        covered.update(above)
        offsets[alloc.result] = offset = highest([ends[slot] for slot in above])
        ends[alloc.slot.value] = offset + aligned(span_bytes(alloc.result))
    return offsets, highest([end for slot, end in ends.items() if slot not in covered])
