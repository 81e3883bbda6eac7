"""Builds a loop around a body that is imported once, with a dim for its counter.

A carried value that keeps its shape is one of the loop's own. If a trip turns out to change the
shape, the body is imported again with late dims there, and the value crosses in a box. So do the
rows of a loop whose trips can't be counted beforehand.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import count
from typing import NamedTuple

from mlir import ir

from .._ir import ops
from .._ir.types import element_type, tensor_type
from .._sizes import Guard, Size, equals, known, named, same, typical
from . import limits, structure
from .boxing import ValueBox
from .dtypes import BOOL, INT64
from .faults import NeedsUnrolling
from .measuring import allow_measuring, measure
from .sizing import Expected, Reformed, active_solver, require
from .tensor import Tensor, TensorList, from_sizes, from_ssa, full

ENDLESS = 2**63 - 1
_TYPICAL_TRIPS = 32


class Trip(NamedTuple):
    """What a body gives: the next carried values, and one row of each further result."""

    carried: Sequence[Tensor]
    rows: Sequence[Tensor] = ()
    goes_on: Tensor | None = None


Body = Callable[[Size, Sequence[Tensor]], Trip]  # of the counter and the carried values
_Axes = list[frozenset[int]]  # for each carried value, those on which its size may change


class _ShapesChange(Exception):
    def __init__(self, varying: _Axes) -> None:
        self.varying = varying


def iterate(
    trips: Size,
    initial: Sequence[Tensor],
    body: Body,
    *,
    starts: Tensor | None = None,
    is_backward: bool = False,
    body_nodes: int = 1,
) -> list[Tensor]:
    """The last carried values, and then the stacked rows.

    With `starts`, that and then each trip's `goes_on` say whether another follows. The counter of a
    loop that `is_backward` goes down, and its rows must have one shape.
    """
    solver, is_settled = active_solver(), not starts or starts.array is not None
    is_short = isinstance(trips, int) and trips <= 1 and is_settled
    never_starts = starts and starts.array is not None and not starts.number()
    place = (*solver.late.place, "varying")
    varying: _Axes | None = solver.late.notes.get(place, [frozenset()] * len(initial))
    while varying is not None and not is_short and not never_starts:
        saved = solver.saved()
        try:
            return _Loop(trips, initial, starts, varying).build(body, is_backward)
        except _ShapesChange as change:
            varying = change.varying
        except NeedsUnrolling:
            varying = None
        solver.restore(saved)
        solver.late.notes[place] = varying
    return _unrolled(trips, initial, body, starts, is_backward, body_nodes)


def _unrolled(
    trips: Size,
    carried: Sequence[Tensor],
    body: Body,
    goes_on: Tensor | None,
    is_backward: bool,
    body_nodes: int,
) -> list[Tensor]:
    """For a body that needs its counter as a constant, changes a rank, or carries a sequence."""
    late, limit, history = active_solver().late, int(trips), []
    for step in count():
        if step >= limit or (goes_on and not goes_on.number()):
            break
        limits.check_unrolling((step + 1) * body_nodes)
        with late.within(step):
            trip = body(limit - 1 - step if is_backward else step, carried)
        carried, goes_on = trip.carried, goes_on and trip.goes_on
        history.append(trip.rows)
    if not history:
        return [*carried, *_no_rows(carried, body)]
    columns = zip(*history[:: -1 if is_backward else 1], strict=True)
    return [*carried, *(structure.stack(rows, 0) for rows in columns)]


def _no_rows(carried: Sequence[Tensor], body: Body) -> list[Tensor]:
    """The body is imported only for its shapes."""
    solver, draft = active_solver(), ir.Operation.create("berth.iterate", regions=1)
    try:
        block = draft.regions[0].blocks.append()
        unreached = solver.in_branch(is_chosen_by_data=True)
        with ir.InsertionPoint(block), solver.late.in_block(0), unreached:
            rows = body(0, carried).rows
    finally:
        draft.erase()
    shapes = ([n if solver.late.are_visible(n) else 0 for n in row.shape] for row in rows)
    return [full((0, *shape), 0, row.dtype) for shape, row in zip(shapes, rows, strict=True)]


class _Loop:
    """One attempt, for carried values whose sizes change only on the `varying` axes."""

    def __init__(
        self, trips: Size, initial: Sequence[Tensor], starts: Tensor | None, varying: _Axes
    ) -> None:
        if any(isinstance(value, TensorList) for value in initial):
            raise NeedsUnrolling
        self._solver, self._late = active_solver(), active_solver().late
        self._trips, self._initial, self._starts, self._varying = trips, initial, starts, varying
        pairs = zip(initial, varying, strict=True)
        self._boxes = [ValueBox(value, axes) if axes else None for value, axes in pairs]

    def build(self, body: Body, is_backward: bool) -> list[Tensor]:
        # The results' types are known only once the body is built.
        draft = ir.Operation.create("berth.iterate", regions=1)
        try:
            block = draft.regions[0].blocks.append(tensor_type((), element_type(BOOL)))
            with ir.InsertionPoint(block):
                counter, trip = self._import_body(block, body)
                flags = [trip.goes_on] if trip.goes_on and self._may_stop(trip) else []
                is_counted = not flags and not same(self._trips, ENDLESS)
                row_boxes = [self._row_box(row, is_counted) for row in trip.rows]
                rows = list(zip(trip.rows, row_boxes, strict=True))
                # Boxed rows need their sizes, and the number of trips, to come out again.
                notes = [box.put(row) for row, box in rows if box]
                if notes and not is_counted:
                    notes.append(from_sizes([self._solver.settled(named(counter)) + 1], INT64))
                blanks = [_argument_like(block, full(note.shape, 0, INT64)) for note in notes]
                stacked = [row for row, box in rows if not box]
                ops.YieldOp(_values([*flags, *self._packed(trip.carried), *notes, *stacked]))
            if not flags:
                block.erase_argument(0)
            firsts = ([self._starts] if self._starts and flags else []) + self._packed(
                self._initial
            )
            firsts += [full(blank.shape, 0, INT64) for blank in blanks]
            models = firsts + [full((self._trips, *row.shape), 0, row.dtype) for row in stacked]
            types = [_type(model) for model in models if not model.is_empty]
            kinds = {"conditional": bool(flags), "backward": is_backward}
            op = ops.IterateOp(types, counter, self._trips, _values(firsts), **kinds)
            block.append_to(op.step)
        finally:
            draft.erase()
        values = iter(op.results)
        lasts = [m if m.is_empty else from_ssa(next(values), m.dtype) for m in models]
        return self._results(lasts[len(flags) :], row_boxes, is_counted)

    def _import_body(self, block: ir.Block, body: Body) -> tuple[str, Trip]:
        """A new form of some size may rest on a wrong guess of the shapes, so those come first."""
        solver, forms = self._solver, self._solver.forms
        models = (
            full([len(box.varying)], 0, INT64) if box else value
            for value, box in zip(self._initial, self._boxes, strict=True)
        )
        arguments = [_argument_like(block, model) for model in models]
        is_certain = known(self._trips > 0) and not (self._starts and self._starts.array is None)
        while True:
            mode = nullcontext() if is_certain else solver.in_branch(is_chosen_by_data=True)
            with suppress(Reformed), self._late.in_block("body"), mode:
                counter = self._begin_trip()
                carried = self._unpacked([argument.settled() for argument in arguments])
                for number, value in enumerate(carried):
                    value.sources = self._late.rests_on if value.array is None else None
                    allow_measuring(value, ("carried", number))
                trip = body(solver.settled(named(counter)), carried)
                trip = trip._replace(carried=self._conformed(trip, carried))
                break
        if solver.forms is not forms:
            raise Reformed
        return counter, trip

    def _begin_trip(self) -> str:
        solver, late, trips = self._solver, self._late, self._solver.settled(self._trips)
        expected = Expected(0, None, min(max(typical(trips), 0), _TYPICAL_TRIPS) // 2)
        (name,) = late.add((*late.place, "counter"), "i", [expected], solver.node, frozenset())
        late.counters += (named(name),)
        late.rests_on |= {named(name)}
        if not same(trips, ENDLESS):
            solver.state(Guard(trips - 1 - named(name), False, solver.node, is_required=True))
        return name

    def _conformed(self, trip: Trip, carried: Sequence[Tensor]) -> list[Tensor]:
        """The next carried values, with the forms of the present ones wherever those stay."""
        pairs = list(zip(carried, trip.carried, strict=True))
        if any(isinstance(each, TensorList) for each in (*trip.carried, *trip.rows)):
            raise NeedsUnrolling
        require(all(old.dtype == new.dtype for old, new in pairs), "a carried value changes type")
        if any(old.rank != new.rank for old, new in pairs):
            raise NeedsUnrolling
        varying = [
            axes | {n for n in range(old.rank) if not known(equals(old.shape[n], new.shape[n]))}
            for (old, new), axes in zip(pairs, self._varying, strict=True)
        ]
        if varying != self._varying:
            raise _ShapesChange(varying)
        return [
            new.conformed([(new if n in axes else old).shape[n] for n in range(old.rank)])
            for (old, new), axes in zip(pairs, varying, strict=True)
        ]

    def _may_stop(self, trip: Trip) -> bool:
        flags = (self._starts, trip.goes_on) if self._starts else ()
        return any(flag and (flag.array is None or not flag.number()) for flag in flags)

    def _row_box(self, row: Tensor, is_counted: bool) -> ValueBox | None:
        varying = [axis for axis, size in enumerate(row.shape) if not self._late.are_visible(size)]
        return ValueBox(row, varying) if varying or not is_counted else None

    def _packed(self, carried: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(carried, self._boxes, strict=True)
        return [box.put(value) if box else value for value, box in pairs]

    def _unpacked(self, packed: Sequence[Tensor]) -> list[Tensor]:
        pairs = enumerate(zip(packed, self._boxes, strict=True))
        return [box.take(value, ("sizes", n)) if box else value for n, (value, box) in pairs]

    def _results(
        self, lasts: list[Tensor], row_boxes: Sequence[ValueBox | None], is_counted: bool
    ) -> list[Tensor]:
        carried, boxed = len(self._initial), sum(box is not None for box in row_boxes)
        notes, trips = iter(lasts[carried : carried + boxed]), self._trips
        stacks = iter(lasts[carried + boxed :])
        results = self._unpacked(lasts[:carried])
        if boxed and not is_counted:
            (trips,) = measure(next(stacks), [Expected(0, None, _TYPICAL_TRIPS)], "trips")
        for number, box in enumerate(row_boxes):
            results.append(box.take(next(notes), ("row", number), [trips]) if box else next(stacks))
        return results


def _type(model: Tensor) -> ir.Type:
    return tensor_type(model.shape, element_type(model.dtype))


def _values(tensors: Sequence[Tensor]) -> list[ir.Value]:
    """One that is always empty has no value."""
    return [tensor.materialize() for tensor in tensors if not tensor.is_empty]


def _argument_like(block: ir.Block, model: Tensor) -> Tensor:
    if model.is_empty:
        return model
    return from_ssa(block.add_argument(_type(model), ir.Location.current), model.dtype)
