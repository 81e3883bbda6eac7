"""Finds the last keys that the bias masks for all of a workgroup's queries, as a causal one does.

They are left out only if their weights would be 0 whatever the scores are. No score exceeds the
depth times the largest elements of a query and a key. So this holds for masks of any value, and
needs no knowledge of how the model made them.
"""

from functools import reduce
from math import inf

from mlir import ir

from ...._ir.control import Bound, as_index, fold, fold_while, update_if, when
from ...._ir.generic import Linear
from ...._ir.scalar import Scalar, constant, select
from ...._ir.types import f32, i, index
from ...._sizes import ceil_div, indicator
from ...indexing import reduce_lanes
from ..workgroup import Workgroup
from .operands import GlobalMatrix, PaddedAxis
from .share import PART, Share

_FEWEST = 256  # queries, and keys: with fewer, the search takes longer than it saves
_MASKED = -1000  # a bias up to this may mask its key
_UNDERFLOW = 104  # from here on, exp(-x) is 0 in f32
_SPREAD = 2.1  # two scores, with room for their rounding
_PARTS_AT_ONCE = 4
_LOADS_AT_ONCE = 8


def live_blocks(share: Share, element: ir.Type) -> Bound:
    """How many blocks of keys the workgroup must take."""
    sizes, blocks = share.tiling.sizes, share.tiling.key_blocks
    is_large = indicator(sizes.queries >= _FEWEST) * indicator(sizes.keys >= _FEWEST)
    if not sizes.has_bias_by_query or is_large == 0:
        return blocks
    whole = [as_index(blocks)]
    (live,) = update_if(as_index(is_large) > 0, whole, lambda: [_live_blocks(share, element)])
    return share.group.uniform(live.cast(i(32))).cast(index(), signed=False)


def _live_blocks(share: Share, element: ir.Type) -> Scalar:
    group, tiling = share.group, share.tiling
    team = group.size // tiling.block_queries
    span = team * _PARTS_AT_ONCE * PART
    own, masked = _search(share, team, span)
    own = group.all_reduce(own.cast(i(32)), Scalar.maximum, team)
    # Of negative floats, the highest has the lowest bits.
    last, first, highest = _largest(group, [own, -own, -masked.bitcast(i(32))])
    blocks = (((last + 1).cast(index()) * span - 1) / tiling.block_keys + 1).unsigned()

    def if_negligible() -> list[Scalar]:
        queries = share.by_queries(share.op.query, share.depth, element)
        keys = share.by_keys(share.op.key, share.keys, share.depth, element)
        start = (-first).cast(index()) * span
        end = (share.block_query + tiling.block_queries).minimum(share.queries.size)
        magnitudes = [
            _magnitude(share, queries, share.block_query, end),
            _magnitude(share, keys, start, as_index(share.keys.size)),
        ]
        query, key = (bits.bitcast(f32()) for bits in _largest(group, magnitudes))
        reach = query * key * constant(share.depth.size, f32()) * abs(share.op.scale.value)
        is_dead = (-highest).bitcast(f32()) < _MASKED - _UNDERFLOW - reach * _SPREAD
        return [select(is_dead, blocks, tiling.key_blocks)]

    # A query whose keys are all masked gives each of them some weight.
    may_skip = (first <= 0) & (blocks < tiling.key_blocks)
    return update_if(may_skip, [as_index(tiling.key_blocks)], if_negligible)[0]


def _search(share: Share, team: int, span: int) -> list[Scalar]:
    """The last span in which the thread's query has an unmasked key, or -1; the top bias after."""
    spans, thread = ceil_div(share.keys.size, span), share.group.thread
    bias = share.by_queries(share.op.bias, PaddedAxis(share.keys.size, spans * span), f32())

    def step_back(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        number, highest = carried
        first = number * (span // PART) + thread % team
        parts = (first + n * team for n in range(_PARTS_AT_ONCE))
        pieces = [p for part in parts for p in bias.fetch(share.block_query + thread / team, part)]
        top = reduce_lanes(reduce(Scalar.maximum, (p.cast(f32()) for p in pieces)), Scalar.maximum)
        is_masked = top <= _MASKED
        passed = [number - 1, top.maximum(highest)]
        after = [select(is_masked, *pair) for pair in zip(passed, carried, strict=True)]
        return is_masked & (number > 0), after

    return fold_while([as_index(spans - 1), constant(-inf, f32())], step_back)


def _magnitude(share: Share, matrix: GlobalMatrix, start: Scalar, stop: Scalar) -> Scalar:
    """The thread's largest in those rows. As integers, magnitudes keep their order; NaN wins."""
    group, width, chunks = share.group, matrix.max_width, share.tiling.depth_chunks
    count = (stop - start + (width - 1)).unsigned() / width * chunks
    together = max(_LOADS_AT_ONCE * matrix.piece_length(width) // matrix.run, 1)

    def include(first: Scalar, carried: list[Scalar]) -> list[Scalar]:
        pieces = []
        for n in range(together):
            number = (first + group.thread + n * group.size).minimum(count - 1)
            row, chunk = group.evaluator.divide(number, chunks)
            pieces += matrix.fetch(start + row * width, chunk, width)
        bits = reduce(Scalar.maximum, (abs(piece.cast(f32())).bitcast(i(32)) for piece in pieces))
        return [reduce_lanes(bits, Scalar.maximum).maximum(carried[0])]

    return fold(0, count, [constant(0, i(32))], include, together * group.size)[0]


def _largest(group: Workgroup, values: list[Scalar]) -> list[Scalar]:
    """Of each, in the whole workgroup. They share a barrier, and take little LDS."""
    wave_size, count = group.target.wave_size, len(values)
    values = [group.all_reduce(value, Scalar.maximum, wave_size) for value in values]
    waves, first = group.size // wave_size, group.evaluator.variable(group.wave()) * count
    exchange = group.shared(waves * count, i(32))
    with when(group.lane.eq(0)):
        for n, value in enumerate(values):
            exchange.store(first + n, value)
    group.barrier()
    slots = (range(n, waves * count, count) for n in range(count))
    return [reduce(Scalar.maximum, (exchange.load(Linear((), at)) for at in own)) for own in slots]
