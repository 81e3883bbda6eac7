"""Attention's operands as matrices of chunks, in global memory and in LDS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from ...._ir.control import Bound
from ...._ir.generic import Access, Linear
from ...._ir.scalar import Scalar, select
from ...._ir.types import itemsize
from ...._sizes import Size, ceil_div, known
from ...evaluator import Evaluator
from ...indexing import Variables, assemble, extract
from ..base import dividing
from ..box import below, guarded
from ..cores import concatenate
from ..lds_tile import LdsTile
from ..targets import ACCESS_BYTES
from ..workgroup import Workgroup

_MAX_WIDTH = 4
_SWIZZLE_PERIOD = 8 * _MAX_WIDTH


@dataclass(frozen=True)
class PaddedAxis:
    """A dimension of `size` elements, over which the tiles reach to `padded`."""

    size: Size
    padded: Size

    def holds(self, at: Scalar) -> Scalar | None:
        return below(at, self.size, self.padded)

    def run(self, variables: Variables, first: Scalar, length: int = 1) -> Linear:
        """`length` neighbours, or past the end the last ones. It divides `first` and the size."""
        number, count = first.unsigned() / length, self.size // length
        if not known(self.padded <= self.size):
            number = number.minimum(count - 1)
        return variables.variable(number, count) * length + variables.lane(length)


def query_position(evaluator: Evaluator, row: Linear, members: int) -> Access:
    """Heads that share their keys take turns in the rows. If there are such, the head is first."""
    if members == 1:
        return (row,)
    number = evaluator.value(row).unsigned()
    return evaluator.variable(number % members, members), evaluator.variable(number / members)


@dataclass(frozen=True)
class GlobalMatrix:
    """The last two dimensions of a tensor. Rows past its end repeat the last row.

    A *block* is the same chunk of `width` neighbouring rows. Loading one takes two steps, `fetch`
    and `finish`, and only the second waits for memory.
    """

    evaluator: Evaluator
    tensor: ir.Value
    batch: Access
    rows: PaddedAxis
    columns: PaddedAxis
    element: ir.Type  # of the chunks
    is_turned: bool = False  # whether its rows are the tensor's columns
    members: int = 1  # heads that take turns in its rows

    @property
    def run(self) -> int:
        return ACCESS_BYTES // itemsize(self.element)

    @property
    def max_width(self) -> int:
        """More than 1 if it is the rows that are neighbours in memory."""
        if self.members > 1 or not isinstance(self.tensor, ir.BlockArgument):
            return 1
        strides = self.evaluator.site.arguments[self.tensor.arg_number].layout.strides
        stride = strides[-1 if self.is_turned else -2]
        return dividing(self.rows.size, _MAX_WIDTH) if stride == 1 else 1

    def piece_length(self, width: int) -> int:
        return dividing(self.columns.size, self.run) if width == 1 else 1

    def fetch(self, row: Scalar, chunk: Scalar, width: int = 1) -> list[Scalar]:
        length = self.piece_length(width)
        rows, pieces = self.rows.run(self.evaluator, row, width), []
        *member, rows = query_position(self.evaluator, rows, self.members)
        for offset in range(0, self.run, length):
            columns = self.columns.run(self.evaluator, chunk * self.run + offset, length)
            position = (columns, rows) if self.is_turned else (rows, columns)
            piece = self.evaluator.element(self.tensor, (*self.batch, *member, *position))
            pieces.append(piece.spread(self.evaluator.lanes(*position)))
        return pieces

    def finish(
        self, pieces: Sequence[Scalar], chunk: Scalar, width: int = 1, padding: float = 0
    ) -> list[Scalar]:
        """The chunk of each row, with `padding` in the columns past the end."""
        padded = []
        for number, piece in enumerate(pieces):
            inside = self.columns.holds(chunk * self.run + number * self.piece_length(width))
            piece = piece.cast(self.element)
            padded.append(piece if inside is None else select(inside, piece, padding))
        if width == 1:
            return [concatenate(padded)]
        return [assemble([extract(column, row) for column in padded]) for row in range(width)]

    def read(self, row: Scalar, chunk: Scalar, rows: int = 0, chunks: int = 0) -> Scalar:
        return self.finish(self.fetch(row + rows, chunk + chunks), chunk + chunks)[0]


class SharedMatrix:
    """A matrix in LDS. `width` is how many neighbouring rows a thread writes."""

    def __init__(self, group: Workgroup, tile: LdsTile, element: ir.Type, width: int = 1) -> None:
        self._tile, self._width, self._variables = tile, width, group.evaluator
        self._run = ACCESS_BYTES // itemsize(element)
        self._buffer = group.shared(tile.nbytes // itemsize(element), element)

    def _address(self, row: Scalar, chunk: Scalar, rows: int = 0, chunks: int = 0) -> Linear:
        near = rows % _SWIZZLE_PERIOD if self._width > 1 else 0
        row = row + near
        # Threads that write rows `width` apart would otherwise meet in a bank.
        row = row ^ (row >> 3) % self._width
        return self._tile.slot_ahead(self._variables, row, chunk, rows - near, chunks) * self._run

    def read(self, row: Scalar, chunk: Scalar, rows: int = 0, chunks: int = 0) -> Scalar:
        """The chunk at `(row + rows, chunk + chunks)`."""
        address = self._address(row, chunk, rows, chunks)
        return self._buffer.load(address + self._variables.lane(self._run))

    def write(self, row: Scalar, number: Scalar, part: Scalar) -> None:
        """`part` is a chunk or a fraction of one, and `number` counts a row's parts."""
        length = part.lanes or 1
        per_chunk = self._run // length
        within = self._variables.variable(number % per_chunk, per_chunk) * length
        address = self._address(row, number / per_chunk) + within
        self._buffer.store(address + self._variables.lane(length), part)


