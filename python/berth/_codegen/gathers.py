"""How the address of a gather moves with a kernel's loops, as far as its payload shows."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from .._ir.generic import Access, Linear
from .._ir.kernel import TensorRead, payload
from .backend import Site
from .indexing import address

_UNKNOWN_STEP = 1 << 20  # stands for any distance


def gather_addresses(site: Site, read: TensorRead) -> Iterator[Linear]:
    """One for each element that a generic extracts from an argument. They are only estimates."""
    op, kernel = read.tensor.owner, site.kernel
    if read.access is None or not isinstance(op, linalg.GenericOp):
        return
    extracts = [each for each in payload(op) if isinstance(each, tensor.ExtractOp)]
    if not extracts:
        return
    loops = read.access + (kernel.reduction_loops(op) if kernel.loops[op].reduced else ())
    moves = {
        argument: _erratic([at.substitute(loops) for at in access])
        for argument, access in zip(payload(op).arguments, kernel.loops[op].accesses, strict=False)
    }
    for each in payload(op):
        operands = [moves.get(operand, Linear()) for operand in each.operands]
        moves.update(dict.fromkeys(each.results, _movement(each, operands, loops)))
    for each in extracts:
        if isinstance(each.tensor, ir.BlockArgument):
            layout = site.arguments[each.tensor.arg_number].layout
            yield address(layout, tuple(moves.get(at, Linear()) for at in each.indices))


def _movement(op: ir.OpView, operands: list[Linear], loops: Access) -> Linear:
    if isinstance(op, linalg.IndexOp):
        return loops[op.dim.value]
    if isinstance(op, arith.IndexCastOp | arith.AddIOp):
        return sum(operands, Linear())
    return _erratic(operands)


def _erratic(causes: list[Linear]) -> Linear:
    return Linear(tuple((n, _UNKNOWN_STEP) for n in sorted({n for at in causes for n in at.loops})))
