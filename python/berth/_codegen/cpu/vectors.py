"""Covers an extent with whole vectors and a tail."""

from collections.abc import Callable, Iterator, Sequence

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, select
from ..._sizes import Size
from ..indexing import Variables, halves, reduce_lanes
from ..long_sums import sum_nest
from .loops import provided, update_provided

_Step = Callable[[Sequence[Linear], Scalar], Scalar]


def pieces(variables: Variables, count: int) -> Iterator[Linear]:
    """`count` lanes, as vectors whose sizes are powers of two and a rest of at most three.

    LLVM takes a long vector of any other size apart into scalars wherever it lives across a loop.
    """
    first = 0
    while rest := count - first:
        size = rest if rest < 4 else 1 << (rest.bit_length() - 1)
        yield variables.lane(size) + first
        first += size


def each_piece(variables: Variables, count: Size, lanes: int) -> Iterator[Linear]:
    """At most `lanes` elements: as `pieces`, or as one masked vector if only a run can count."""
    if isinstance(count, int):
        yield from pieces(variables, count)
    else:
        for _ in provided(count >= 1):
            yield variables.lane(1 << (lanes - 1).bit_length(), live=count)


def each_vector(variables: Variables, extent: Size, lanes: int) -> Iterator[Linear]:
    """Yields the positions of a whole vector inside a loop, and then those of the rest."""
    vectors, rest = divmod(extent, lanes)
    if vectors != 0:
        with variables.loops(vectors) as (vector,):
            yield vector * lanes + variables.lane(lanes)
    yield from (piece + vectors * lanes for piece in each_piece(variables, rest, lanes))


def each_in_range(
    variables: Variables, start: Scalar, stop: Scalar, lanes: int
) -> Iterator[Linear]:
    """As `each_vector`, for bounds that differ from task to task: the rest is a loop of scalars."""
    rest = stop - (stop - start).unsigned() % lanes
    with counted(start, rest, lanes) as first:
        yield variables.variable(first) + variables.lane(lanes)
    with counted(rest, stop) as single:
        yield variables.variable(single)


def reduce_vectors(
    variables: Variables,
    extents: Sequence[Size],
    lanes: int,
    identity: Scalar,
    combine: Callable[[Scalar, Scalar], Scalar],
    step: _Step,
) -> Scalar:
    """Reduces a nest of loops to a scalar, with the lanes along the last.

    `step(position, total)` takes in the terms at a position, and `combine` merges two totals.
    """
    *outer, extent = extents
    vectors, rest = divmod(extent, lanes)
    nest = sum_nest if combine is Scalar.__add__ else Variables.fold

    def in_vector(steps: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
        return [step((*steps[:-1], steps[-1] * lanes + variables.lane(lanes)), *totals)]

    def over_tail(tail: Linear) -> Scalar:
        def in_tail(steps: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            return [step((*steps, tail + vectors * lanes), *totals)]

        return nest(variables, outer, [identity.spread(variables.lanes(tail))], in_tail)[0]

    def with_masked_tail() -> list[Scalar]:
        tail = variables.lane(lanes, live=rest)
        return [select(variables.mask(tail), combine(totals[0], over_tail(tail)), totals[0])]

    totals = [identity.spread(lanes)]
    if vectors != 0:
        totals = nest(variables, [*outer, vectors], totals, in_vector)
    if not isinstance(rest, int):
        totals = update_provided(rest >= 1, totals, with_masked_tail)
    elif rest:
        totals = (totals if vectors != 0 else []) + [*map(over_tail, pieces(variables, rest))]
    total, *narrower = totals
    for each in narrower:
        total = _merged(total, each, combine)
    return reduce_lanes(total, combine)


def _merged(wide: Scalar, narrow: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """Halves the wider total until they match, which leaves one reduction across lanes."""
    while (wide.lanes or 1) > (narrow.lanes or 1) > 3:
        wide = combine(*halves(wide))
    if wide.lanes != narrow.lanes:
        wide, narrow = reduce_lanes(wide, combine), reduce_lanes(narrow, combine)
    return combine(wide, narrow)
