"""Copies between strided matrices, with transposes done in registers."""

from typing import NamedTuple

from mlir.dialects import vector

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from .loops import each_vector
from .place import Place


class Matrix(NamedTuple):
    corner: Place
    row_stride: int
    column_stride: int

    def at(self, row: Linear, column: Linear) -> Place:
        return self.corner + row * self.row_stride + column * self.column_stride

    def from_row(self, row: Linear) -> "Matrix":
        return self._replace(corner=self.at(row, Linear()))

    def transposed(self) -> "Matrix":
        return Matrix(self.corner, self.column_stride, self.row_stride)


def copy_matrix(source: Matrix, target: Matrix, rows: int, columns: int, lanes: int) -> None:
    """The two must not overlap: the copy may store an element twice."""
    variables = source.corner.buffer.variables
    if target.column_stride != 1 and target.row_stride == 1:
        source, target, rows, columns = source.transposed(), target.transposed(), columns, rows
    side = 1 << (min(rows, columns, lanes).bit_length() - 1)
    if side == 1 or source.column_stride == 1 or source.row_stride != 1:
        with variables.loops(rows) as (row,):
            for column in each_vector(variables, columns, lanes):
                target.at(row, column).store(source.at(row, column).load())
        return

    def start(number: Linear, extent: int) -> Linear:
        """A ragged end is covered by a square that overlaps the one before it."""
        if extent % side == 0:
            return number * side
        return variables.variable(variables.value(number * side).minimum(extent - side))

    with variables.loops(-(-rows // side), -(-columns // side)) as (down, across):
        row, column, lane = start(down, rows), start(across, columns), variables.lane(side)
        square = [source.at(row + lane, column + n).load() for n in range(side)]
        for n, value in enumerate(_transposed(square)):
            target.at(row + n, column + lane).store(value)


def _transposed(square: list[Scalar]) -> list[Scalar]:
    """Swaps the off-diagonal blocks of every 2x2 grid of blocks, for each size of block."""
    side, values = len(square), [row.value for row in square]
    for block in (1 << bit for bit in range(side.bit_length() - 1)):
        upper = [side + n - block if n & block else n for n in range(side)]
        lower = [n + block for n in upper]
        for row in (n for n in range(side) if not n & block):
            pair = values[row], values[row + block]
            values[row], values[row + block] = (vector.shuffle(*pair, m) for m in (upper, lower))
    return list(map(Scalar, values))