class TileCopier:
    """Copies tiles of a global matrix to LDS, with all threads. `place` rearranges the rows."""

    def __init__(
        self,
        group: Workgroup,
        source: GlobalMatrix,
        tile: LdsTile,
        place: Callable[[Scalar], Scalar] = lambda row: row,
    ) -> None:
        self._source, self._place = source, place
        per_thread = ceil_div(tile.rows * tile.chunks, group.size)
        # Narrower blocks keep more threads busy, but no load should be less than a word.
        self._width = width = min(source.max_width, _MAX_WIDTH if per_thread > 2 else 2)
        self.shared = SharedMatrix(group, tile, source.element, width)
        across = tile.rows // width
        blocks = across * tile.chunks
        self._blocks: list[tuple[Scalar, Scalar, Scalar | None]] = []
        for first in range(0, blocks, group.size):
            number = group.thread + first
            is_needed = below(number, blocks, first + group.size)
            number = number if is_needed is None else number.minimum(blocks - 1)
            if width > 1:
                self._blocks.append((number % across * width, number / across, is_needed))
            else:
                self._blocks.append((number / tile.chunks, number % tile.chunks, is_needed))
        # How many values `fetch` returns.
        self.pieces = len(self._blocks) * source.run // source.piece_length(width)

    def fetch(self, first_row: Bound, first_chunk: Bound) -> list[Scalar]:
        return [
            piece
            for row, chunk, _ in self._blocks
            for piece in self._source.fetch(row + first_row, chunk + first_chunk, self._width)
        ]

    def commit(self, fetched: Sequence[Scalar], first_chunk: Bound) -> None:
        count = self.pieces // len(self._blocks)
        for number, (row, chunk, is_needed) in enumerate(self._blocks):
            pieces = fetched[number * count : (number + 1) * count]
            chunks = self._source.finish(pieces, chunk + first_chunk, self._width)
            with guarded(is_needed):
                for offset, value in enumerate(chunks):
                    self.shared.write(self._place(row + offset), chunk, value)
