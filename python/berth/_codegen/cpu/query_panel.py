"""Arrays in scratch whose rows have one lane for each query of a panel."""

from dataclasses import dataclass

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32
from ..._sizes import Size
from ..evaluator import Evaluator
from .loops import provided
from .matrix import Matrix, copy_matrix
from .place import Place
from .scratch import Scratch
from .tile import Tile


@dataclass(frozen=True)
class QueryPanel:
    """It has `count` queries from `first` on. They may be fewer than the tile is wide."""

    evaluator: Evaluator
    scratch: Scratch
    tile: Tile
    first: Linear
    count: Size

    def row(self, array: str, number: Linear) -> Place:
        width = self.tile.width
        return self.scratch[array] + number * width + self.evaluator.lane(width)

    def splat(self, value: float) -> list[Scalar]:
        return [constant(value, f32(), self.tile.width)]

    def clear(self, array: str, rows: Size) -> None:
        with self.evaluator.loops(rows) as (number,):
            self.row(array, number).store(constant(0, f32()))

    def read(self, array: str, source: Matrix, size: Size) -> None:
        """Transposes a matrix that has a row of `size` elements for each query."""
        for _ in provided(self.count < self.tile.width):
            self.clear(array, size)
        copy_matrix(source, self._transposed(array), self.count, size, self.tile.lanes)

    def write(self, array: str, target: Matrix, size: Size) -> None:
        copy_matrix(self._transposed(array), target, self.count, size, self.tile.lanes)

    def _transposed(self, array: str) -> Matrix:
        return Matrix(self.scratch[array], 1, self.tile.width)
