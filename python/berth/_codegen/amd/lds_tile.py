"""A matrix in LDS, laid out so that neither its rows nor its columns meet in a bank."""

from dataclasses import dataclass
from typing import TypeVar

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..indexing import Variables
from .targets import ACCESS_BYTES

Index = TypeVar("Index", int, Scalar)

# The 32 banks of 4 bytes serve this many chunks in a cycle.
_BANK_SLOTS = 8


@dataclass(frozen=True)
class LdsTile:
    """`rows` rows of `chunks` *chunks*: the 16 bytes that a lane reads or writes at once.

    Both are powers of two, with at least 16 rows and 4 chunks. Equal chunks of all rows lie
    together, which suits lanes that take a row each. An XOR then moves each chunk of a row to
    another bank, which suits lanes that take a chunk each. In a *twisted* tile a second XOR does
    the same for lanes that take 2, 4 or 8 rows each, at the price of more address registers.
    """

    rows: int
    chunks: int
    is_twisted: bool = False

    @property
    def nbytes(self) -> int:
        return self.rows * self.chunks * ACCESS_BYTES

    def slot(self, row: Index, chunk: Index) -> Index:
        """Where the chunk lies, counted in chunks."""
        spread = max(_BANK_SLOTS // self.chunks, 1)
        if self.is_twisted:
            row = row ^ (row >> 3) % _BANK_SLOTS
        return chunk * self.rows + (row ^ chunk * spread % _BANK_SLOTS)

    def slot_ahead(
        self, variables: Variables, row: Scalar, chunk: Scalar, rows: int, chunks: int
    ) -> Linear:
        """`slot(row + rows, chunk + chunks)`, with a constant that the instruction can hold."""
        period = _BANK_SLOTS**2 if self.is_twisted else _BANK_SLOTS
        near_rows, near_chunks = rows % period, chunks % _BANK_SLOTS
        near = self.slot(row + near_rows, chunk + near_chunks)
        return variables.variable(near) + (rows - near_rows + (chunks - near_chunks) * self.rows)
