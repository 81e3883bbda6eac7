"""Moves reshapes and transposes below the ops that read them, so that `fuse-kernels` can fuse.

An elementwise op that reads a reshaped or transposed product is computed in the product's own
shape, where it can be an epilogue. It stays if one of its other operands would then need a copy.

An elementwise op or a reduction that reads merged dimensions gets one loop for each of them. It can
then be fused with its producer, needs no copy, and leaves the producer free to choose its layout.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from mlir import ir
from mlir.dialects import linalg

from berth._ir import buffers, ops
from berth._ir.generic import (
    Linear,
    identity,
    loop,
    point,
    splat,
    splat_value,
    without_unit_dimensions,
)
from berth._ir.locations import fused_location
from berth._ir.pipelines import run_upstream
from berth._ir.types import shape_of
from berth._ir.views import View, view_chain
from berth._sizes import Shape, Size

from .._registry import register_pass
from ._accesses import compose, plain_loop, reshape_groups
from ._blocks import erase_unused, program_blocks, replace_results
from ._chains import count_copies, merged_sizes, viewed
from ._dataflow import Kind, kind_of
from ._generics import Generic, Input
from ._tiers import Tiers

MAX_LOOPS = 8


@register_pass("sink-views")
def sink_views(module: ir.Operation) -> None:
    for block in reversed(program_blocks(module)):
        _Sinker().run(block)
        erase_unused(block)
    run_upstream(module, "cse")


class _Sinker:
    """Goes through a block in order, so a view moves as far as it can."""

    def __init__(self) -> None:
        self._tiers = Tiers()
        self._epilogues: set[ir.Value] = set()

    def run(self, block: ir.Block) -> None:
        for op in list(block):
            if isinstance(op, ops.ViewOp):
                continue
            kind, results = kind_of(op), list(op.results)
            tier = self._tiers.of_next(kind, (view_chain(operand)[0] for operand in op.operands))
            if kind is Kind.CONTRACTION:
                self._epilogues.update(results)
            elif kind in (Kind.ELEMENTWISE, Kind.REDUCTION):
                with ir.InsertionPoint(op), op.location:
                    results = self._rewrite(op, tier)
            self._tiers.update(dict.fromkeys(results, tier))

    def _rewrite(self, op: linalg.GenericOp, tier: int) -> list[ir.Value]:
        """Returns the results of the op, or of the one that replaces it."""
        generic = Generic.of(op)
        latest = [e for e in generic.inputs if self._tiers[_source(e)] == tier]
        if latest and all(self._reads_epilogue(generic, each) for each in latest):
            results = _as_epilogue(generic, latest[0].tensor)
            if results:
                self._epilogues.update(results)
                return results
        splits = _merged_loops(generic)
        return _split(generic, splits) if splits else list(op.results)

    def _reads_epilogue(self, generic: Generic, each: Input) -> bool:
        return _source(each) in self._epilogues and generic.reads_in_step(each.tensor, each.access)


def _as_epilogue(generic: Generic, operand: ir.Value) -> list[ir.Value] | None:
    """The op's results in the shape of the product that `operand` views, if it can move there."""
    source, views = view_chain(operand)
    if not views:
        return list(generic.op.results)
    return None if _prepares_reduction(generic.op) else _sink(generic, shape_of(source), views)


def _source(each: Input) -> ir.Value:
    return view_chain(each.tensor)[0]


def _prepares_reduction(op: linalg.GenericOp, depth: int = 2) -> bool:
    """A normalisation's cast and square stay in its shape, as they will be in its kernel."""
    if len(set(op.inputs)) > 1:
        return False
    users = [buffers.user(use) for use in op.results[0].uses]
    return any(
        kind is Kind.REDUCTION
        or (kind is Kind.ELEMENTWISE and depth > 1 and _prepares_reduction(user, depth - 1))
        for user, kind in zip(users, map(kind_of, users), strict=True)
    )


def _sink(generic: Generic, shape: Shape, views: Sequence[View]) -> list[ir.Value] | None:
    """Computes `generic`, which is in the shape that `views` give, in the shape before them."""
    sources = [shape, *(view.shape for view in views[:-1])]
    moved = generic
    for view, source in zip(views[::-1], sources[::-1], strict=True):
        if view.kind == "transpose":
            moved = moved.over(source, (), tuple(map(loop, view.permutation)))
        elif view.kind == "reshape" and (reshaped := _reshaped(moved, source)):
            moved = reshaped
        else:
            return None
    moved = replace(moved, inputs=tuple(map(_in_loop_order, moved.inputs)))
    pairs = zip(moved.inputs, generic.inputs, strict=True)
    if any(_copies(new) > _copies(old) for new, old in pairs):
        return None
    keeps_order = all(view.kind == "reshape" for view in views)
    with generic.op.location if keeps_order else fused_location([generic.op]):
        results = moved.build()
    replace_results(generic.op, [viewed(result, views) for result in results])
    return results


