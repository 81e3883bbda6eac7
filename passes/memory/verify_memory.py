"""Check the memory plan by replaying the program's reads and writes, byte for byte.

It shares no logic with the passes that made the plan, not even their alias analysis. It rejects
live buffers that overlap, a view outside its buffer, a read of unwritten or overwritten data, an
accumulation with no fill, a write to an input or weight, a destination that overlaps an operand
in a way that the kernel can't bear, and a stale destination.
"""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.buffers import accumulated, is_output
from berth._ir.kernel import KernelFunction
from berth._ir.layout import Layout, Packing
from berth._plan import ALIGNMENT

from .._registry import register_pass
from .._support import PassError, functions, host_functions
from ._write_history import UNWRITTEN, Footprint, WriteHistory


@dataclass(eq=False)
class _Buffer:
    origin: ir.OpView
    description: str
    nbytes: int
    is_writable: bool
    # The first and last commands that touch it, each with its place in the program.
    uses: list[tuple[int, ir.OpView]] = field(default_factory=list)


@dataclass(frozen=True)
class _Alias:
    buffer: _Buffer
    footprint: Footprint
    writes: frozenset[int]  # those whose data the value stands for


class _Replay:
    def __init__(self, function: func.FuncOp, kernels: dict[str, func.FuncOp]) -> None:
        self.function = function
        self.overwritable = cache(lambda name: _overwritable(kernels[name]))
        self.aliases: dict[ir.Value, _Alias] = {}
        # A layer per open branch, with copies of the histories that it has changed.
        self.histories: ChainMap[_Buffer, WriteHistory] = ChainMap()
        self.writes: list[tuple[ir.OpView, _Alias]] = []
        self.time = 0
        for number, argument in enumerate(function.arguments):
            if isinstance(argument.type, ir.MemRefType):
                writable = is_output(argument)
                name = f"{'output' if writable else 'input'} argument {number}"
                self.define(argument, function, name, writable)

    def define(self, value: ir.Value, origin: ir.OpView, description: str, writable: bool) -> None:
        footprint = Footprint(0, 1) if Packing.of(value) else Footprint.of(value.type)
        buffer = _Buffer(origin, description, footprint.end, writable)
        self.histories[buffer] = WriteHistory(buffer.nbytes)
        self.aliases[value] = alias = _Alias(buffer, footprint, frozenset())
        if not writable:
            self.aliases[value] = self.record(origin, alias)

    def run(self, block: ir.Block) -> None:
        for op in block:
            self.time += 1
            match op:
                case _ if any(isinstance(v.type, ir.RankedTensorType) for v in op.results):
                    raise PassError(op, "works on tensors; run bufferize first")
                case ops.AllocOp():
                    self.define(op.result, op, "its buffer", writable=True)
                case ops.WeightOp():
                    self.define(op.result, op, "a weight", writable=False)
                case ops.ViewOp():
                    self.view(op)
                case ops.JoinOp():
                    self.join(op)
                case ops.FillOp():
                    self.aliases[op.result] = self.write(op, op.destination)
                case ops.CopyOp():
                    self.read(op, op.source)
                    self.check_apart(op, op.source, op.destination, may_coincide=True)
                    self.aliases[op.result] = self.write(op, op.destination)
                case ops.LaunchOp():
                    self.launch(op)
                case ops.IfOp():
                    self.branch(op)
                case func.ReturnOp():
                    self.finish(op)
                case ops.YieldOp():
                    pass
                case _ if any(
                    isinstance(v.type, ir.MemRefType) for v in (*op.operands, *op.results)
                ):
                    raise PassError(op, "touches a buffer, but is not a berth op")

    def view(self, op: ops.ViewOp) -> None:
        source, footprint = self.aliases[op.source], Footprint.of(op.result.type)
        inside = footprint.end <= source.buffer.nbytes
        if op.kind.value == "slice" and footprint.run:
            reach = zip(
                op.starts, op.steps, op.result.type.shape, op.source.type.shape, strict=True
            )
            inside &= all(start + step * (count - 1) < size for start, step, count, size in reach)
        if not inside:
            note = (source.buffer.origin, f"the buffer has {source.buffer.nbytes} bytes")
            raise PassError(op, f"reaches outside its buffer, a {op.source.type}", [note])
        self.aliases[op.result] = replace(source, footprint=footprint)

    def join(self, op: ops.JoinOp) -> None:
        whole, parts = self.aliases[op.whole], [self.aliases[part] for part in op.parts]
        for part in parts:
            if part.buffer is not whole.buffer:
                note = (part.buffer.origin, "the part is in this buffer")
                raise PassError(op, "joins a part of another buffer", [note])
        writes = whole.writes.union(*(part.writes for part in parts))
        self.aliases[op.result] = replace(whole, writes=writes)

    def launch(self, op: ops.LaunchOp) -> None:
        inputs, destinations = list(op.inputs), list(op.destinations)
        for destination, result in zip(destinations, op.results, strict=True):
            if not _has_same_elements(destination, result):
                message = f"has a stale destination: it writes {result.type} to {destination.type}"
                origin = self.aliases[destination].buffer.origin
                raise PassError(op, message, [(origin, "the buffer comes from here")])
        for value in inputs:
            self.read(op, value)
        for number in accumulated(op):
            self.read(op, destinations[number], "accumulates into a buffer that no fill has set")
        temporary = [value for value in (op.workspace, op.scratch) if value is not None]
        written = destinations + temporary
        for place, destination in enumerate(written):
            for other in written[:place]:
                self.check_apart(op, other, destination)
            for number, value in enumerate(inputs):
                if self.aliases[value].buffer is self.aliases[destination].buffer:
                    safe = place < len(destinations) and number in self.overwritable(
                        op.kernel.value
                    )
                    self.check_apart(op, value, destination, may_coincide=safe)
        aliases = [self.write(op, destination) for destination in written]
        self.aliases.update(zip(op.results, aliases, strict=False))

    def branch(self, op: ops.IfOp) -> None:
        self.read(op, op.condition)
        before, first_write = self.histories, len(self.writes)
        for region in op.regions:
            self.histories = before.new_child()
            block = region.blocks[0]
            self.run(block)
            terminator = block.operations[len(block.operations) - 1]
            for value, destination in zip(terminator.operands, op.destinations, strict=True):
                self.read(terminator, value)
                if not self.coincide(value, destination):
                    note = (op, "its destinations are named here")
                    raise PassError(
                        terminator, "yields a buffer that is not the destination", [note]
                    )
        # Whatever either branch may have written is gone afterwards.
        self.histories = before
        for number, (_, alias) in enumerate(self.writes[first_write:], first_write):
            if alias.buffer in before:
                self.own_history(alias.buffer).record(alias.footprint, number)
        for result, destination in zip(op.results, op.destinations, strict=True):
            self.aliases[result] = self.write(op, destination)

    def finish(self, op: func.ReturnOp) -> None:
        for value in op.operands:
            if value not in self.aliases:
                continue
            self.read(op, value)
            buffer = self.aliases[value].buffer
            if buffer.origin != self.function and "berth.arena_bytes" in self.function.attributes:
                note = (buffer.origin, "the buffer comes from here")
                raise PassError(op, "returns a buffer that the caller doesn't own", [note])

    def read(self, op: ir.OpView, value: ir.Value, unwritten: str = "reads unwritten data") -> None:
        alias = self.aliases[value]
        self.touch(op, alias.buffer)
        unexpected = self.histories[alias.buffer].last_writes(alias.footprint) - alias.writes
        if unexpected == {UNWRITTEN} or (unexpected and not alias.writes):
            raise PassError(op, unwritten, [(alias.buffer.origin, "the buffer comes from here")])
        if unexpected:
            note = (self.writes[max(unexpected)][0], "overwritten here")
            raise PassError(op, "reads data that has been overwritten", [note])

    def write(self, op: ir.OpView, destination: ir.Value) -> _Alias:
        alias = self.aliases[destination]
        if not alias.buffer.is_writable:
            note = (alias.buffer.origin, "it comes from here")
            raise PassError(op, f"writes to {alias.buffer.description}", [note])
        self.touch(op, alias.buffer)
        return self.record(op, alias)

    def record(self, op: ir.OpView, alias: _Alias) -> _Alias:
        number = len(self.writes)
        self.writes.append((op, alias))
        self.own_history(alias.buffer).record(alias.footprint, number)
        return replace(alias, writes=frozenset([number]))

    def own_history(self, buffer: _Buffer) -> WriteHistory:
        if buffer not in self.histories.maps[0]:
            self.histories[buffer] = self.histories[buffer].copy()
        return self.histories[buffer]

    def touch(self, op: ir.OpView, buffer: _Buffer) -> None:
        buffer.uses[1:] = [(self.time, op)]

    def coincide(self, first: ir.Value, second: ir.Value) -> bool:
        """Whether each element of one has the address and size of the same element of the other."""
        a, b = self.aliases[first], self.aliases[second]
        same_order = Layout.of(first).reshaped(second.type.shape) == Layout.of(second)
        return a.buffer is b.buffer and a.footprint == b.footprint and same_order

    def check_apart(
        self, op: ir.OpView, other: ir.Value, destination: ir.Value, may_coincide: bool = False
    ) -> None:
        a, b = self.aliases[other], self.aliases[destination]
        if a.buffer is not b.buffer or (may_coincide and self.coincide(other, destination)):
            return
        if a.footprint.overlaps(b.footprint):
            source = self.writes[max(a.writes)][0] if a.writes else a.buffer.origin
            message = "has a destination that overlaps another of its operands"
            raise PassError(op, message, [(source, "that operand comes from here")])


