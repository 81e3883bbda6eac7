"""Recognises a product that also computes a normalisation of its rows."""

from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import linalg

from .contraction import Contraction, as_contraction
from .generic import Access
from .kernel import KernelFunction, combiner
from .types import shape_of


@dataclass(frozen=True)
class NormalizedProduct:
    """Its first factor or its epilogue uses `statistics`: reductions that depend only on `m`.

    If the first factor is computed, its `source` is the argument that it is computed from.
    """

    contraction: Contraction
    statistics: tuple[tuple[linalg.GenericOp, Access], ...]  # in order, as in `RowReductions`


def find_normalized_product(kernel: KernelFunction) -> NormalizedProduct | None:
    whole = [op for op in kernel.reductions if shape_of(op.results[0]) == kernel.shape]
    found = as_contraction(whole[0]) if len(whole) == 1 and not kernel.root else None
    if not found or not isinstance(found.rhs.source, ir.BlockArgument):
        return None
    if any(read.access != kernel.point for read in kernel.reads if read.tensor == found.op.result):
        return None
    others = [op for op in kernel.reductions if op != found.op]
    statistics = tuple(pair for pair in kernel.rows.reductions if pair[0] != found.op)
    used = {number for _, access in statistics for at in access for number in at.loops}
    is_per_row = [op for op, _ in statistics] == others and used == set(found.m)
    if not others or not is_per_row or found.batch or not all(map(combiner, others)):
        return None
    if isinstance(found.lhs.source, ir.BlockArgument):
        return NormalizedProduct(found, statistics)
    shape = shape_of(found.lhs.tensor)
    reads = kernel.reads_of([found.lhs.tensor], found.lhs.access)
    sources = [
        r.tensor for r in reads if r.tensor in kernel.arguments and shape_of(r.tensor) == shape
    ]
    if found.lhs.is_padded or not sources:
        return None
    return NormalizedProduct(replace(found, lhs=replace(found.lhs, source=sources[0])), statistics)
