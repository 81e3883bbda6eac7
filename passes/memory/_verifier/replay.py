"""Follows a program's reads and writes, and finds each read of data that isn't there."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.buffers import accumulated, is_output
from berth._ir.layout import Layout, Packing
from berth._ir.state import TiedPair
from berth._ir.types import itemsize, shape_of
from berth._ir.views import View
from berth._sizes import Size, known

from ..._support import PassError
from . import addresses
from .places import History, Part
from .sizing import Sizing


@dataclass(eq=False)
class ReplayedBuffer:
    origin: ir.OpView
    description: str
    nbytes: Size
    is_writable: bool
    # The first and last commands that touch it, each with its place in the program.
    uses: list[tuple[int, ir.OpView]] = field(default_factory=list)


@dataclass(frozen=True)
class Alias:
    """A value's addresses, and the data that it stands for."""

    buffer: ReplayedBuffer
    layout: Layout
    place: Any
    stamp: int = -1  # it stands for what the place held after the write of this number
    written: tuple[Part, ...] | None = ()  # where that is defined; None for everywhere
    spoilt: tuple[tuple[Part, int], ...] = ()  # what was overwritten before a join, and by what


class Write(NamedTuple):
    op: ir.OpView
    alias: Alias


class Replay(ABC):
    """`in_place(launch)` gives the inputs that a destination of the launch may coincide with."""

    def __init__(
        self, function: func.FuncOp, sizing: Sizing, in_place: Callable[[ir.OpView], frozenset[int]]
    ) -> None:
        self.function, self.sizing, self.in_place = function, sizing, in_place
        self.aliases: dict[ir.Value, Alias] = {}
        self.buffers: list[ReplayedBuffer] = []
        # A layer per open branch, with the histories that it has changed.
        self.histories: ChainMap[ReplayedBuffer, History[Any]] = ChainMap()
        self.writes: list[Write] = []
        self.time = 0
        for argument in function.arguments:
            if isinstance(argument.type, ir.MemRefType):
                self._argument(argument)
        self._run(function.entry_block)

    def fail(self, op: ir.OpView, message: str, *notes: tuple[ir.OpView, str]) -> NoReturn:
        raise PassError(op, self.sizing.wording.format(message), notes)

    def _run(self, block: ir.Block) -> None:
        for op in block:
            self.time += 1
            match op:
                case _ if any(isinstance(v.type, ir.RankedTensorType) for v in op.results):
                    raise PassError(op, "works on tensors; run bufferize first")
                case ops.LaunchOp():
                    self._launch(op)
                case ops.ViewOp():
                    self._view(op)
                case ops.AllocOp():
                    self._define(op.result, op, "its buffer", is_writable=True)
                case ops.WeightOp():
                    self._weight(op)
                case ops.JoinOp():
                    self._join(op)
                case ops.FillOp():
                    self.aliases[op.result] = self.write(op, self.aliases[op.destination])
                case ops.CopyOp():
                    self._copy(op)
                case ops.IfOp():
                    self._branch(op)
                case ops.LoopOp():
                    self._loop(op)
                case ops.PutOp() | ops.TakeOp():
                    self._use_box(op)
                case func.ReturnOp() | ops.YieldOp() | ops.MeasureOp():
                    for value in op.operands:
                        if value in self.aliases:
                            self.read(op, self.aliases[value])
                case _ if _touches_a_buffer(op):
                    raise PassError(op, "touches a buffer, but is not a berth op")

    def _define(self, value: ir.Value, origin: ir.OpView, name: str, is_writable: bool) -> Layout:
        layout = Layout((), ()) if Packing.of(value) else self._layout(origin, value)
        if layout.offset != 0 or not self.sizing.is_nested(layout):
            self.fail(origin, f"has a {value.type}, whose elements overlap or start past 0")
        count = 0 if addresses.is_empty(layout) else addresses.last_address(layout) + 1
        buffer = ReplayedBuffer(
            origin, name, count * itemsize(value.type.element_type), is_writable
        )
        place = self.sizing.places.whole(layout)
        self.buffers.append(buffer)
        self.histories[buffer] = place.blank_history()
        self.aliases[value] = Alias(buffer, layout, place, written=() if is_writable else None)
        return layout

    def _layout(self, op: ir.OpView, value: ir.Value) -> Layout:
        layout = self.sizing.layout(value.type)
        if not all(known(size >= 0) for size in layout.shape):
            self.fail(op, f"has a negative size in {value.type}")
        return layout

    def _argument(self, argument: ir.BlockArgument) -> None:
        is_writable = is_output(argument)
        name = f"{'output' if is_writable else 'input'} argument {argument.arg_number}"
        if Packing.of(argument) or not addresses.is_row_major(self.sizing.layout(argument.type)):
            message = f"takes {name} as {argument.type}, but the caller's is row-major and dense"
            self.fail(self.function, message)
        self._define(argument, self.function, name, is_writable)
        if state := TiedPair.of(argument):
            held = self.first_rows(argument, state.held).place
            self.aliases[argument] = replace(self.aliases[argument], written=(held,))

    def first_rows(self, argument: ir.Value, rows: Size) -> Alias:
        """Of an output that is a state."""
        whole, state = self.aliases[argument], TiedPair.of(argument)
        assert state
        view = self.sizing.view(state.first_rows(shape_of(argument), rows))
        layout = Layout(view.shape, whole.layout.strides)
        if not known(view.shape[state.axis] <= whole.layout.shape[state.axis]):
            self.fail(self.function, f"has no room for {rows} rows in {whole.buffer.description}")
        return replace(whole, layout=layout, place=whole.place.viewed(view, whole.layout, layout))

    def _weight(self, op: ops.WeightOp) -> None:
        if addresses.has_gaps(self._define(op.result, op, "a weight", is_writable=False)):
            self.fail(op, f"is stored without gaps, but its type {op.result.type} has some")

    def _view(self, op: ops.ViewOp) -> None:
        source, layout = self.aliases[op.source], self._layout(op, op.result)
        view = self.sizing.view(View.of(op))
        if not addresses.is_empty(layout):
            if not addresses.stays_inside(view, source.layout.shape):
                note = (source.buffer.origin, f"the buffer has {source.buffer.nbytes} bytes")
                self.fail(op, f"reaches outside its buffer, a {op.source.type}", note)
            if not addresses.follows(view, source.layout, layout):
                self.fail(op, f"has the type {op.result.type}, which its source doesn't give it")
        place = source.place.viewed(view, source.layout, layout)
        self.aliases[op.result] = replace(source, layout=layout, place=place)

    def _join(self, op: ops.JoinOp) -> None:
        """A fault here counts only once it is read, since a join may serve for addresses alone."""
        whole, pieces, spoilt = self.aliases[op.whole], [], []
        for part in (self.aliases[value] for value in op.parts):
            if part.buffer is not whole.buffer:
                note = (part.buffer.origin, "the part is in this buffer")
                self.fail(op, "joins a part of another buffer", note)
            own = _written_pieces(part)
            pieces += own
            spoilt += self._spoilt(part, own)
        written = None
        if not whole.place.is_covered_by(pieces):
            kept = _written_pieces(whole)
            spoilt += self._spoilt(whole, kept, besides=pieces)
            written = None if _is_written(whole) else (*kept, *pieces)
        stamp = len(self.writes) - 1
        self.aliases[op.result] = replace(whole, stamp=stamp, written=written, spoilt=(*spoilt,))

    def _spoilt(
        self, alias: Alias, pieces: Sequence[Part], besides: Sequence[Part] = ()
    ) -> list[tuple[Part, int]]:
        history = self.histories[alias.buffer]
        found = [(piece, history.overwriter(piece, alias.stamp, besides)) for piece in pieces]
        earlier = [each for each in alias.spoilt if not each[0].is_covered_by(besides)]
        return earlier + [(piece, write) for piece, write in found if write is not None]

    def _copy(self, op: ops.CopyOp) -> None:
        source, destination = self.aliases[op.source], self.aliases[op.destination]
        if source.layout.count != destination.layout.count:
            self.fail(op, f"copies {source.layout.count} elements to {destination.layout.count}")
        self.read(op, source)
        if not coincide(source, destination):
            self.check_apart(op, source, destination)
        self.aliases[op.result] = self.write(op, destination)

    def _launch(self, op: ops.LaunchOp) -> None:
        operands, count = [self.aliases[value] for value in op.operands], len(op.inputs)
        inputs, written, results = operands[:count], operands[count:], list(op.results)
        for destination, result in zip(op.destinations, results, strict=True):
            if destination.type != result.type:
                self._check_not_stale(op, destination, result)
        for alias in inputs:
            self.read(op, alias)
        for number in accumulated(op):
            self.read(op, written[number], "accumulates into a buffer that no fill has set")
        for place, destination in enumerate(written):
            for other in written[:place]:
                self.check_apart(op, other, destination)
            for number, alias in enumerate(inputs):
                is_in_place = place < len(results) and coincide(alias, destination)
                if not (is_in_place and number in self.in_place(op)):
                    self.check_apart(op, alias, destination)
        self.aliases.update(zip(results, [self.write(op, each) for each in written], strict=False))

    def _check_not_stale(self, op: ops.LaunchOp, destination: ir.Value, result: ir.Value) -> None:
        alias, stated = self.aliases[destination], self.sizing.layout(result.type)
        if addresses.is_empty(alias.layout) and addresses.is_empty(stated):
            return
        if destination.type.element_type != result.type.element_type or alias.layout != stated:
            message = f"has a stale destination: it writes {result.type} to {destination.type}"
            self.fail(op, message, (alias.buffer.origin, "the buffer comes from here"))

    def _branch(self, op: ops.IfOp) -> None:
        self.read(op, self.aliases[op.condition])
        destinations = [self.aliases[value] for value in op.destinations]
        before, first_write = self.histories, len(self.writes)
        for region in op.regions:
            self.histories = before.new_child()
            self.run_body(op, region.blocks[0], destinations)
        # Whatever either branch may have written is gone afterwards.
        self.histories = before
        for number, (_, alias) in enumerate(self.writes[first_write:], first_write):
            if alias.buffer in before:
                before[alias.buffer] = before[alias.buffer].after(alias.place, number)
        for result, destination in zip(op.results, destinations, strict=True):
            self.aliases[result] = self.write(op, destination)

    @abstractmethod
    def _loop(self, op: ops.LoopOp) -> None:
        """In loops.py."""

    def run_body(self, op: ir.OpView, block: ir.Block, destinations: Sequence[Alias]) -> None:
        self._run(block)
        terminator = block.operations[len(block.operations) - 1]
        for value, destination in zip(terminator.operands, destinations, strict=True):
            if value not in self.aliases or not coincide(self.aliases[value], destination):
                note = (op, "its destinations are named here")
                self.fail(terminator, "yields a buffer that is not the destination", note)

    def _use_box(self, op: ops.PutOp | ops.TakeOp) -> None:
        alias = self.aliases[op.operands[0]]
        if not addresses.is_row_major(replace(alias.layout, offset=0)):
            self.fail(op, f"needs a row-major and dense buffer, not a {op.operands[0].type}")
        if isinstance(op, ops.PutOp):
            self.read(op, alias)
        else:
            self.aliases[op.result] = self.write(op, alias)

    def read(self, op: ir.OpView, alias: Alias, unwritten: str = "reads unwritten data") -> None:
        alias.buffer.uses[1:] = [(self.time, op)]
        if not _is_written(alias):
            self.fail(op, unwritten, (alias.buffer.origin, "the buffer comes from here"))
        if not alias.buffer.is_writable:
            return
        write = self.histories[alias.buffer].overwriter(alias.place, alias.stamp)
        write = next((n for place, n in alias.spoilt if place.overlaps(alias.place)), write)
        if write is not None:
            note = (self.writes[write].op, "overwritten here")
            self.fail(op, "reads data that has been overwritten", note)

    def write(self, op: ir.OpView, destination: Alias) -> Alias:
        buffer, number = destination.buffer, len(self.writes)
        if not buffer.is_writable:
            self.fail(op, f"writes to {buffer.description}", (buffer.origin, "it comes from here"))
        if destination.place.may_repeat:
            self.fail(op, "writes a buffer whose elements overlap each other")
        buffer.uses[1:] = [(self.time, op)]
        self.writes.append(Write(op, destination))
        self.histories[buffer] = self.histories[buffer].after(destination.place, number)
        return Alias(buffer, destination.layout, destination.place, number, None)

    def check_apart(self, op: ir.OpView, other: Alias, destination: Alias) -> None:
        if other.buffer is destination.buffer and other.place.overlaps(destination.place):
            source = self.writes[other.stamp].op if other.stamp >= 0 else other.buffer.origin
            message = "has a destination that overlaps another of its operands"
            self.fail(op, message, (source, "that operand comes from here"))


def coincide(a: Alias, b: Alias) -> bool:
    """Whether each element of one has the address of the same element of the other."""
    return a.buffer is b.buffer and addresses.have_same_addresses(a.layout, b.layout)


def _is_written(alias: Alias) -> bool:
    return alias.written is None or alias.place.is_covered_by(alias.written)


def _written_pieces(alias: Alias) -> list[Part]:
    if _is_written(alias):
        return [alias.place]
    return [piece for piece in alias.written or () if piece.is_covered_by([alias.place])]


def _touches_a_buffer(op: ir.OpView) -> bool:
    if any(isinstance(value.type, ir.MemRefType) for value in (*op.operands, *op.results)):
        return True
    return any(_touches_a_buffer(o) for region in op.regions for block in region for o in block)
