"""For `verify-memory`: which write each byte of a buffer last saw, exactly."""

from dataclasses import dataclass
from math import gcd
from typing import Self

import numpy as np
from mlir import ir
from numpy.lib.stride_tricks import as_strided

UNWRITTEN = -1


@dataclass(frozen=True)
class Footprint:
    """A set of bytes: runs of `run` bytes, repeated along `repeats`, pairs of count and stride."""

    start: int
    run: int
    repeats: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, memref: ir.Type) -> Self:
        if 0 in memref.shape:
            return cls(0, 0)
        size = -(-memref.element_type.width // 8)
        strides, offset = memref.get_strides_and_offset()
        run = size
        repeats: list[tuple[int, int]] = []
        for stride, count in sorted(zip(strides, memref.shape, strict=True)):
            if stride * size == run and not repeats:
                run *= count
            elif stride and count > 1:
                repeats.append((count, stride * size))
        return cls(offset * size, run, tuple(repeats))

    @property
    def end(self) -> int:
        return self.start + self.run + sum((count - 1) * stride for count, stride in self.repeats)

    @property
    def grain(self) -> int:
        return gcd(self.start, self.run, *(stride for _, stride in self.repeats))

    def within(self, cells: np.ndarray, grain: int) -> np.ndarray:
        """Its part of an array that has one cell per `grain` bytes."""
        shape = [*(count for count, _ in self.repeats), self.run // grain]
        strides = [*(stride // grain for _, stride in self.repeats), 1]
        return as_strided(
            cells[self.start // grain :], shape, [s * cells.itemsize for s in strides]
        )

    def overlaps(self, other: "Footprint") -> bool:
        # NumPy decides this exactly from addresses alone, so the arrays need no memory.
        cells = as_strided(np.empty(1, np.uint8), [max(self.end, other.end) + 1], [1])
        return bool(np.shares_memory(self.within(cells, 1), other.within(cells, 1)))


class WriteHistory:
    """One cell per `grain` bytes; the grain shrinks only as far as the accesses demand."""

    def __init__(self, nbytes: int, write: int = UNWRITTEN) -> None:
        self.nbytes, self.grain = nbytes, nbytes
        self.cells = np.array([write], np.int32)

    def copy(self) -> "WriteHistory":
        twin = WriteHistory(self.nbytes)
        twin.grain, twin.cells = self.grain, self.cells.copy()
        return twin

    def record(self, footprint: Footprint, write: int) -> None:
        if footprint.run == self.nbytes:
            self.grain, self.cells = self.nbytes, np.array([write], np.int32)
        elif footprint.run:
            self._cells_of(footprint)[...] = write

    def last_writes(self, footprint: Footprint) -> set[int]:
        if not footprint.run:
            return set()
        if len(self.cells) == 1:
            return {int(self.cells[0])}
        return set(np.unique(self._cells_of(footprint)).tolist())

    def _cells_of(self, footprint: Footprint) -> np.ndarray:
        grain = gcd(self.grain, footprint.grain)
        if grain != self.grain:
            self.grain, self.cells = grain, np.repeat(self.cells, self.grain // grain)
        return footprint.within(self.cells, grain)
