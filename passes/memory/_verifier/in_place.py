"""Which arguments of a kernel its results may overwrite, derived anew from the kernel's ops.

Every emitter finishes a row's reductions, then computes all results at a position, and only then
stores there. A row is the positions that agree in each dimension on which some reduction depends.
"""

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir
from mlir.dialects import func, linalg, tensor

from berth._ir.generic import Linear, loop, read_loops
from berth._ir.padding import low_padding
from berth._ir.types import shape_of

# In terms of a result's position. None depends on data, or on a reduction's term.
_Position = tuple[Linear | None, ...]


class _Visit(NamedTuple):
    """A tensor's element on which a result's element depends."""

    tensor: ir.Value
    position: _Position | None  # None if the op that reads it may read anywhere, at any time
    is_in_reduction: bool


def overwritable_arguments(kernel: func.FuncOp) -> frozenset[int]:
    if kernel.is_external:
        return frozenset()
    block = kernel.entry_block
    results = list(block.operations[len(block.operations) - 1].operands)
    shape = shape_of(results[0])
    own = tuple(Linear() if size == 1 else loop(dim) for dim, size in enumerate(shape))
    visits = _visits([_Visit(result, own, False) for result in results])
    row = {
        dim
        for visit in visits
        if not visit.is_in_reduction and _is_reduction(visit.tensor.owner)
        for at in visit.position or ()
        for dim in (at.loops if at else ())
    }
    # Otherwise it may be a product, whose emitter stores some totals before it starts others.
    has_long_rows = any(size != 1 and dim not in row for dim, size in enumerate(shape))

    def is_harmless(visit: _Visit) -> bool:
        if visit.position is None or visit.position == own or not visit.is_in_reduction:
            return visit.position == own
        return has_long_rows and all(visit.position[dim] == own[dim] for dim in row)

    return frozenset(
        argument.arg_number
        for argument in kernel.arguments
        if shape_of(argument) == shape
        and all(is_harmless(visit) for visit in visits if visit.tensor == argument)
    )


def _is_reduction(op: ir.OpView | ir.Block) -> bool:
    return isinstance(op, linalg.GenericOp) and bool(read_loops(op).reduced)


def _visits(pending: list[_Visit]) -> set[_Visit]:
    found = set()
    while pending:
        if (visit := pending.pop()) not in found:
            found.add(visit)
            if not isinstance(visit.tensor, ir.BlockArgument):
                pending += _operand_visits(visit)
    return found


def _operand_visits(visit: _Visit) -> Iterator[_Visit]:
    op, position, is_in_reduction = visit.tensor.owner, visit.position, visit.is_in_reduction
    nested = (inner for region in op.regions for inner in region.blocks[0])
    anywhere = [value for inner in nested for value in inner.operands]
    if position is not None and isinstance(op, linalg.GenericOp):
        loops = read_loops(op)
        terms = tuple(Linear() if size == 1 else None for size in loops.reduced)
        for source, access in zip(op.inputs, loops.accesses, strict=True):
            composed = tuple(_substituted(at, position + terms) for at in access)
            yield _Visit(source, composed, is_in_reduction or bool(terms))
        yield from (_Visit(initial, position, is_in_reduction) for initial in op.outputs)
    elif position is not None and isinstance(op, tensor.PadOp):
        shifted = (at and at + -low for at, low in zip(position, low_padding(op), strict=True))
        yield _Visit(op.source, tuple(shifted), is_in_reduction)
    else:
        anywhere += op.operands
    yield from (_Visit(v, None, False) for v in anywhere if isinstance(v.type, ir.RankedTensorType))


def _substituted(at: Linear, position: _Position) -> Linear | None:
    if any(position[number] is None for number in at.loops):
        return None
    return at.substitute([each or Linear() for each in position])
