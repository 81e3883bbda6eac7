"""Writes a variant as the flat tables of `native/runtime/Plan.h`."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate
from math import prod

from .._plan import Command, If, Launch, Region, Space, TensorSpec, Variant, aligned, launches
from .._sizes import Size, maximum
from .dtypes import numpy_dtype
from .guards import Guards, Message
from .instructions import Instructions
from .tables import Record, TableWriter

_SPACES = (Space.INPUT, Space.OUTPUT, Space.WEIGHT, Space.ARENA, Space.STATUS, Space.SIZES)
_TARGET = 1  # the field of a step


class _Step(IntEnum):
    CALL = 0
    CALL_WITH_SCRATCH = 1
    JUMP = 2
    JUMP_IF_ZERO = 3


def _nbytes(spec: TensorSpec) -> Size:
    return prod(spec.shape, start=numpy_dtype(spec.dtype).itemsize)  # type: ignore[arg-type]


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
        )
        self.slots, self.dim_slots, self.slot_count = code.slots, code.dim_slots, len(code.records)

    def _message(self, message: Message, pieces: list[Record]) -> tuple[int, int]:
        for part in message:
            pieces.append((*self._writer.text(part), -1) if isinstance(part, str) else (0, 0, part))
        return len(pieces) - len(message), len(message)

    def _outputs(self, first: int) -> Iterator[Record]:
        shape = first + len(self._variant.outputs)
        for number, spec in enumerate(self._variant.outputs):
            yield first + number, shape, len(spec.shape)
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
            if isinstance(command, If):
                self._add_if(command)
            else:
                self._add_launch(command)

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
            self._operands.append((_SPACES.index(region.space), index, self._code.slot(offset)))
        return len(self._operands) - len(regions), len(regions)


def thread_scratch_bytes(variant: Variant) -> Size:
    """What each CPU thread after the first needs; the first one's is in the arena."""
    sizes = [launch.scratch.nbytes for launch in launches(variant.commands) if launch.scratch]
    fixed = max((size for size in sizes if isinstance(size, int)), default=0)
    return aligned(maximum(fixed, *dict.fromkeys(s for s in sizes if not isinstance(s, int))))
