"""Copies between strided matrices, with transposes done in registers."""

from collections.abc import Sequence
from typing import NamedTuple

from mlir.dialects import vector

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._sizes import Size, ceil_div, minimum, most
from .loops import provided
from .place import Place
from .vectors import each_vector


class Matrix(NamedTuple):
    corner: Place
    row_stride: Size
    column_stride: Size

    def at(self, row: Linear, column: Linear) -> Place:
        return self.corner + row * self.row_stride + column * self.column_stride

    def from_row(self, row: Linear) -> "Matrix":
        return self._replace(corner=self.at(row, Linear()))

    def transposed(self) -> "Matrix":
        return Matrix(self.corner, self.column_stride, self.row_stride)


def copy_matrix(source: Matrix, target: Matrix, rows: Size, columns: Size, lanes: int) -> None:
    """The two must not overlap: the copy may store an element twice."""
    variables = source.corner.buffer.variables
    if target.column_stride != 1 and target.row_stride == 1:
        source, target, rows, columns = source.transposed(), target.transposed(), columns, rows
    shorter = minimum(rows, columns)
    side = 1 << ((most(minimum(shorter, lanes)) or 1).bit_length() - 1)
    if side == 1 or source.column_stride == 1 or source.row_stride != 1:
        with variables.loops(rows) as (row,):
            for column in each_vector(variables, columns, lanes):
                target.at(row, column).store(source.at(row, column).load())
        return
    for _ in provided(shorter >= side):
        copy_squares([source], target, rows, columns, side)
    for _ in provided(shorter < side):
        with variables.loops(rows, columns) as (row, column):
            target.at(row, column).store(source.at(row, column).load())


def copy_squares(
    sources: Sequence[Matrix], target: Matrix, rows: Size, columns: Size, side: int
) -> None:
    """The sources take turns in the target's columns. Together they must fill a square."""
    variables, count = target.corner.buffer.variables, len(sources)
    width = side // count

    def start(number: Linear, extent: Size, size: int) -> Linear:
        """A ragged end is covered by a square that overlaps the one before it."""
        if extent % size == 0:
            return number * size
        return variables.variable(variables.value(number * size).minimum(extent - size))

    with variables.loops(ceil_div(rows, side), ceil_div(columns, width)) as (down, across):
        row, column = start(down, rows, side), start(across, columns, width)
        lane = variables.lane(side)
        square = [each.at(row + lane, column + n).load() for n in range(width) for each in sources]
        for n, value in enumerate(_transposed(square)):
            target.at(row + n, column * count + lane).store(value)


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
