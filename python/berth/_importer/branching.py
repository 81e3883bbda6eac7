"""A choice between two computations that is made in the run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import scf, tensor

from .._ir.scalar import Scalar
from .._sizes import (
    Guard,
    Shape,
    Size,
    equals,
    is_late,
    least,
    named,
    names_in,
    same,
    substitute,
    typical,
)
from . import size_arrays
from .boxing import ValueBox
from .dtypes import INT64
from .faults import Incomplete, Mismatch, NotConstant
from .measuring import measure
from .sizing import LEAST, Expected, Mode, active_solver, prefer, require
from .tensor import Span, Tensor, TensorList, from_entries, from_sizes, from_ssa, full

Branch = Callable[[], Sequence[Tensor]]


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Raises `NotConstant` if only one branch fits the shapes, or if their ranks differ."""
    flag = Scalar(tensor.extract(condition.materialize(), [])).ne(0).value
    # The results' types are known only once the branches are built.
    draft = ir.Operation.create("scf.if", [], [flag], regions=2)
    try:
        blocks = [region.blocks.append() for region in draft.regions]
        sides = _build(condition, (then, otherwise), blocks)
        boxes = [_box_for(condition, *pair) for pair in zip(*sides, strict=True)]
        for block, results in zip(blocks, sides, strict=True):
            with ir.InsertionPoint(block):
                pairs = zip(results, sides[0], boxes, strict=True)
                passed = [
                    box.put(r) if box else r.conformed(first.shape) for r, first, box in pairs
                ]
                terminator = scf.YieldOp([r.materialize() for r in passed if not r.is_empty])
        types = [value.type for value in terminator.operands]
        op = ir.Operation.create("scf.if", types, [flag], regions=2)
        for block, region in zip(blocks, op.regions, strict=True):
            block.append_to(region)
    finally:
        draft.erase()
    values = iter(op.results)
    passed = [r if r.is_empty else from_ssa(next(values), r.dtype) for r in passed]
    numbered = enumerate(zip(passed, boxes, strict=True))
    return [box.take(result, number) if box else result for number, (result, box) in numbered]


def _build(
    condition: Tensor, builders: Sequence[Branch], blocks: Sequence[ir.Block]
) -> list[Sequence[Tensor]]:
    branches, faults = [], []
    for side, (build, block) in enumerate(zip(builders, blocks, strict=True)):
        try:
            with ir.InsertionPoint(block), active_solver().late.in_block(side):
                branches.append(build())
        except (Mismatch, Incomplete) as error:
            faults.append(error)
    for fault in faults:
        if not branches or isinstance(fault, Incomplete):
            raise fault
    pairs = list(zip(*branches, strict=True))
    if faults or any(
        isinstance(a, TensorList) or isinstance(b, TensorList) or a.rank != b.rank for a, b in pairs
    ):
        raise NotConstant(condition.sources or frozenset())
    require(all(a.type_string == b.type_string for a, b in pairs), "its branches differ in type")
    return branches


def _box_for(condition: Tensor, a: Tensor, b: Tensor) -> ValueBox | None:
    """None if the two have one shape.

    Where sizes or a flag among the inputs choose, a variant for each side has better code.
    """
    solver, sources = active_solver(), condition.sources or frozenset()
    varying = [axis for axis in range(a.rank) if not _agree(a.shape[axis], b.shape[axis])]
    if varying and (solver.mode == Mode.FROZEN or (sources and sources <= solver.late.flags)):
        raise NotConstant(sources)
    return ValueBox(a, varying) if varying else None


def _agree(a: Size, b: Size) -> bool:
    if same(a, b) or is_late(a, b):
        return same(a, b)
    return typical(a) == typical(b) and prefer(equals(a, b))


class OwnDims:
    """A branch's own copies of the late dims from outside.

    A guard is checked as soon as its dims have values. So a guard that a branch needs must name a
    dim of the branch, or it would refuse the runs that take the other.
    """

    def __init__(self) -> None:
        self._outer: dict[str, Size] = {}

    def inward(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        solver = active_solver()
        sizes = (size for value in values.values() for size in _sizes_in(value))
        names = sorted({name for size in sizes for name in names_in(size) if is_late(named(name))})
        if not names:
            return dict(values)
        outer = list(map(named, names))
        expected = [Expected(_least(size), None, typical(size)) for size in outer]
        own = measure(from_sizes(outer, INT64), expected, "outer dims")
        for new, old in zip(own, outer, strict=True):
            solver.state(Guard(new - old, True, solver.node, is_required=True))
            self._outer[str(new)] = old
        renaming = dict(zip(names, own, strict=True))
        return {name: _renamed(value, renaming, _boxed) for name, value in values.items()}

    def outward(self, results: Sequence[Tensor]) -> list[Tensor]:
        return [_renamed(result, self._outer, _sliced) for result in results]


def _least(size: Size) -> int:
    return LEAST if (low := least(size)) is None else low


def _sizes_in(value: Tensor) -> Iterable[Size]:
    if isinstance(value, TensorList):
        return [size for item in value.items for size in _sizes_in(item)]
    return value.shape if value.entries is None else map(named, size_arrays.dims_in(value.entries))


def _renamed(
    value: Tensor, renaming: Mapping[str, Size], move: Callable[[Tensor, Shape], Tensor]
) -> Tensor:
    if isinstance(value, TensorList):
        return replace(value, items=tuple(_renamed(item, renaming, move) for item in value.items))
    if value.entries is not None:
        entries = [
            size_arrays.mapped(e, lambda n: substitute(n, renaming)) for e in value.entries.flat
        ]
        return from_entries(size_arrays.objects(entries, value.entries.shape), value.dtype)
    shape = tuple(substitute(size, renaming) for size in value.shape)
    if same(shape, value.shape):
        return value
    return move(value, shape) if value.fill is None else full(shape, value.fill, value.dtype)


def _boxed(value: Tensor, shape: Shape) -> Tensor:
    """A pass could merge a view with those below it, whose proofs need the branch's own dims."""
    box = ValueBox(full(shape, 0, value.dtype), ())
    moved = box.take(box.put(value), "captured")
    moved.sources = value.sources
    return moved


def _sliced(value: Tensor, shape: Shape) -> Tensor:
    return value.slice({axis: Span(0, size) for axis, size in enumerate(shape)})
