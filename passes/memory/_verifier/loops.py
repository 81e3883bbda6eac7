"""Replays a loop, by induction over its trips.

On entry all destinations count as overwritten, so a trip can read older data only elsewhere, and
it may write nowhere else. One replay of the body therefore stands for every trip.
"""

from dataclasses import replace

from berth._ir import ops
from berth._ir.attributes import read_size
from berth._ir.flow import current_row
from berth._ir.types import shape_of
from berth._sizes import known

from . import addresses
from .replay import Alias, Replay


class ReplayWithLoops(Replay):
    def _loop(self, op: ops.LoopOp) -> None:
        start, outer, count = self.time, set(self.buffers), op.carried.value
        values = list(op.destinations)
        destinations = [self.aliases[value] for value in values]
        for number, destination in enumerate(destinations):
            if number < count:
                self.read(op, destination, "carries unwritten data")
            for other in destinations[:number]:
                self.check_apart(op, other, destination)
        entered = [self.write(op, destination) for destination in destinations]
        self.aliases.update(zip(values[:count], entered, strict=False))
        targets = entered[:count] + [self._row(op, number) for number in range(count, len(values))]

        first_write = len(self.writes)
        self.run_body(op, op.step.blocks[0], targets)
        for writer, alias in self.writes[first_write:]:
            own = [target.place for target in targets if target.buffer is alias.buffer]
            if alias.buffer in outer and not alias.place.is_covered_by(own):
                message = "writes memory from outside its loop, other than this trip's destinations"
                self.fail(writer, message, (op, "the destinations are named here"))

        self.aliases.update(zip(values, destinations, strict=True))
        for result, destination in zip(op.results, destinations, strict=True):
            self.aliases[result] = self.write(op, destination)
        # The next trip needs again whatever this one has used.
        for buffer in outer:
            if buffer.uses and buffer.uses[-1][0] >= start:
                first = buffer.uses[0] if buffer.uses[0][0] <= start else (start, op)
                buffer.uses[:] = [first, (self.time, op)]

    def _row(self, op: ops.LoopOp, number: int) -> Alias:
        value = op.destinations[number]
        whole, shape, trips = self.aliases[value], shape_of(value), read_size(op.trips)
        if not known(shape[0] <= trips):
            self.fail(op, f"has {trips} trips to write the {shape[0]} rows of destination {number}")
        view = self.sizing.view(current_row(op, shape))
        if not addresses.stays_inside(view, whole.layout.shape):
            self.fail(op, f"has no row for some trip in destination {number}")
        layout = whole.layout.sliced(view.starts, view.shape, view.steps)
        return replace(whole, layout=layout, place=whole.place.viewed(view, whole.layout, layout))
