"""Checks that a command uses a late dim only where the run has given it a value."""

from collections.abc import Iterator, Mapping
from functools import cache

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.attributes import read_size
from berth._ir.flow import bodies, dims_set_by
from berth._ir.layout import Layout, Packing
from berth._ir.types import shape_of
from berth._sizes import Late, Size, active_dims, named

from ..._support import PassError, functions
from .replay import Alias

_DECLARATIONS = (ops.AllocOp, ops.ViewOp, ops.JoinOp, ops.WeightOp)


class StageCheck:
    """`aliases` are those of a replay at every size."""

    def __init__(self, function: func.FuncOp, aliases: Mapping[ir.Value, Alias]) -> None:
        self._dims, self._aliases = active_dims(), aliases
        self._setters: dict[int, ir.OpView] = {}
        kernels = functions(function.operation.parent)
        self._kernel_sizes = cache(lambda name: list(_sizes_within(kernels[name])))
        reached = self._check_block(function.entry_block, frozenset())
        self._check_uses(function, self._buffer_sizes(list(function.arguments)), reached)

    def _check_block(self, block: ir.Block, reached: frozenset[int]) -> frozenset[int]:
        for op in block:
            if isinstance(op, _DECLARATIONS):
                continue
            if self._dims.has_stages:
                self._check_uses(op, self._sizes(op), reached)
            inside = reached | self._enter(op, reached)
            for body in bodies(op):
                self._check_block(body, inside)
            reached = inside if isinstance(op, ops.MeasureOp) else reached
        return reached

    def _sizes(self, op: ir.OpView) -> Iterator[Size]:
        yield from self._buffer_sizes([value for value in op.operands if value in self._aliases])
        if isinstance(op, ops.LaunchOp):
            yield from self._kernel_sizes(op.kernel.value)
        if isinstance(op, ops.LoopOp):
            yield read_size(op.trips)

    def _buffer_sizes(self, values: list[ir.Value]) -> Iterator[Size]:
        """A buffer has no address until the size of all of it is known."""
        for value in values:
            if not Packing.of(value):
                layout = Layout.of(value)
                yield from (*layout.shape, *layout.strides, layout.offset)
                yield self._aliases[value].buffer.nbytes

    def _check_uses(self, op: ir.OpView, sizes: Iterator[Size], reached: frozenset[int]) -> None:
        for size in sizes:
            if missing := self._dims.stages_in(size) - reached:
                raise PassError(op, f"uses the size {size}, but stage {min(missing)} has not begun")

    def _enter(self, op: ir.OpView, reached: frozenset[int]) -> set[int]:
        """The stage that the op begins, if any."""
        if not (names := dims_set_by(op)):
            return set()
        dims = self._dims
        stage = dims.stage_of(*map(named, names))
        wanted = [name for name, each in dims.dimensions.items() if each.source == Late(stage)]
        if sorted(names) != sorted(wanted):
            raise PassError(op, f"sets {names}, which are not the dims of one stage")
        if stage in self._setters or stage < max(reached, default=0):
            raise PassError(op, f"begins stage {stage} a second time, or after a later one")
        self._setters[stage] = op
        checked = (guard.size for guard in dims.guards if dims.stage_of(guard.size) == stage)
        self._check_uses(op, checked, reached | {stage})
        return {stage}


def _sizes_within(op: ir.OpView) -> Iterator[Size]:
    if isinstance(op, ops.SizeOp | ops.CheckIndexOp):
        yield read_size(op.size)
    for result in op.results:
        if isinstance(result.type, ir.RankedTensorType):
            yield from shape_of(result)
    for inner in (each for region in op.regions for block in region for each in block):
        yield from _sizes_within(inner)
