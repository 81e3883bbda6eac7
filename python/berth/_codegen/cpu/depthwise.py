"""Depthwise convolutions: products whose left-hand side differs from lane to lane."""

from functools import cached_property

from ..._sizes import Size, typical
from ..indexing import address
from .blocks import Blocks
from .patch import Patch
from .product import ProductEmitter
from .tile import Tile


class DepthwiseEmitter(ProductEmitter):
    """A task stages the patch of just its panel's channels, so the tiles test no bounds."""

    name = "depthwise"
    max_rows = 224  # a tall block has less overlap with its neighbours
    has_patch_per_panel = True

    def applies(self) -> bool:
        """Long contiguous lines of pixels are better left in the lanes, and not transposed."""
        lhs = self.contraction.lhs
        walk = address(self.port(lhs).layout, lhs.access)
        lines = (n for row, n in self.box(self.contraction.m).items() if walk.coefficient(row) == 1)
        return self.is_packed or all(typical(n) < 3 * self.machine.lanes for n in lines)

    @cached_property
    def steps(self) -> dict[int, Size]:
        """Down the window first. Along it a tile's rows overlap, which LLVM would exploit by
        keeping more inputs in registers than there are."""
        return self.box(reversed(self.contraction.k))

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.columns, choices=(1, 2, 4))

    def patch_for(self, blocks: Blocks) -> Patch:
        lhs, width = self.contraction.lhs, self.tile.width
        box = {**blocks.box, **self.steps, self.column: width}
        return Patch(lhs, self.lhs_layout, box, width, innermost=self.column)
