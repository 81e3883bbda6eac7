"""The alias analysis that the memory passes share: whose memory a value is, and when it is used.

Every memref is an alias of one root: an allocation, a weight or an argument. Its type gives its
exact addresses in that root, so overlap is arithmetic on layouts. Time counts ops in block order,
and an If's branches follow it as though both ran, which can only lengthen a lifetime. A loop's body
follows it once, and a buffer from outside that the body touches lives through all of it.
"""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from mlir import ir
from mlir.dialects import func

from berth._ir import buffers, ops
from berth._ir.flow import HOST_STEPS, stage_set_by, with_nested
from berth._ir.layout import Layout
from berth._ir.state import TiedPair
from berth._ir.types import shape_of
from berth._sizes import active_dims

from .._support import PassError, commands
from ._overlap import layouts_overlap

_TIME = attrgetter("time")
_UNDERSTOOD = (
    ops.AllocOp,
    ops.WeightOp,
    ops.ViewOp,
    ops.JoinOp,
    ops.FillOp,
    ops.CopyOp,
    ops.LaunchOp,
    ops.IfOp,
    ops.LoopOp,
    *HOST_STEPS,
    ops.YieldOp,
    func.ReturnOp,
)


def aliased_operands(op: ir.OpView) -> list[ir.Value]:
    """For each result of `op`, the operand that it aliases. Empty if the results are roots."""
    if isinstance(op, ops.ViewOp | ops.FillOp | ops.JoinOp | ops.TakeOp):
        return [op.operands[0]]
    if isinstance(op, ops.CopyOp):
        return [op.destination]
    if isinstance(op, ops.LaunchOp | ops.IfOp | ops.LoopOp):
        return list(op.destinations)
    return []


def aliased(value: ir.Value) -> ir.Value | None:
    """The value that `value` is an alias of, one step nearer to the root; None for a root."""
    operands = aliased_operands(value.owner)
    return operands[value.result_number] if operands else None


def effects(op: ir.OpView) -> tuple[list[int], list[int]]:
    """The numbers of the operands that `op` itself reads, and of those that it writes.

    An If reads only its condition, and a loop what it carries. Their yields stand for their own
    writes, which end the life of the destinations' older aliases even if a body changes nothing.
    """
    if isinstance(op, ops.LaunchOp):
        inputs = len(op.inputs)
        accumulated = (inputs + number for number in buffers.accumulated(op))
        return [*range(inputs), *accumulated], [*range(inputs, len(op.operands))]
    if isinstance(op, ops.CopyOp):
        return [0], [1]
    if isinstance(op, ops.FillOp | ops.TakeOp):
        return [], [0]
    if isinstance(op, ops.MeasureOp | ops.PutOp):
        return [*range(len(op.operands))], []
    if isinstance(op, ops.LoopOp):
        return [*range(op.carried.value)], [*range(len(op.operands))]
    if isinstance(op, ops.IfOp):
        return [0], []
    if isinstance(op, func.ReturnOp | ops.YieldOp):
        every = [*range(len(op.operands))]
        return every, every if isinstance(op, ops.YieldOp) else []
    return [], []


def matches(destination: ir.Value, result: ir.Value) -> bool:
    """Whether a launch's destination has the elements and addresses that its result states."""
    if destination.type == result.type:
        return True
    found, stated = Layout.of(destination), Layout.of(result)
    if not found.count and not stated.count:
        return True
    return found == stated and destination.type.element_type == result.type.element_type


def _touches_a_buffer(op: ir.OpView) -> bool:
    if any(isinstance(value.type, ir.MemRefType) for value in (*op.operands, *op.results)):
        return True
    return any(_touches_a_buffer(o) for region in op.regions for block in region for o in block)


class Touch(NamedTuple):
    """A read or a write of an op's operand."""

    time: int
    op: ir.OpView
    operand: int
    is_write: bool

    @property
    def value(self) -> ir.Value:
        return self.op.operands[self.operand]


@dataclass(eq=False)
class RootBuffer:
    """A root, and what is done to it through all its aliases."""

    root: ir.Value
    accesses: list[Touch] = field(default_factory=list)  # in order of time
    # Some launch writes it with another type, so its aliases' types don't say where they lie.
    is_stale: bool = False
    moved_to: "RootBuffer | None" = None
    loops: list[range] = field(default_factory=list)  # the times of those that begin after its root

    def __post_init__(self) -> None:
        # Asked now, since a rewrite may erase the root while its aliases remain.
        self.is_allocation = isinstance(self.root.owner, ops.AllocOp)
        self.is_output = buffers.is_output(self.root)
        self.is_state = TiedPair.of(self.root) is not None  # it holds data on entry

    @property
    def lifetime(self) -> range:
        """The times from its first access to its last; empty if it has none."""
        if not self.accesses:
            return range(0)
        first, last = self.accesses[0].time, self.accesses[-1].time
        for loop in self.loops:
            first, last = loop[0] if first in loop else first, loop[-1] if last in loop else last
        return range(first, last + 1)

    def during(self, times: range) -> list[Touch]:
        start, stop = (bisect_left(self.accesses, t, key=_TIME) for t in (times.start, times.stop))
        return self.accesses[start:stop]


