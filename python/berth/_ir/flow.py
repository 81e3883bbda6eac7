"""The ops that decide what a program runs next, and those that say when a late dim has a value."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import scf

from .._sizes import Shape, active_dims, named
from . import ops
from .views import View

# Their regions are blocks of the program, and not payloads.
NESTING = (scf.IfOp, ops.IfOp, ops.IterateOp, ops.LoopOp)
# What the host does between launches. These keep their places, though nothing may use a result.
HOST_STEPS = (ops.MeasureOp, ops.PutOp, ops.TakeOp)


def bodies(op: ir.OpView) -> list[ir.Block]:
    """The branches of an If, or the body of a loop; none for any other op."""
    return [region.blocks[0] for region in op.regions] if isinstance(op, NESTING) else []


def with_nested(op: ir.OpView) -> Iterator[ir.OpView]:
    """The op, and then all that its bodies hold."""
    yield op
    for block in bodies(op):
        for inner in list(block):
            yield from with_nested(inner)


def uses_a_box(op: ir.OpView) -> bool:
    return any(isinstance(inner, ops.PutOp | ops.TakeOp) for inner in with_nested(op))


def is_barrier(op: ir.OpView) -> bool:
    """Whether no computation may move up past it. A dim that a body measures stays in there."""
    return isinstance(op, HOST_STEPS) or (isinstance(op, NESTING) and uses_a_box(op))


def dims_set_by(op: ir.OpView) -> list[str]:
    if isinstance(op, ops.IterateOp | ops.LoopOp):
        return [op.counter.value]
    return [name.value for name in op.dims] if isinstance(op, ops.MeasureOp) else []


def stage_set_by(op: ir.OpView) -> int:
    """0 if it gives no dim a value."""
    return active_dims().stage_of(*map(named, dims_set_by(op)))


def carried_count(loop: ops.IterateOp | ops.LoopOp) -> int:
    return len(loop.initial) if isinstance(loop, ops.IterateOp) else loop.carried.value


def current_row(loop: ops.IterateOp | ops.LoopOp, shape: Shape) -> View:
    """The part that one trip gives, of a result that the loop doesn't carry."""
    starts: Shape = (named(loop.counter.value), *[0] * len(shape[1:]))
    return View("slice", (1, *shape[1:]), starts=starts, steps=(1,) * len(shape))
