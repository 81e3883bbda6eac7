"""Depthwise convolutions: products whose left-hand side differs from lane to lane."""

from collections.abc import Sequence
from functools import cached_property

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._sizes import Size, typical
from ..indexing import address
from .base import Thread
from .blocks import Block, Blocks
from .loops import Stretch, at_steps
from .patch import Patch
from .place import Place
from .product import ProductEmitter
from .tile import Tile

_PIXEL_BYTES = 32  # at least, in a panel
_HEIGHT, _MAX_UNROLL = 14, 8


class DepthwiseEmitter(ProductEmitter):
    """A task stages the patch of just its panel's channels, so the tiles test no bounds."""

    name = "depthwise"
    max_rows = 448  # a tall block has less overlap with its neighbours
    has_patch_per_panel = True

    def applies(self) -> bool:
        """Long contiguous lines of pixels are better left in the lanes, and not transposed."""
        lhs = self.contraction.lhs
        walk = address(self.port(lhs).layout, lhs.access)
        lines = (n for row, n in self.box(self.contraction.m).items() if walk.coefficient(row) == 1)
        return self.is_packed or all(typical(n) < 3 * self.machine.lanes for n in lines)

    @cached_property
    def steps(self) -> dict[int, Size]:
        return self.box(self.contraction.k)

    @cached_property
    def tile(self) -> Tile:
        """Neighbours in a line share most of their inputs, which LLVM then keeps in registers."""
        machine, (*_, along), (*_, tap) = self.machine, self.contraction.m, self.steps
        strides = (at.coefficient(along) for at in self.contraction.lhs.access if tap in at.loops)
        # With a stride, a wide window needs both the even and the odd inputs again.
        kept = 2 if sum(strides) not in (0, 1) and typical(self.steps[tap]) > 3 else 1
        vectors = max(_PIXEL_BYTES // machine.vector_bytes, 1)
        height = max((machine.registers // vectors - 3) // (1 + kept), 2)
        return Tile(min(height, _HEIGHT), vectors, machine.lanes, _MAX_UNROLL, machine.float_type)

    def multiply_block(
        self, thread: Thread, block: Block, panel: Linear, tiles: Sequence[Scalar]
    ) -> None:
        first_row = self.lhs(thread.evaluator, block.origin, thread.scratch)
        with block.each_line() as (line, inside):
            start = first_row + at_steps(Linear(self.lhs_walk.terms), inside)
            self.multiply_rows(thread, line, panel, (), start)

    def depth_runs(self) -> list[Stretch]:
        """Only the last loop is unrolled."""
        return [Stretch(extent, self.lhs_walk.coefficient(n)) for n, extent in self.steps.items()]

    def weight_prefetch(self, panel: Place, tile: Linear) -> None:
        return None

    def patch_for(self, blocks: Blocks) -> Patch:
        lhs, width = self.contraction.lhs, self.tile.width
        box = {**blocks.box, **self.steps, self.column: width}
        return Patch(lhs, self.lhs_layout, box, width, innermost=self.column)