class AliasAnalysis:
    """The aliases and lifetimes of the buffers of functions, found in one walk over them.

    It describes the IR as it was then. `add`, `move` and `forget` keep it true through a
    rewrite.
    """

    def __init__(self, *functions: func.FuncOp) -> None:
        self.ops = [op for f in functions for op in commands(f.entry_block)]  # indexed by time
        self._buffers = {value: RootBuffer(value) for f in functions for value in f.arguments}
        self._defined = dict.fromkeys(self._buffers, -1)
        self._roots = list(self._buffers.values())
        self._stage_starts = {0: -1}
        self._loops: list[range] = []
        for time, op in enumerate(self.ops):
            self._visit(time, op)
        for buffer in self._roots if self._loops else ():
            self._find_loops(buffer)

    def _find_loops(self, buffer: RootBuffer) -> None:
        buffer.loops = [loop for loop in self._loops if loop.start > self._defined[buffer.root]]

    def _visit(self, time: int, op: ir.OpView) -> None:
        if not isinstance(op, _UNDERSTOOD) and _touches_a_buffer(op):
            raise PassError(op, "touches a buffer, but is not a berth op")
        for is_write, operands in zip((False, True), effects(op), strict=True):
            for operand in operands:
                access = Touch(time, op, operand, is_write)
                self._buffers[access.value].accesses.append(access)
        if stage := stage_set_by(op):
            self._stage_starts[stage] = time
        if isinstance(op, ops.LoopOp):
            self._loops.append(range(time, time + len(list(with_nested(op)))))
        sources = aliased_operands(op)
        for number, result in enumerate(op.results):
            if sources:
                buffer = self._buffers[sources[number]]
                if isinstance(op, ops.LaunchOp) and not matches(sources[number], result):
                    buffer.is_stale = True
            else:
                buffer = RootBuffer(result)
                self._roots.append(buffer)
            self.add(result, buffer, time)

    @property
    def buffers(self) -> list[RootBuffer]:
        """Every argument, weight and allocation, in order."""
        return [buffer for buffer in self._roots if buffer.moved_to is None]

    def buffer(self, value: ir.Value) -> RootBuffer:
        """The buffer that `value` is an alias of."""
        path = [self._buffers[value]]
        while path[-1].moved_to is not None:
            path.append(path[-1].moved_to)
        for earlier in path[:-1]:
            earlier.moved_to = path[-1]
        return path[-1]

    def root(self, value: ir.Value) -> ir.Value:
        """The allocation, weight or argument that `value` is an alias of."""
        return self.buffer(value).root

    def overlap(self, a: ir.Value, b: ir.Value) -> bool:
        """Whether two values share an element. Offsets in the arena are not considered."""
        buffer = self.buffer(a)
        if buffer is not self.buffer(b):
            return False
        return a == b or buffer.is_stale or layouts_overlap(Layout.of(a), Layout.of(b))

    def lifetime(self, value: ir.Value) -> range:
        """The times from the first access of `value`'s buffer to the last."""
        return self.buffer(value).lifetime

    def time(self, op: ir.OpView) -> int:
        """The op's position in `ops`."""
        # An op's hash changes with its operands, so ops can't be keys.
        return self._defined[op.results[0]] if op.results else self.ops.index(op)

    def defined_at(self, value: ir.Value) -> int:
        """The time of the op that defines `value`, or -1 for an argument."""
        return self._defined[value]

    def usable_from(self, value: ir.Value) -> int:
        """The time at which the run knows its layout, and the size of all its buffer."""
        if not (dims := active_dims()).has_stages:
            return -1
        layout, whole = Layout.of(value), shape_of(self.root(value))
        stage = dims.stage_of(*layout.shape, *layout.strides, layout.offset, *whole)
        return self._stage_starts.get(stage, len(self.ops))

    def add(self, value: ir.Value, buffer: RootBuffer, time: int) -> None:
        """Records an alias that a rewrite has built or moved."""
        self._buffers[value], self._defined[value] = buffer, time
        if self._loops and value == buffer.root:
            self._find_loops(buffer)

    def move(self, guest: RootBuffer, host: RootBuffer) -> None:
        """Records that the aliases of `guest` have become aliases of `host`."""
        fewer, more = sorted((guest.accesses, host.accesses), key=len)
        for access in fewer:
            insort(more, access, key=_TIME)
        guest.moved_to, guest.accesses, host.accesses = host, [], more

    def forget(self, time: int) -> None:
        """Drops the accesses of the op at `time`, which is about to be erased."""
        for operand in self.ops[time].operands:
            accesses = self.buffer(operand).accesses
            del accesses[
                bisect_left(accesses, time, key=_TIME) : bisect_right(accesses, time, key=_TIME)
            ]