def _copies(each: Input) -> int:
    source, views = view_chain(each.tensor)
    return count_copies(shape_of(source), views)


def _in_loop_order(each: Input) -> Input:
    """Leaves transposing to a view, so that an epilogue's operands are all read in step."""
    access, shape = each.access, shape_of(each.tensor)
    order = tuple(sorted(range(len(access)), key=lambda dim: access[dim].loops))
    if any(plain_loop(at) is None for at in access) or order == tuple(sorted(order)):
        return each
    transposed = View("transpose", tuple(shape[dim] for dim in order), order)
    return Input(each.argument, viewed(each.tensor, [transposed]), tuple(access[d] for d in order))


def _reshaped(generic: Generic, shape: Shape) -> Generic | None:
    """An elementwise generic with loops of `shape`, if every operand can follow."""
    groups = reshape_groups(generic.shape, shape)
    old_loops = [Linear()] * len(generic.shape)
    for old, new in groups:
        if len(old) > 1 and generic.index_loops.intersection(old):
            return None
        for dim in new:
            old_loops[old[0]] = old_loops[old[0]] * shape[dim] + loop(dim)
    inputs = [_follow(each, generic.shape, shape, groups, old_loops) for each in generic.inputs]
    if None in inputs:
        return None
    indices = compose(generic.indices, old_loops)
    return replace(generic, shape=shape, inputs=tuple(filter(None, inputs)), indices=indices)


def _follow(
    each: Input,
    old_shape: Shape,
    shape: Shape,
    groups: Sequence[tuple[list[int], list[int]]],
    old_loops: Sequence[Linear],
) -> Input | None:
    """Reshapes the operand's dimensions that a whole group of loops indexes."""
    sizes = shape_of(each.tensor)
    if sizes == old_shape and without_unit_dimensions(each.access, sizes) == point(sizes):
        return Input(each.argument, _reshape(each.tensor, shape), identity(len(shape)))
    moving = compose(each.access, point(old_shape))
    pending = [(at, size) for at, size in zip(moving, sizes, strict=True) if size != 1]
    merged = {dim for old, _ in groups if len(old) > 1 for dim in old}
    dimensions: list[tuple[Linear, Size]] = []
    while pending:
        for old, new in groups:
            if pending[: len(old)] == [(loop(dim), old_shape[dim]) for dim in old]:
                dimensions += [(loop(dim), shape[dim]) for dim in new]
                del pending[: len(old)]
                break
        else:
            at, size = pending.pop(0)
            if merged.intersection(at.loops) or at.substitute(old_loops).is_open:
                return None
            dimensions.append((at.substitute(old_loops), size))
    tensor = _reshape(each.tensor, tuple(size for _, size in dimensions))
    return Input(each.argument, tensor, tuple(at for at, _ in dimensions))


def _reshape(value: ir.Value, shape: Shape) -> ir.Value:
    return viewed(value, [View("reshape", shape)])


def _merged_loops(generic: Generic) -> list[Shape] | None:
    """The extents into which to split each loop, if an operand gains by that."""
    for each in generic.inputs:
        source, views = view_chain(each.tensor)
        if not any(view.kind == "reshape" for view in views):
            continue
        is_given = isinstance(source, ir.BlockArgument) or isinstance(source.owner, ops.WeightOp)
        if is_given and not _copies(each):
            continue
        splits: list[Shape] = [(extent,) for extent in generic.extents]
        merged = merged_sizes(shape_of(source), views) or ()
        for at, sizes in zip(each.access, merged, strict=False):
            if (number := plain_loop(at)) is not None and sizes:
                splits[number] = sizes
        if len(splits) < sum(map(len, splits)) <= MAX_LOOPS:
            return splits
    return None


def _split(generic: Generic, splits: Sequence[Shape]) -> list[ir.Value]:
    rank = len(generic.shape)
    shape, reduced = (tuple(chain(*part)) for part in (splits[:rank], splits[rank:]))
    # The reduction loops are reshaped as if they were further dimensions of the result.
    finer = _reshaped(replace(generic, shape=generic.extents, reduced=()), shape + reduced)
    if finer is None:  # an indexing map would hold an open size
        return list(generic.op.results)
    initial = [splat(shape, splat_value(total)) for total in generic.op.outputs] if reduced else []
    results = replace(finer, shape=shape, reduced=reduced).build(initial=initial)
    replace_results(generic.op, [_reshape(result, generic.shape) for result in results])
    return results
