"""Turns sizes into the instructions with which `native/runtime/Bind.cpp` computes them."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import reduce
from itertools import accumulate
from operator import itemgetter

from .._sizes import HELD, RESERVED, Atom, Axis, Dimension, Late, Polynomial, Size

Slot = int  # the number of an instruction, and so of its result

_INT64 = range(-(2**63), 2**63)


class Opcode(IntEnum):
    CONSTANT = 0
    SHAPE = 1
    COPY = 2
    ADD = 3
    MULTIPLY = 4
    FLOOR_DIVIDE = 5
    MINIMUM = 6
    MAXIMUM = 7
    SCALE = 8
    EXPECT_ZERO = 9
    EXPECT_NOT_NEGATIVE = 10
    LATE = 11


_BINARY = (Opcode.ADD, Opcode.MULTIPLY, Opcode.FLOOR_DIVIDE, Opcode.MINIMUM, Opcode.MAXIMUM)
_FUNCTIONS = {"floordiv": Opcode.FLOOR_DIVIDE, "min": Opcode.MINIMUM, "max": Opcode.MAXIMUM}


class Instructions:
    """Each is computed once, and no sooner than it is needed: a guard may keep it from overflow."""

    def __init__(self, dims: Sequence[Dimension], ranks: Sequence[int]) -> None:
        self.records: list[tuple[int, int, int]] = []
        self.slots: dict[Size, Slot] = {}
        self._emitted: dict[tuple[int, int, int], Slot] = {}
        # The words of the shapes: the state's two sizes, then each input's rank and sizes.
        self._rank_words = list(accumulate((1 + rank for rank in ranks), initial=2))
        self.dim_slots = {d.name: self.axis(d.source) for d in dims if isinstance(d.source, Axis)}
        self._derived = ((d.name, d.source) for d in dims if not isinstance(d.source, Axis | Late))
        late = [(d.source.stage, d.name) for d in dims if isinstance(d.source, Late)]
        for stage, name in sorted(late, key=itemgetter(0)):  # so that a stage's lie in a row
            self.dim_slots[name] = self.emit(Opcode.LATE, stage, len(self.records))

    def stages(self) -> list[int]:
        """For each slot, the stage at which it is computed: the latest of its operands'."""
        stages: list[int] = []
        for kind, left, right in self.records:
            if kind in (Opcode.CONSTANT, Opcode.SHAPE, Opcode.LATE):
                stages.append(left if kind == Opcode.LATE else 0)
            else:
                stages.append(max(stages[left], stages[right if kind in _BINARY else left]))
        return stages

    def emit(self, kind: Opcode, left: int, right: int = 0) -> Slot:
        record = kind, left, right
        if record not in self._emitted:
            self._emitted[record] = len(self.records)
            self.records.append(record)
        return self._emitted[record]

    def rank(self, input: int) -> Slot:
        return self.emit(Opcode.SHAPE, self._rank_words[input])

    def axis(self, axis: Axis) -> Slot:
        if axis in (HELD, RESERVED):
            return self.emit(Opcode.SHAPE, axis.axis)
        return self.emit(Opcode.SHAPE, self._rank_words[axis.input] + 1 + axis.axis)

    def difference(self, slot: Slot, size: Size) -> Slot:
        return self.emit(Opcode.ADD, slot, self.slot(-size))

    def consecutive(self, sizes: Iterable[Size]) -> tuple[Slot, int]:
        """Copies the sizes into a row. Returns its first slot and its length."""
        slots = [self.slot(size) for size in sizes]
        self.records += [(Opcode.COPY, slot, 0) for slot in slots]
        return len(self.records) - len(slots), len(slots)

    def slot(self, size: Size) -> Slot:
        if size not in self.slots:
            compute = self._sum if isinstance(size, Polynomial) else self._constant
            self.slots[size] = compute(size)  # type: ignore[arg-type]
        return self.slots[size]

    def _constant(self, number: int) -> Slot:
        if int(number) in _INT64:
            return self.emit(Opcode.CONSTANT, int(number))
        largest = self._constant(_INT64[-1])
        return self.emit(Opcode.ADD, largest, largest)  # a run that needs it is refused

    def _sum(self, size: Polynomial) -> Slot:
        terms = []
        for monomial, coefficient in size.terms:
            factors = [self._atom(atom) for atom in monomial]
            factors += [] if monomial and coefficient == 1 else [self._constant(coefficient)]
            terms.append(self._fold(Opcode.MULTIPLY, factors))
        return self._fold(Opcode.ADD, terms)

    def _fold(self, kind: Opcode, slots: Iterable[Slot]) -> Slot:
        return reduce(lambda left, right: self.emit(kind, left, right), slots)

    def _atom(self, atom: Atom) -> Slot:
        if atom.function == "scale":
            size, numerator, denominator = atom.arguments
            (bits,) = struct.unpack("<I", struct.pack("<f", int(numerator) / int(denominator)))
            return self.emit(Opcode.SCALE, self.slot(size), bits)
        if atom.function:
            return self._fold(_FUNCTIONS[atom.function], map(self.slot, atom.arguments))
        # In order, since a chain of dims can be longer than Python's stack is deep.
        while atom not in self.dim_slots:
            name, source = next(self._derived, (None, 0))
            if name is None:
                raise ValueError(f"a size names the unknown dim {atom!r}")
            self.dim_slots[name] = self.slot(source)
        return self.dim_slots[atom]
