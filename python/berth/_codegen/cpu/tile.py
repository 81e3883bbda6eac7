"""The register tile: a few rows of a product, whose sums stay in vector registers throughout.

Each step loads one row of a *panel* of the right-hand side, and multiplies it with one broadcast
element per row of the left-hand side. So the left-hand side may have any strides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mlir import ir

from ..._ir.control import update_if
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant, fma
from ..._sizes import Size, ceil_div, known, multiple_of, product, typical
from ..indexing import Variables
from ..long_sums import sum_nest
from .loops import Stretch, keep_order, row_major, unrolled_fold
from .machine import Machine
from .place import Place
from .vectors import pieces

_IN_FLIGHT = 8  # independent sums that keep two FMA units with a latency of four busy
_MAX_HEIGHT = 8  # each row may need an address register
_LOOP_FMAS = 48  # enough to hide the cost of a loop; more only take longer to compile
# Only sums that may be longer than any layer's are taken in blocks, which costs a few percent.
LONGEST_PLAIN_SUM, _SUM_BLOCK = 1 << 15, 256


@dataclass(frozen=True)
class Tile:
    height: int
    vectors: int
    lanes: int
    max_unroll: int
    element: ir.Type  # of the sums

    @classmethod
    def of(cls, machine: Machine, vectors: int, max_height: int = _MAX_HEIGHT) -> Self:
        """The tallest that leaves registers for a row of the panel, a broadcast and a product."""
        spare = machine.registers - vectors - (1 if machine.has_fma else 2)
        height = min(spare // vectors, max_height)
        # SSE's instructions overwrite an operand, and unrolled, the copies for that would spill.
        max_unroll = min(ceil_div(_LOOP_FMAS, height * vectors), 4) if machine.has_fma else 1
        return cls(height, vectors, machine.lanes, max_unroll, machine.float_type)

    @classmethod
    def for_columns(
        cls, machine: Machine, columns: Size, choices: Sequence[int] = (1, 2, 3, 4)
    ) -> Self:
        """The usual tile, unless another number of vectors wastes clearly fewer lanes."""
        usual = machine.registers // 8

        def cost(tile: Tile) -> float:
            padded = ceil_div(max(typical(columns), 1), tile.width) * tile.width
            penalty = 1 if tile.vectors == usual else 1.2 if tile.vectors == 1 else 1.05
            return padded * penalty

        return min((cls.of(machine, n) for n in choices if n <= usual + 1), key=cost)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def row_size(self) -> int:
        """The elements of a panel that one step reads."""
        return self.width

    def pieces(self, variables: Variables) -> list[Linear]:
        """The columns of each of a row's totals."""
        return list(pieces(variables, self.width))

    def add_products(
        self, totals: Sequence[Scalar], rows: Sequence[Place], panel_row: Place
    ) -> list[Scalar]:
        """One step, with a total for each row and piece."""
        columns = [(panel_row + piece).load() for piece in self.pieces(panel_row.buffer.variables)]
        factors = ((row.load(), column) for row in rows for column in columns)
        return [
            self.multiply_add(*pair, total) for pair, total in zip(factors, totals, strict=True)
        ]

    def multiply_add(self, left: Scalar, right: Scalar, total: Scalar) -> Scalar:
        return fma(left, right, total)

    def unroll(self, steps: Size) -> int:
        """A divisor of `steps`, so that no loop is needed for a rest."""
        if isinstance(steps, int) and 0 < steps < 2 * self.max_unroll:
            return steps
        return max(n for n in range(1, self.max_unroll + 1) if multiple_of(steps) % n == 0)

    def for_height(self, height: int, usual_rows: Size) -> Self:
        """A low tile that only unusual sizes need isn't worth the time to compile it unrolled."""
        if height >= self.height - 1 or height in self.heights(max(typical(usual_rows), 1)):
            return self
        return replace(self, max_unroll=min(self.sets(height), self.max_unroll))

    def sets(self, height: int) -> int:
        """A low tile has too few sums to hide their latency, so several sets of them take turns."""
        return min(ceil_div(_IN_FLIGHT, height * self.vectors), self.height // height)

    def count(self, rows: Size) -> Size:
        return ceil_div(rows, self.height)

    def heights(self, rows: int) -> set[int]:
        """Of the tiles that cover the rows. A very low one would stall, so all are nearly equal."""
        count = ceil_div(rows, self.height)
        return {rows // count, ceil_div(rows, count)}


def multiply(
    tile: Tile,
    rows: Sequence[Place],
    depth: Sequence[Stretch],
    panel: Place,
    prefetch: Callable[[Linear, int], None] | None = None,
    streams: int = 1,
) -> dict[Linear, Scalar]:
    """The sums over the loops `depth` through the left-hand side, by their place in the tile.

    The panel's rows follow each other in the order of those loops. `prefetch(first, count)` is
    called once for every few steps. With several `streams`, parts of the last loop take turns.
    """
    variables, height = panel.buffer.variables, len(rows)
    innermost = depth[-1]
    unroll = streams if streams > 1 else tile.unroll(innermost.extent)
    pace, leap = (1, innermost.extent // unroll) if streams > 1 else (unroll, 1)
    loops = [*depth[:-1], Stretch(innermost.extent // unroll, innermost.stride * pace)]
    extents = [run.extent for run in loops]
    lanes = tile.pieces(variables)
    places = [piece + row * tile.width for row in range(height) for piece in lanes]
    count = len(places)

    def add_steps(steps: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
        first = row_major([*steps[:-1], steps[-1] * pace], [run.extent for run in depth])
        offset = sum((step * run.stride for step, run in zip(steps, loops, strict=True)), Linear())

        def add_step(index: Scalar, carried: list[Scalar]) -> list[Scalar]:
            keep_order()
            k = variables.variable(index, unroll) * leap
            shifted = [row + offset + k * innermost.stride for row in rows]
            panel_row = panel + (first + k) * tile.row_size
            return carried[count:] + tile.add_products(carried[:count], shifted, panel_row)

        if prefetch:
            prefetch(first, unroll)
        return unrolled_fold(unroll, totals, add_step)

    zeros = [constant(0, tile.element, variables.lanes(piece)) for piece in lanes]
    initial = zeros * height * tile.sets(height)
    if known(product(extents) * unroll <= LONGEST_PLAIN_SUM):
        totals = variables.fold(extents, initial, add_steps)
    else:
        totals = sum_nest(variables, extents, initial, add_steps, _SUM_BLOCK // unroll)
    return {at: sum(totals[n + count :: count], totals[n]) for n, at in enumerate(places)}


def add_to(sums: Place, totals: dict[Linear, Scalar], part: Linear) -> None:
    """Stores what `multiply` gave for a part of the depth, added to the parts before it."""
    values = [total.cast(sums.buffer.element) for total in totals.values()]

    def added() -> list[Scalar]:
        return [value + (sums + at).load() for at, value in zip(totals, values, strict=True)]

    if part.terms:
        values = update_if(sums.buffer.variables.value(part) > 0, values, added)
    for at, value in zip(totals, values, strict=True):
        (sums + at).store(value)
