"""Splits the rows of a product, which several loops may number, into blocks for tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from ..._ir.control import Bound, as_index, counted, when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, select
from ..._sizes import Size, ceil_div, known, maximum, most, multiple_of, product
from ..indexing import Variables
from .loops import Box, Steps, each_width, opaque
from .tile import Tile

# A row's number times a divisor stays below 2 ** _SHIFT, so a product and a shift divide exactly.
_SHIFT = 40


def even_part(extent: Size, limit: Size) -> Size:
    """The size of as few parts as possible that have at most `limit`, and are nearly equal."""
    if limit == 1:
        return 1
    extent = maximum(extent, 1)
    return extent if known(extent <= limit) else ceil_div(extent, ceil_div(extent, limit))


def unravel(variables: Variables, row: Linear, box: Box) -> dict[int, Linear]:
    """A row's position, innermost loop first. What is contiguous cancels in an address."""
    steps: dict[int, Linear] = {}
    inner: Size = 1
    moving = [(loop, size) for loop, size in box.items() if size != 1]
    lines = row
    for loop, size in reversed(moving[1:]):
        inner *= size
        outer = variables.variable(variables.value(row) * ceil_div(1 << _SHIFT, inner) >> _SHIFT)
        steps[loop], lines = lines + outer * -size, outer
    return steps | {loop: lines for loop, _ in moving[:1]}


@dataclass(frozen=True)
class Blocks:
    """A block has `box[loop]` steps of each loop, and at most `limit` rows in all.

    At most one loop is cut, and the last block along it may be shorter. The loops inside that one
    are whole, and those outside have one step. Which one it is may depend on the run.
    """

    extents: Box
    box: Box
    limit: int

    @classmethod
    def of(cls, rows: Box, limit: int) -> Self:
        box: dict[int, Size] = {}
        inner: Size = 1
        for loop, extent in reversed([*rows.items()]):
            # The room comes from the inner extents, not from their parts, or its formula would
            # grow exponentially with the open loops. A part that is cut leaves room for 1.
            box = {loop: even_part(extent, maximum(limit // inner, 1))} | box
            inner *= maximum(extent, 1)
        return cls(rows, box, limit)

    @property
    def rows(self) -> Size:
        return product(self.box.values())

    @property
    def grid(self) -> tuple[Size, ...]:
        return tuple(ceil_div(self.extents[loop], size) for loop, size in self.box.items())

    @cached_property
    def possible_rows(self) -> set[int]:
        """Holds the number of rows of any block, in any run."""
        counts = {1}
        for loop, size in self.box.items():
            extent = self.extents[loop]
            if isinstance(size, int) and isinstance(extent, int):
                sizes = {size, extent % size or size}
            else:
                step = multiple_of(extent) if size == extent else 1
                sizes = {*range(step, min(most(size) or self.limit, self.limit) + 1, step)}
            counts = {count * n for count in counts for n in sizes if count * n <= self.limit}
        return counts


class TileRows(NamedTuple):
    """The rows of a block that one tile covers."""

    number: Linear
    first: Linear
    height: Scalar
    possible_heights: set[int]

    def each_height(self) -> Iterator[int]:
        """Yields inside a branch for each height, since a tile's code is unrolled by rows."""
        for height in sorted(self.possible_heights):
            with when(self.height.eq(height)):
                yield height


class Block:
    """The block at a position of `Blocks.grid`, in the code of a task."""

    def __init__(self, blocks: Blocks, variables: Variables, position: Sequence[Linear]) -> None:
        self.blocks, self.variables, self._position = blocks, variables, position
        self.origin: dict[int, Linear] = {}
        self.sizes: dict[int, Scalar] = {}
        rows = as_index(1)
        for (loop, size), number in zip(blocks.box.items(), position, strict=True):
            self.origin[loop] = number * size
            if blocks.extents[loop] % size == 0:
                self.sizes[loop] = as_index(size)
            else:
                rest = variables.value(number * -size + blocks.extents[loop])
                self.sizes[loop] = rest.minimum(size)
            rows *= self.sizes[loop]
        self._rows = rows.unsigned()

    def steps(self, row: Linear) -> Steps:
        return unravel(self.variables, row, self.blocks.box)

    @contextmanager
    def each_line(self) -> Iterator[tuple["Block", Steps]]:
        """Builds a loop over the lines along the last loop; gives each, and its place."""
        *_, (last, size) = self.blocks.box.items()
        lines = Blocks({last: self.blocks.extents[last]}, {last: size}, self.blocks.limit)
        with counted(0, (self._rows + (size - 1)) / size) as number:
            inside = {**self.steps(self.variables.variable(number) * size), last: Linear()}
            line = Block(lines, self.variables, self._position[-1:])
            line.origin = {n: at + inside.get(n, Linear()) for n, at in self.origin.items()}
            yield line, inside

    def each_length(self) -> Iterator[Size]:
        """Yields that of its lines, inside a branch for each possible one."""
        *_, (last, size) = self.blocks.box.items()
        return each_width(self.variables, self._position[-1], self.blocks.extents[last], size)

    @contextmanager
    def each_tile(
        self, tile: Tile, first: Bound = 0, stop: Scalar | None = None
    ) -> Iterator[TileRows]:
        """Builds a loop over the tiles or a range of them, the taller ones first."""
        count = (self._rows + (tile.height - 1)) / tile.height
        low, taller = self._rows / count, self._rows % count
        heights = {height for rows in self.blocks.possible_rows for height in tile.heights(rows)}
        with counted(first, count if stop is None else stop.minimum(count)) as number:
            row, height = (
                number * low + number.minimum(taller),
                select(number < taller, low + 1, low),
            )
            variable = self.variables.variable
            yield TileRows(variable(number), variable(opaque(row)), height, heights)

    @contextmanager
    def each_row(self, tile: TileRows | None = None) -> Iterator[tuple[Linear, Steps]]:
        """Builds a loop over the rows of the block or a tile; gives their number and position."""
        with counted(0, tile.height if tile else self._rows) as index:
            number = self.variables.variable(index)
            inside = self.steps(number + tile.first if tile else number)
            yield number, {n: at + inside.get(n, Linear()) for n, at in self.origin.items()}