def _has_same_elements(destination: ir.Value, result: ir.Value) -> bool:
    if (
        destination.type == result.type
        or Layout.of(destination).count == Layout.of(result).count == 0
    ):
        return True
    same_type = destination.type.element_type == result.type.element_type
    return same_type and Layout.of(destination) == Layout.of(result)


def _overwritable(kernel: func.FuncOp) -> frozenset[int]:
    return frozenset() if kernel.is_external else KernelFunction(kernel).overwritable


def _check_arena(function: func.FuncOp, buffers: Iterable[_Buffer]) -> None:
    """Sweeps over time, with the live buffers sorted by offset."""
    arena_bytes = function.attributes["berth.arena_bytes"].value
    events = []
    for buffer in buffers:
        alloc = buffer.origin
        if not isinstance(alloc, ops.AllocOp) or not buffer.uses or not buffer.nbytes:
            continue
        if alloc.offset is None or alloc.offset.value % ALIGNMENT:
            raise PassError(alloc, f"needs an offset that is a multiple of {ALIGNMENT}")
        offset = alloc.offset.value
        if offset + buffer.nbytes > arena_bytes:
            raise PassError(alloc, f"reaches outside the arena of {arena_bytes} bytes")
        events.append((buffer.uses[0][0], False, offset, buffer))
        events.append((buffer.uses[-1][0], True, offset, buffer))
    live: list[tuple[int, _Buffer]] = []
    for _, is_end, offset, buffer in sorted(events, key=lambda event: event[:3]):
        place = bisect_left(live, offset, key=lambda entry: entry[0])
        if is_end:
            del live[place]
            continue
        for start, other in live[max(place - 1, 0) : place + 1]:
            if start < offset + buffer.nbytes and offset < start + other.nbytes:
                message = f"writes a buffer at offset {offset} that overlaps a live one at {start}"
                raise PassError(
                    buffer.uses[0][1], message, [(other.uses[-1][1], "still used here")]
                )
        live.insert(place, (offset, buffer))


@register_pass("verify-memory")
def verify_memory(module: ir.Operation) -> None:
    kernels = functions(module)
    for function in host_functions(module):
        if function.is_external:
            continue
        replay = _Replay(function, kernels)
        replay.run(function.entry_block)
        if "berth.arena_bytes" in function.attributes:
            _check_arena(function, dict.fromkeys(a.buffer for a in replay.aliases.values()))
