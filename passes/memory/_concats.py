"""The layout of a Concat: an allocation whose parts are copied in and joined."""

from collections import Counter

from mlir import ir

from berth._ir import ops
from berth._ir.arena import is_placed
from berth._ir.layout import Layout
from berth._ir.types import shape_of
from berth._ir.views import view_chain
from berth._sizes import typical

from ._placement import layouts_below, set_layouts


def order_like_parts(join: ops.JoinOp) -> None:
    """Gives a Concat the order of dimensions that most of its computed elements arrive in.

    Their producers can then write into it without changing their own order. Nothing changes if a
    reshape of the Concat would then need a copy.
    """
    whole, shape = join.whole, shape_of(join.whole)
    copies = [part.owner for part in join.parts if isinstance(part.owner, ops.CopyOp)]
    if not isinstance(whole.owner, ops.AllocOp) or is_placed(whole.owner):
        return
    votes = Counter({Layout.of(whole): 0})
    voters = [copy for copy in copies if _is_computed(copy.source)] or copies
    for source in (Layout.of(copy.source) for copy in voters):
        if len(source.shape) == len(shape) and source.is_dense:
            is_row_major = source.strides == Layout.dense(source.shape).strides
            votes[Layout.dense(shape, None if is_row_major else source.order)] += typical(
                source.count
            )
    layouts = layouts_below(whole, votes.most_common(1)[0][0])
    # A launch's layout was chosen for it.
    if layouts and not any(isinstance(value.owner, ops.LaunchOp) for value in layouts):
        set_layouts(layouts)


def _is_computed(value: ir.Value) -> bool:
    """An input or a weight has to be copied in any order."""
    source = view_chain(value)[0]
    return not (isinstance(source, ir.BlockArgument) or isinstance(source.owner, ops.WeightOp))
