"""A choice between two computations that is made in the run."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import scf, tensor

from .._ir.scalar import Scalar
from .._sizes import equals, typical
from .faults import Incomplete, Mismatch, NotConstant
from .sizing import assume, require
from .tensor import Tensor, TensorList, from_ssa

Branch = Callable[[], Sequence[Tensor]]


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Raises `NotConstant` if only one branch fits the shapes, or if their shapes differ."""
    flag = Scalar(tensor.extract(condition.materialize(), [])).ne(0).value
    # The results' types are known only once the branches are built.
    draft = ir.Operation.create("scf.if", [], [flag], regions=2)
    try:
        blocks = [region.blocks.append() for region in draft.regions]
        first, second = _build(condition, (then, otherwise), blocks)
        for block, results in zip(blocks, (first, second), strict=True):
            with ir.InsertionPoint(block):
                pairs = ((r, f) for r, f in zip(results, first, strict=True) if not f.is_empty)
                terminator = scf.YieldOp([r.conformed(f.shape).materialize() for r, f in pairs])
        types = [value.type for value in terminator.operands]
        op = ir.Operation.create("scf.if", types, [flag], regions=2)
        for block, region in zip(blocks, op.regions, strict=True):
            block.append_to(region)
    finally:
        draft.erase()
    values = iter(op.results)
    return [r if r.is_empty else from_ssa(next(values), r.dtype) for r in first]


def _build(
    condition: Tensor, builders: Sequence[Branch], blocks: Sequence[ir.Block]
) -> list[Sequence[Tensor]]:
    branches, faults = [], []
    for build, block in zip(builders, blocks, strict=True):
        try:
            with ir.InsertionPoint(block):
                branches.append(build())
        except (Mismatch, Incomplete) as error:
            faults.append(error)
    for fault in faults:
        if not branches or isinstance(fault, Incomplete):
            raise fault
    pairs = list(zip(*branches, strict=True))
    if faults or not all(_agree(*pair) for pair in pairs):
        raise NotConstant(condition.sources or frozenset())
    require(all(a.type_string == b.type_string for a, b in pairs), "its branches differ in type")
    return branches


def _agree(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, TensorList) or list(map(typical, a.shape)) != list(map(typical, b.shape)):
        return False
    return all(map(assume, map(equals, a.shape, b.shape)))
