"""Stores attention's results, or the partial ones of workgroups that have split the keys.

A *partial* is what one workgroup knows of one query: its peak and weight, and then its totals. They
lie in the workspace, where a second entry joins them.
"""

from collections.abc import Sequence

from ...._ir.control import as_index, when
from ...._ir.generic import Access, Linear
from ...._ir.scalar import Scalar, select
from ...._ir.types import f32
from ...._sizes import Size, ceil_div
from ...evaluator import Evaluator
from ...indexing import assemble, extract
from ..base import dividing
from ..box import both, guarded
from ..cores import split
from ..instructions import TILE
from ..workgroup import Workgroup
from .operands import PaddedAxis, query_position
from .share import PART, Share
from .softmax import Running
from .tiling import MOST_SPLITS, AttentionProblem


def _parts(sizes: AttentionProblem) -> Size:
    """That hold the totals of one query."""
    return ceil_div(sizes.values, PART)


def workspace_floats(sizes: AttentionProblem) -> Size:
    partials = sizes.batches * sizes.queries * sizes.splits
    return sizes.is_split * partials * (1 + _parts(sizes)) * PART


def joining_workgroups(sizes: AttentionProblem) -> Size:
    return sizes.batches * sizes.queries * _parts(sizes)


def _partial(
    evaluator: Evaluator, sizes: AttentionProblem, row: Scalar, number: Scalar, part: Scalar
) -> Linear:
    """`row` counts the queries of all batches, and `number` the splits."""
    at = (row * sizes.splits + number) * (1 + _parts(sizes)) + part
    return evaluator.variable(at) * PART + evaluator.lane(PART)


def store(share: Share, states: list[Running]) -> None:
    is_writer, is_split = None, share.tiling.sizes.is_split
    if share.tiling.key_waves > 1:
        states = [state.merged(share.across_waves) for state in states]
        is_writer = share.key_wave.eq(0)
    for flag, write in ((1 - is_split, _store_whole), (is_split, _store_partials)):
        if flag != 0:
            with guarded(None if flag == 1 else as_index(flag) > 0):
                write(share, states, is_writer)


def _placed(
    share: Share, by_query: Sequence[Sequence[Scalar]]
) -> list[tuple[Scalar, Scalar, Scalar]]:
    """Each part of these tiles, with its query and the number of its first element."""
    first_query = share.block_query + share.wave_query
    return [
        (part, first_query + column + down * TILE, share.block_value + chunk * PART + across * TILE)
        for down, row in enumerate(share.by_tile(by_query))
        for across, tile in enumerate(row)
        for (column, chunk), part in zip(share.parts, split(tile, PART), strict=True)
    ]


def _store_whole(share: Share, states: list[Running], is_writer: Scalar | None) -> None:
    evaluator, zero_if_masked = share.group.evaluator, bool(share.op.zero_masked_rows)
    results = [state.results(share.in_wave, zero_if_masked) for state in states]
    for part, query, first in _placed(share, results):
        with guarded(both(is_writer, share.queries.holds(query))):
            row = query_position(evaluator, evaluator.variable(query), share.tiling.sizes.members)
            _store_part(evaluator, (*share.batch, *row), share.values, first, part)


def _store_part(
    evaluator: Evaluator, row: Access, values: PaddedAxis, first: Scalar, part: Scalar
) -> None:
    length = dividing(values.size, PART)
    for number, run in enumerate(split(part.cast(evaluator.results[0].element), length)):
        at = first + number * length
        with guarded(values.holds(at)):
            columns = evaluator.variable(at / length) * length + evaluator.lane(length)
            evaluator.store(0, [*row, columns], run)


def _store_partials(share: Share, states: list[Running], is_writer: Scalar | None) -> None:
    group, sizes = share.group, share.tiling.sizes
    workspace = group.workspace(f32())

    def write(part: Scalar, query: Scalar, number: Scalar, exists: Scalar | None) -> None:
        with guarded(both(both(is_writer, share.queries.holds(query)), exists)):
            row = share.batch_number * sizes.queries + query
            workspace.store(_partial(group.evaluator, sizes, row, share.split, number), part)

    for part, query, first in _placed(share, [state.totals for state in states]):
        write(part, query, first / PART + 1, share.values.holds(first))
    pairs = ([state.peak, share.in_wave(state.weight, Scalar.__add__)] for state in states)
    heads = [[assemble(pair * ((states[0].totals[0].lanes or 1) // 2))] for pair in pairs]
    for part, query, first in _placed(share, heads):
        write(part, query, as_index(0), first.eq(0))


def join(sizes: AttentionProblem, group: Workgroup) -> None:
    """A wave takes one part of one query's result, and each of its lanes one partial."""
    evaluator, workspace = group.evaluator, group.workspace(f32())
    row, part = evaluator.divide(group.id, _parts(sizes))
    number = group.lane.minimum(sizes.splits - 1)
    head, totals = (
        workspace.load(_partial(evaluator, sizes, row, number, at))
        for at in (as_index(0), part + 1)
    )
    own, empty = [extract(head, 0), extract(head, 1), totals], Running.start([totals.like(0)])
    pairs = zip(own, empty.values(), strict=True)
    peak, weight, totals = (select(group.lane < sizes.splits, *pair) for pair in pairs)
    state = Running(peak, weight, [totals]).merged(
        lambda value, combine: group.all_reduce(value, combine, MOST_SPLITS)
    )
    (result,) = state.results(lambda value, _: value, bool(evaluator.kernel.root.zero_masked_rows))
    *batch, query = evaluator.unflatten(
        row, [*sizes.batch_of(evaluator.kernel.shape), sizes.queries]
    )
    position = (*batch, *query_position(evaluator, query, sizes.members))
    with when(group.lane.eq(0)):
        values = PaddedAxis(sizes.values, _parts(sizes) * PART)
        _store_part(evaluator, position, values, part * PART, result)
