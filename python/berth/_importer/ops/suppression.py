"""NonMaxSuppression: the candidates in order of their scores, and a loop that keeps one a trip.

All images and classes take their trips together, so there are as many as one class keeps boxes.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from ..._ir.generic import identity, loop
from ..._sizes import Size, is_empty
from .. import structure
from ..dtypes import BOOL, FLOAT32, INT64, UINT8
from ..element import Element, where
from ..looping import Trip, iterate
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import MAXIMUM, MINIMUM, SUM, compute, elementwise, reduce, unchanged
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor, constant, full
from .data_dependent import coordinates, counted, positions_of

_DROPPED, _WAITING, _KEPT = range(3)
_Box = Sequence[Element]  # the low and the high end on one axis, and then on the other


@imports("NonMaxSuppression")
def non_max_suppression(
    call: Call,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
) -> Tensor:
    images, _, count = scores.dims(3)
    boxes = boxes.conformed((images, count, 4), "its boxes and its scores don't fit each other")
    overlap = overlap.scalar() if overlap else constant(0, FLOAT32)
    if overlap.array is not None:
        require(0 <= overlap.number() <= 1, "its iou_threshold is not between 0 and 1")
    if not most or is_empty(scores.shape):
        return full((0, 3), 0, INT64)
    order, states = _candidates(scores, least_score and least_score.scalar())
    corners = _corners(boxes, order, is_centered=bool(call["center_point_box"]))
    most, nothing_left = most.scalar(), order.shape[2]

    def keep_best(trip: Size, carried: Sequence[Tensor]) -> Trip:
        states = _after_keeping(carried[0], carried[1], corners, overlap)
        best = _first_waiting(states)
        return Trip([states, best], goes_on=goes_on(best, trip + 1))

    def goes_on(best: Tensor, kept: Size) -> Tensor:
        first = reduce(MINIMUM, [0, 1], unchanged, best, keepdims=False)
        return elementwise(lambda n, m: (n < nothing_left) & (m > kept), first, most, dtype=BOOL)

    best = _first_waiting(states)
    states, _ = iterate(nothing_left, [states, best], keep_best, starts=goes_on(best, 0))
    kept = positions_of(elementwise(lambda state: state.eq(_KEPT), states, dtype=BOOL), "kept")
    places = coordinates(kept, order.shape)

    def selected(
        order: Table, image: Element, kind: Element, rank: Element, at: Element
    ) -> Element:
        return where(at.eq(0), image, where(at.eq(1), kind, order(image, kind, rank)))

    if kept.is_empty:
        return full((0, 3), 0, INT64)
    place = (Read(places.select(0, axis), (loop(0),)) for axis in range(3))
    return compute((kept.size, 3), INT64, selected, Lookup(order), *place, Position(loop(1)))


def _candidates(scores: Tensor, least: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each image and class: its boxes from the best on, and the state that each starts in."""
    if not least:
        _, order = structure.top_k(scores, 2, scores.shape[2], smallest=False)
        return order, full(order.shape, _WAITING, UINT8)
    passed = reduce(SUM, [2], lambda s, least: (s > least).to(INT64), scores, least, dtype=INT64)
    longest = reduce(MAXIMUM, [0, 1, 2], unchanged, passed, keepdims=False)
    length = counted(elementwise(lambda n: n.maximum(0), longest), scores.shape[2], "candidates")
    keys = elementwise(lambda score, least: where(score > least, score, -inf), scores, least)
    _, order = structure.top_k(keys, 2, length, smallest=False)

    def state(rank: Element, passed: Element) -> Element:
        return where(rank < passed, rank.like(_WAITING), _DROPPED).to(UINT8)

    return order, compute(order.shape, UINT8, state, Position(loop(2)), passed)


def _corners(boxes: Tensor, order: Tensor, *, is_centered: bool) -> list[Tensor]:
    def corner(axis: int, is_high: bool) -> Tensor:
        def element(table: Table, number: Element, image: Element) -> Element:
            a, b = table(image, number, axis), table(image, number, axis + 2)
            if is_centered:
                return a + b / 2 if is_high else a - b / 2
            return a.maximum(b) if is_high else a.minimum(b)

        return compute(order.shape, boxes.dtype, element, Lookup(boxes), order, Position(loop(0)))

    return [corner(axis, is_high) for axis in (0, 1) for is_high in (False, True)]


def _first_waiting(states: Tensor) -> Tensor:
    """Its rank, or else a number past all ranks."""

    def rank(state: Element, at: Element) -> Element:
        return where(state.eq(_WAITING), at, states.shape[2])

    return reduce(MINIMUM, [2], rank, states, 2, keepdims=False, dtype=INT64)


def _after_keeping(states: Tensor, best: Tensor, corners: list[Tensor], limit: Tensor) -> Tensor:
    def next_state(state: Element, best: Element, limit: Element, *others: Any) -> Element:
        image, kind, rank, *tables = others
        kept = [table(image, kind, best.minimum(states.shape[2] - 1)) for table in tables]
        is_close = _overlaps([table(image, kind, rank) for table in tables], kept, limit)
        fate = where(best.eq(rank), _KEPT, where(is_close, _DROPPED, state))
        return where(state.eq(_WAITING), fate, state)

    operands = states, Read(best, identity(2)), limit
    return compute(states.shape, UINT8, next_state, *operands, *positions(3), *map(Lookup, corners))


def _overlaps(a: _Box, b: _Box, limit: Element) -> Element:
    """Whether their intersection is more than `limit` of their union."""
    height, width = (a[n + 1].minimum(b[n + 1]) - a[n].maximum(b[n]) for n in (0, 2))
    own, other = ((box[1] - box[0]) * (box[3] - box[2]) for box in (a, b))
    shared = height * width
    are_real = (height > 0) & (width > 0) & (own > 0) & (other > 0)
    return are_real & (shared / (own + other - shared) > limit)
