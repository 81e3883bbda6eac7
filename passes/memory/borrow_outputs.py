"""Keep temporaries in the largest output while it is still unwritten, if that lowers the peak.

A language model's logits are larger than all its other buffers together, and are written last.
The guests are packed as the arena is, and become views of the output, so they need its element
type. Sharing memory ties their order, so `plan-memory` can reorder less.

With open sizes the guests must grow as the output does, so that one packing serves at every size.
"""

from mlir import ir
from mlir.dialects import func
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops, views
from berth._ir.layout import Layout, span_bytes
from berth._ir.types import itemsize, shape_of
from berth._plan import aligned
from berth._sizes import Size, exact_quotient, multiple_of, typical
from berth.packing import lower_bound, pack

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, host_functions, rewrite_each
from ._aliases import AliasAnalysis, RootBuffer
from ._placement import is_settled, layouts_below, set_layouts, views_back
from ._rectangles import EFFORT, rectangles

# What the guests must take off the peak to be worth the order that they tie.
_LEAST_SAVING = 0.25


def _is_row_major(value: ir.Value) -> bool:
    return Layout.of(value) == Layout.dense(shape_of(value))


def _may_stay(aliases: AliasAnalysis, guest: RootBuffer, output: RootBuffer) -> bool:
    return (
        guest.lifetime.stop <= output.lifetime.start
        and guest.root.type.element_type == output.root.type.element_type
        and Layout.of(guest.root).is_dense
        and is_settled(guest)
        and aliases.usable_from(output.root) < guest.lifetime.start
        # A trip may write memory from outside only in its destinations.
        and not any(aliases.defined_at(guest.root) in loop for loop in output.loops)
    )


def _choose_guests(function: func.FuncOp) -> dict[ir.Value, tuple[ir.Value, Size]]:
    """For each allocation that moves, the output and the number of its first element there."""
    aliases = AliasAnalysis(function)
    outputs = [
        b for b in aliases.buffers if b.is_output and not b.is_state and _is_row_major(b.root)
    ]
    output = max(outputs, key=lambda b: typical(span_bytes(b.root)), default=None)
    if output is None or not is_settled(output) or not span_bytes(output.root):
        return {}
    room = multiple_of(span_bytes(output.root))
    unit = span_bytes(output.root) // room
    spans = rectangles(aliases)
    limit = (1 - _LEAST_SAVING) * lower_bound(spans.values())

    def is_worth_it(guests: dict[RootBuffer, int]) -> bool:
        return lower_bound(r for buffer, r in spans.items() if buffer not in guests) < limit

    units = {
        b: exact_quotient(span_bytes(b.root), unit) for b in spans if _may_stay(aliases, b, output)
    }
    sizes = {b: size for b, size in units.items() if isinstance(size, int) and 0 < size <= room}
    if not is_worth_it(sizes):
        return {}
    offsets = pack([(*spans[guest][:2], aligned(n)) for guest, n in sizes.items()], effort=EFFORT)
    guests = {b: at for b, at in zip(sizes, offsets, strict=True) if at + sizes[b] <= room}
    if not is_worth_it(guests):
        return {}
    size = itemsize(output.root.type.element_type)
    return {guest.root: (output.root, at // size * unit) for guest, at in guests.items()}


@register_pass("borrow-outputs")
def borrow_outputs(module: ir.Operation) -> None:
    places = {}
    for function in host_functions(module):
        places.update(_choose_guests(function))

    def move_in(alloc: ops.AllocOp, rewriter: PatternRewriter) -> bool:
        if alloc.result not in places:
            return NO_MATCH
        output, start = places[alloc.result]
        whole = Layout.of(alloc.result)
        flat = Layout.dense([whole.count])
        with rewriter.ip, alloc.location:
            value = views.reshape(output, [Layout.of(output).count])
            value = views.sliced(value, [start], flat.shape)
            for view in views_back(flat, flat, whole):
                value = view.build(value)
        set_layouts(layouts_below(alloc.result, Layout.of(value)) or {})
        buffers.retype(alloc.result, value.type)
        rewriter.replace_op(alloc, [value])
        return MATCHED

    rewrite_each(module, ops.AllocOp, move_in)
