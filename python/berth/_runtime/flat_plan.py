"""Writes a variant as the flat tables of `native/runtime/Plan.h`."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate
from math import prod

from .._plan import (
    Command,
    If,
    Launch,
    Loop,
    Measure,
    Put,
    Region,
    Space,
    Take,
    TensorSpec,
    Variant,
    aligned,
    all_commands,
    launches,
)
from .._sizes import Dims, Size, maximum
from .dtypes import numpy_dtype
from .guards import Guards, Message
from .instructions import Instructions, Opcode, Slot
from .tables import Record, TableWriter

_SPACES = (Space.INPUT, Space.OUTPUT, Space.WEIGHT, Space.ARENA, Space.STATUS, Space.SIZES)
_LATE_SPACE = len(_SPACES)  # its index numbers a block
_TARGET = 1  # the field of a step


class _Step(IntEnum):
    CALL = 0
    CALL_WITH_SCRATCH = 1
    JUMP = 2
    JUMP_IF_ZERO = 3
    MEASURE = 4
    RESERVE = 5
    BEGIN_LOOP = 6
    NEXT_TRIP = 7
    PUT = 8
    TAKE = 9


def _nbytes(spec: TensorSpec) -> Size:
    return prod(spec.shape, start=numpy_dtype(spec.dtype).itemsize)


def unequal_trips(take: Take) -> str:
    return f"node {take.node!r} can't stack the results of its trips, which differ in shape"


class FlatPlan:
    """`tables` is the result. The other attributes say where in it Python finds what it needs."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._writer = variant, TableWriter()
        self._code = code = Instructions(variant.dims, [len(spec.shape) for spec in variant.inputs])
        guards = Guards(variant, code)
        kernels = variant.kernels
        self._first_entries = list(accumulate((len(k.entries) for k in kernels), initial=0))
        # Where each kernel's sizes start among those of all, in bytes.
        self.table_offsets = list(accumulate((8 * len(k.sizes) for k in kernels), initial=0))
        self.steps: list[list[int]] = []
        self.steps_of_launch: dict[int, tuple[int, int]] = {}
        self._operands: list[Record] = []
        self._loops: list[list[int]] = []
        self._transfers: list[Record] = []
        self._add_blocks()
        self._add_commands(variant.commands)
        entries = [
            (*self._writer.text(entry.symbol), *map(code.slot, entry.grid))
            for kernel in kernels
            for entry in kernel.entries
        ]
        self.kernel_sizes = code.consecutive(size for kernel in kernels for size in kernel.sizes)
        for spec in variant.inputs:
            code.slot(_nbytes(spec))  # refuses one that could not exist
        # One row, so that Python reads at once all that it needs to allocate.
        self.summary = code.consecutive(
            [
                variant.arena_bytes,
                thread_scratch_bytes(variant),
                *map(_nbytes, variant.outputs),
                *(size for spec in variant.outputs for size in spec.shape),
            ]
        )
        first = self.summary[0]
        header = [len(variant.inputs), len(variant.weights), variant.status_words, first, first + 1]
        pieces: list[Record] = []
        stages = code.stages()
        self.stages_of_kernels = set(stages[self.kernel_sizes[0] :][: self.kernel_sizes[1]])
        self.tables = self._writer.write(
            [[*header, *self.kernel_sizes, guards.overflow]],
            code.records,
            [(is_required, *self._message(text, pieces)) for is_required, text in guards.records],
            pieces,
            self._outputs(first + 2),
            entries,
            self._operands,
            self.steps,
            self._index_checks(),
            *self._schedule(stages),
            self.blocks,
            self._loops,
            self._transfers,
        )
        self.slots, self.dim_slots, self.slot_count = code.slots, code.dim_slots, len(code.records)

    def _add_blocks(self) -> None:
        """The memory that a run takes as it goes. A block has slots for its bytes and scratch."""
        variant, slot = self._variant, self._code.slot
        self.blocks: list[tuple[Slot, Slot]] = []
        self.blocks_of_stage: list[list[int]] = [[] for _ in range(len(variant.late_arenas) + 1)]

        def add(stage: int, nbytes: Size, scratch: Size = 0) -> int:
            self.blocks_of_stage[stage].append(len(self.blocks))
            self.blocks.append((slot(nbytes), slot(scratch)))
            return len(self.blocks) - 1

        self.late_blocks: dict[tuple[Space, int], int] = {}  # by a region's space and index
        for stage in sorted({buffer.stage for buffer in variant.buffers} - {0}):
            sizes = variant.late_arenas[stage - 1], thread_scratch_bytes(variant, stage)
            self.late_blocks[Space.ARENA, stage] = add(stage, *sizes)
        self.block_outputs: dict[int, int] = {}
        dims = Dims(variant.dims if variant.late_arenas else ())
        for number, spec in enumerate(variant.outputs):
            if stage := dims.stage_of(*spec.shape):
                block = self.late_blocks[Space.OUTPUT, number] = add(stage, _nbytes(spec))
                self.block_outputs[block] = number
        boxes = {c.box for c in all_commands(variant.commands) if isinstance(c, Put | Take)}
        self.box_blocks = {box: add(0, 0) for box in sorted(boxes)}

    def _schedule(self, stages: list[int]) -> tuple[list[Record], list[Record]]:
        """The slots in order of their stages, and each stage's part of those and its dims."""
        members: list[list[Slot]] = [[] for _ in self.blocks_of_stage]
        for slot, stage in enumerate(stages):
            members[stage].append(slot)
        records, first = [], 0
        for slots in members:
            dims = [slot for slot in slots if self._code.records[slot][0] == Opcode.LATE]
            records.append((first, len(slots), min(dims, default=0), len(dims)))
            first += len(slots)
        return [(slot,) for slots in members for slot in slots], [*records]

    def _message(self, message: Message, pieces: list[Record]) -> tuple[int, int]:
        for part in message:
            pieces.append((*self._writer.text(part), -1) if isinstance(part, str) else (0, 0, part))
        return len(pieces) - len(message), len(message)

    def _outputs(self, first: int) -> Iterator[Record]:
        shape = first + len(self._variant.outputs)
        for number, spec in enumerate(self._variant.outputs):
            block = self.late_blocks.get((Space.OUTPUT, number), -1)
            yield first + number, shape, len(spec.shape), block
            shape += len(spec.shape)

    def _index_checks(self) -> Iterator[Record]:
        for launch in launches(self._variant.commands):
            words = [
                o.region.offset // 4 for o in launch.operands if o.region.space is Space.STATUS
            ]
            for number, node in enumerate(launch.checks if words else ()):
                message = (
                    f"node {node!r} met an index that is out of range; "
                    "check the values of the inputs that it depends on"
                )
                yield int(words[0]), number + 1, *self._writer.text(message)

    def _add_commands(self, commands: tuple[Command, ...]) -> None:
        for command in commands:
            match command:
                case Launch():
                    self._add_launch(command)
                case If():
                    self._add_if(command)
                case Loop():
                    self._add_loop(command)
                case Measure():
                    numbers = self._add_operands(list(command.numbers))
                    self.steps.append([_Step.MEASURE, command.stage, *numbers])
                    self._add_reservations(command.stage)
                case Put():
                    self._add_transfer(_Step.PUT, command.box, command.source, "")
                case Take():
                    message = unequal_trips(command)
                    self._add_transfer(_Step.TAKE, command.box, command.destination, message)

    def _add_reservations(self, stage: int) -> None:
        self.steps += [[_Step.RESERVE, block, 0, 0] for block in self.blocks_of_stage[stage]]

    def _add_loop(self, loop: Loop) -> None:
        number, record = len(self._loops), [loop.stage, self._code.slot(loop.trips)]
        self._loops.append(record)
        condition = self._add_operands([loop.condition] if loop.condition else [])
        self.steps += [[_Step.BEGIN_LOOP, number, 0, 0], [_Step.NEXT_TRIP, number, *condition]]
        again = [_Step.JUMP, len(self.steps) - 1, 0, 0]
        self._add_reservations(loop.stage)
        self._add_commands(loop.body)
        self.steps.append(again)
        record += [loop.is_backward, len(self.steps)]

    def _add_transfer(self, kind: _Step, box: int, region: Region, message: str) -> None:
        self.steps.append([kind, len(self._transfers), *self._add_operands([region])])
        nbytes = self._code.slot(region.nbytes)
        self._transfers.append((self.box_blocks[box], nbytes, *self._writer.text(message)))

    def _add_launch(self, launch: Launch) -> None:
        begin = len(self.steps)
        regions = [operand.region for operand in launch.operands]
        operands = self._add_operands([*regions, launch.scratch] if launch.scratch else regions)
        kind = _Step.CALL_WITH_SCRATCH if launch.scratch else _Step.CALL
        first, end = self._first_entries[launch.kernel], self._first_entries[launch.kernel + 1]
        self.steps += [[kind, entry, *operands] for entry in range(first, end)]
        self.steps_of_launch[launch.step] = begin, len(self.steps)

    def _add_if(self, command: If) -> None:
        skip_then = [_Step.JUMP_IF_ZERO, 0, *self._add_operands([command.condition])]
        skip_otherwise = [_Step.JUMP, 0, 0, 0]
        self.steps.append(skip_then)
        self._add_commands(command.then)
        self.steps.append(skip_otherwise)
        skip_then[_TARGET] = len(self.steps)
        self._add_commands(command.otherwise)
        skip_otherwise[_TARGET] = len(self.steps)

    def _add_operands(self, regions: list[Region]) -> tuple[int, int]:
        for region in regions:
            index, offset = region.index, region.offset
            if region.space is Space.SIZES:
                index, offset = 0, offset + self.table_offsets[index]
            space = _SPACES.index(region.space)
            if (block := self.late_blocks.get((region.space, index))) is not None:
                space, index = _LATE_SPACE, block
            self._operands.append((space, index, self._code.slot(offset)))
        return len(self._operands) - len(regions), len(regions)


def thread_scratch_bytes(variant: Variant, stage: int = 0) -> Size:
    """What each CPU thread after the first needs; the first one's is in the stage's arena."""
    regions = (launch.scratch for launch in launches(variant.commands))
    sizes = [region.nbytes for region in regions if region and region.index == stage]
    fixed: Size = max((size for size in sizes if isinstance(size, int)), default=0)
    others: dict[Size, None] = dict.fromkeys(s for s in sizes if not isinstance(s, int))
    return aligned(maximum(fixed, *others))
