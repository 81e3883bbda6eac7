"""Ways to break a plan. None changes what the program means, so an accepted mutant must be right.

Each takes a random generator and the program's ops, and raises IndexError if it finds no place.
"""

import random

from mlir import ir

from berth._ir import buffers, ops
from berth._ir.attributes import size_attribute, sizes_attribute
from berth._ir.layout import Layout, Packing
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import active_dims, named, typical
from berth.passes._support import commands, host_functions

_WRITES = (ops.LaunchOp, ops.FillOp, ops.CopyOp)
MUTATIONS = []


def mutate(module, seed):
    """Gives the name of the mutation, or None if it didn't apply."""
    rng, (program,) = random.Random(seed), host_functions(module)
    mutation = rng.choice(MUTATIONS)
    try:
        mutation(rng, list(commands(program.entry_block)))
    except (IndexError, ir.MLIRError):
        return None
    return mutation.__name__


def mutation(function):
    MUTATIONS.append(function)
    return function


def _holds_no_data(value):
    """Whether it is an allocation or an output, or a view of one, as it was before any write."""
    while isinstance(value.owner, ops.ViewOp):
        value = value.owner.source
    return isinstance(value.owner, ops.AllocOp) or buffers.is_output(value)


def _destinations(op):
    """The numbers of the operands that it writes without reading them."""
    if isinstance(op, ops.LaunchOp):
        numbers = set(range(len(op.results))) - set(buffers.accumulated(op))
        return [len(op.inputs) + number for number in sorted(numbers)]
    return [len(op.operands) - 1] if isinstance(op, _WRITES) else []


def _earlier(op):
    """The values of its block, and the program's arguments, that it could use."""
    block = op.operation.block
    before = list(block)[: list(block).index(op)]
    return [*block.arguments, *(result for other in before for result in other.results)]


def _nearly(rng, size):
    """Another size. Where there are dims, it is often equal at the typical sizes."""
    other = named(rng.choice(dims)) if (dims := [*active_dims().dimensions]) else 1
    return rng.choice([size + 1, size - 1, size * 2, typical(size), size + other - typical(other)])


@mutation
def misplace(rng, body):
    allocations = [op for op in body if isinstance(op, ops.AllocOp)]
    alloc, other = rng.choice(allocations), rng.choice(allocations)
    if alloc.slot is None:
        offsets = [other.offset.value, other.offset.value + 64, max(alloc.offset.value - 64, 0)]
        alloc.offset = size_attribute(rng.choice(offsets))
        return
    alloc = rng.choice([each for each in allocations if each.above is not None])
    above = set(alloc.above) - {rng.choice(list(alloc.above))}
    above |= {rng.randrange(alloc.slot.value)} if rng.random() < 0.5 else set()
    alloc.above = ir.DenseI64ArrayAttr.get(sorted(above))


@mutation
def reorder(rng, body):
    """Moves a command up, with the declarations that it needs."""
    op = rng.choice([op for op in body if isinstance(op, _WRITES)])
    block = list(op.operation.block)
    moved, needed, skipped = [op], set(op.operands), []
    for earlier in reversed(block[: block.index(op)]):
        if not needed.intersection(earlier.results):
            skipped += [earlier] * isinstance(earlier, (*_WRITES, ops.IfOp))
        elif isinstance(earlier, (*_WRITES, ops.IfOp)):
            break
        else:
            needed.update(earlier.operands)
            moved.append(earlier)
    target = rng.choice(skipped)
    for each in [each for each in reversed(moved) if block.index(each) > block.index(target)]:
        each.move_before(target)


@mutation
def drop_write(rng, body):
    writes = [op for op in body if len(_destinations(op)) == len(op.results) == 1]
    op = rng.choice([op for op in writes if _holds_no_data(op.operands[_destinations(op)[0]])])
    op.result.replace_all_uses_with(op.operands[_destinations(op)[0]])
    op.operation.erase()


@mutation
def write_elsewhere(rng, body):
    """Often in place, over an input."""
    op, number = rng.choice([(op, number) for op in body for number in _destinations(op)])
    values = rng.choice([_earlier(op), list(op.operands)])
    old = op.operands[number]
    op.operands[number] = rng.choice([v for v in values if v.type == old.type and v != old])


@mutation
def change_layout(rng, body):
    """Of an allocation or a result, which leaves a launch stale or moves what its views reach."""
    value = rng.choice(
        [r for op in body if isinstance(op, ops.AllocOp | ops.LaunchOp) for r in op.results]
    )
    layout = Layout.of(value)
    rank, strides = len(layout.shape), list(layout.strides)
    if rng.random() < 0.5:
        layout = Layout.dense(layout.shape, rng.sample(range(rank), rank)).at_offset(layout.offset)
    else:
        dim = rng.choice(range(rank))
        strides[dim] = _nearly(rng, strides[dim])
        layout = Layout(layout.shape, tuple(strides), layout.offset)
    if buffers.needs_copy(value, layout):
        raise IndexError
    buffers.retype(value, layout.memref(value.type.element_type))
    if isinstance(value.owner, ops.AllocOp) and rng.random() < 0.7:
        _follow_destinations(body)


def _follow_destinations(body):
    """Makes no launch stale, so that the fault is a deeper one."""
    for launch in (op for op in body if isinstance(op, ops.LaunchOp)):
        for destination, result in zip(launch.destinations, launch.results, strict=True):
            if not buffers.needs_copy(result, Layout.of(destination)):
                buffers.retype(result, destination.type)


@mutation
def shift_destination(rng, body):
    """A Concat's part, or a temporary in an output."""
    slices = [op for op in body if isinstance(op, ops.ViewOp) and op.starts is not None]
    op = rng.choice([op for op in slices if _holds_no_data(op.source)])
    starts = list(View.of(op).starts)
    dim = rng.choice([d for d, n in enumerate(shape_of(op.result)) if n != shape_of(op.source)[d]])
    starts[dim] = _nearly(rng, starts[dim])
    op.starts = sizes_attribute(tuple(starts))
    layout = View.of(op).layout(Layout.of(op.source))
    buffers.retype(op.result, layout.memref(op.result.type.element_type))
    _follow_destinations(body)


@mutation
def drop_part(rng, body):
    """Together with the write that made it."""
    joins = [op for op in body if isinstance(op, ops.JoinOp) and _holds_no_data(op.whole)]
    parts = list((op := rng.choice(joins)).parts)
    dropped = parts.pop(rng.randrange(len(parts)))
    with ir.InsertionPoint(op), op.location:
        op.result.replace_all_uses_with(buffers.join(op.whole, parts))
    op.operation.erase()
    if isinstance(dropped.owner, _WRITES) and not any([*r.uses] for r in dropped.owner.results):
        dropped.owner.operation.erase()


@mutation
def starve_kernel(rng, body):
    """Gives a launch less scratch, or a weight with another packing."""
    launches = [op for op in body if isinstance(op, ops.LaunchOp)]
    scratches = [op.scratch for op in launches if op.scratch is not None]
    value = rng.choice(scratches + [v for op in launches for v in op.inputs if Packing.of(v)])
    if packing := Packing.of(value):
        parameters = list(packing.parameters)
        place = rng.randrange(len(parameters))
        parameters[place] = _nearly(rng, parameters[place])
        changed = Packing(packing.recipe, tuple(map(typical, parameters)))
        value.set_type(changed.memref(shape_of(value), value.type.element_type))
    else:
        size = Layout.of(value).count
        value.set_type(
            Layout.dense([rng.choice([64, typical(size)])]).memref(value.type.element_type)
        )
