"""Erase the writes whose data never reaches a `return`, and all that served only them.

A launch stays whole while any of its results is needed, and a join needs all its parts even if
only a slice of it is read. A loop that stays keeps all that it carries.
"""

from mlir import ir
from mlir.dialects import func
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops
from berth._ir.flow import HOST_STEPS, carried_count, uses_a_box
from berth._ir.layout import Layout
from berth._ir.pipelines import run_upstream

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, host_functions, rewrite_greedily
from ._aliases import AliasAnalysis, aliased_operands, effects, matches
from ._overlap import are_side_by_side


class _Liveness:
    """Which ops make data that reaches a `return`, found in one sweep from the end."""

    def __init__(self, module: ir.Operation) -> None:
        self.aliases = AliasAnalysis(*host_functions(module))
        self.needed: set[ir.Value] = set()  # for their contents
        self.used: set[ir.Value] = set()  # if only for their addresses
        self.kept: set[ir.Value] = set()  # the results of the ops that stay
        for op in reversed(self.aliases.ops):
            self._visit(op)

    def _visit(self, op: ir.OpView) -> None:
        pairs = list(zip(aliased_operands(op), op.results, strict=False))
        if isinstance(op, ops.YieldOp):
            self._need_carried(op.parent.opview)
            yielded = zip(op.operands, op.parent.results, strict=True)
            sources = [value for value, result in yielded if result in self.needed]
            self.used.update(op.operands)
        elif self._has_an_effect(op) or any(self._must_stay(*pair) for pair in pairs):
            sources = self._sources(op)
            self.kept.update(op.results)
            self.used.update(op.operands)
        else:
            sources = []
            self.used.update(operand for operand, result in pairs if result in self.used)
        self.needed.update(sources)

    def _need_carried(self, op: ir.OpView) -> None:
        if isinstance(op, ops.LoopOp) and (uses_a_box(op) or self.needed.intersection(op.results)):
            self.needed.update(list(op.results)[: carried_count(op)])

    def _has_an_effect(self, op: ir.OpView) -> bool:
        return isinstance(op, (func.ReturnOp, *HOST_STEPS)) or uses_a_box(op)

    def _must_stay(self, destination: ir.Value, result: ir.Value) -> bool:
        """A stale destination can't stand in for its result, so that launch is left alone."""
        if result in self.needed:
            return True
        is_launch = isinstance(result.owner, ops.LaunchOp)
        return is_launch and result in self.used and not matches(destination, result)

    def _sources(self, op: ir.OpView) -> list[ir.Value]:
        if isinstance(op, ops.JoinOp) and self._covers_whole(op):
            return list(op.parts)
        if isinstance(op, ops.ViewOp | ops.JoinOp):
            return list(op.operands)
        return [op.operands[number] for number in effects(op)[0]]

    def _covers_whole(self, join: ops.JoinOp) -> bool:
        parts = [Layout.of(part) for part in join.parts]
        is_enough = sum(part.count for part in parts) == Layout.of(join.whole).count
        return (
            is_enough and not self.aliases.buffer(join.whole).is_stale and are_side_by_side(parts)
        )


def _bypass(op: ir.OpView, rewriter: PatternRewriter) -> None:
    """Hands the uses of the op's results, which want only addresses, to its destinations."""
    destinations = aliased_operands(op)
    for destination, result in zip(destinations, op.results, strict=True):
        buffers.retype(result, destination.type)
    rewriter.replace_op(op, destinations)


def _drop_results(op: ir.OpView, kept: list[int], rewriter: PatternRewriter) -> ir.OpView:
    """For an If or a loop, whose destinations are their last operands."""
    destinations = list(op.destinations)
    with rewriter.ip, op.location:
        used = [destinations[number] for number in kept]
        operands = list(op.operands)[: len(op.operands) - len(destinations)] + used
        attributes = {name: op.attributes[name] for name in op.attributes}
        types = [value.type for value in used]
        smaller = ir.Operation.create(
            op.operation.name, types, operands, attributes, regions=len(op.regions)
        )
        for old, new in zip(op.regions, smaller.regions, strict=True):
            block = old.blocks[0]
            terminator = block.operations[len(block.operations) - 1]
            ops.YieldOp([terminator.operands[n] for n in kept], ip=ir.InsertionPoint(terminator))
            rewriter.erase_op(terminator.operation)
            block.append_to(new)
    replacements = dict(enumerate(destinations)) | dict(zip(kept, smaller.results, strict=True))
    rewriter.replace_op(op, list(replacements.values()))
    return smaller


@register_pass("erase-dead-writes")
def erase_dead_writes(module: ir.Operation) -> None:
    liveness = _Liveness(module)

    def erase_write(op: ir.OpView, rewriter: PatternRewriter) -> bool:
        if liveness.kept.intersection(op.results):
            return NO_MATCH
        _bypass(op, rewriter)
        return MATCHED

    def shrink(op: ops.IfOp | ops.LoopOp, rewriter: PatternRewriter) -> bool:
        kept = [number for number, result in enumerate(op.results) if result in liveness.needed]
        if not kept and not uses_a_box(op):
            _bypass(op, rewriter)
        elif len(kept) < len(op.results):
            liveness.needed.update(_drop_results(op, kept, rewriter).results)
        else:
            return NO_MATCH
        return MATCHED

    writes = dict.fromkeys((ops.LaunchOp, ops.CopyOp, ops.FillOp, ops.JoinOp), erase_write)
    rewrite_greedily(module, {**writes, ops.IfOp: shrink, ops.LoopOp: shrink})
    run_upstream(module, "symbol-dce")
