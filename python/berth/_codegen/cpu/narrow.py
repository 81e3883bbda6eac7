"""What products of bf16 and of integers share: a tile of `Dot`s, over factors stored in groups."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from ml_dtypes import bfloat16

from ..._ir.generic import loop
from ..._ir.layout import Packing
from ..._ir.types import i, itemsize
from ..._sizes import Shape, Size
from ..._weights import RECIPES, Recipe
from .base import Thread
from .blocks import Blocks
from .dots import Dot, DotTile, rounded_to_bfloats
from .loops import Steps, Stretch
from .patch import Patch
from .place import Place
from .product import ProductEmitter
from .scratch import Scratch
from .tile import Tile


def grouped(panels: np.ndarray, group: int) -> np.ndarray:
    """`[..., lane]` becomes `[step, lane, group]`, with a group of steps side by side."""
    return panels.reshape(-1, group, panels.shape[-1]).swapaxes(1, 2)


def _pack(array: np.ndarray, *parameters: int) -> np.ndarray:
    return grouped(RECIPES["panels"].pack(array.astype(bfloat16).view(np.int16), *parameters), 2)


def _nbytes(shape: Shape, _: int, *parameters: int) -> int:
    return RECIPES["panels"].nbytes(shape, 2, *parameters)


RECIPES["bfloat-pairs"] = Recipe(_pack, _nbytes)


class NarrowEmitter(ProductEmitter):
    """The patch holds the narrow factors, with the innermost summed loop contiguous."""

    @property
    @abstractmethod
    def dot(self) -> Dot: ...

    @property
    def weight_bytes(self) -> int:
        return itemsize(self.dot.factor)

    @property
    def extension(self) -> str | None:
        return self.dot.extension

    def has_groups_of(self, group: int) -> bool:
        """Whether the innermost summed loop has whole groups, and the weights can be packed."""
        *_, innermost = self.steps
        is_whole = self.steps[innermost] % group == 0
        return is_whole and loop(innermost) in self.contraction.lhs.access and self.can_pack

    @cached_property
    def tile(self) -> DotTile:
        # Like SSE's floats, a product that isn't added at once needs a register of its own.
        tile = Tile.for_columns(replace(self.machine, has_fma=bool(self.extension)), self.columns)
        unroll = 2 if self.machine.has_fma else 1  # more slows a tall tile down
        sizes = self.weight_bytes, itemsize(self.port(self.contraction.rhs).element)
        return DotTile(
            tile.height, tile.vectors, tile.lanes, unroll, self.dot.total, self.dot, *sizes
        )

    @property
    def depth(self) -> Size:
        return super().depth // self.dot.group

    def patch_for(self, blocks: Blocks) -> Patch:
        box, (*_, innermost) = {**blocks.box, **self.steps}, self.steps
        return Patch(self.contraction.lhs, self.lhs_layout, box, 2 * self.machine.lanes, innermost)

    @property
    def patch_bytes(self) -> int:
        return itemsize(self.dot.factor)

    def patch_place(self, scratch: Scratch) -> Place:
        return scratch.as_type("patch", i(self.dot.factor.width))

    def depth_runs(self) -> list[Stretch]:
        *outer, innermost = super().depth_runs()
        return [*outer, Stretch(innermost.extent // self.dot.group, self.dot.group)]


class BfloatEmitter(NarrowEmitter):
    name = "bf16-product"

    @cached_property
    def dot(self) -> Dot:
        return Dot.of_bfloats()

    @cached_property
    def packing(self) -> Packing | None:
        panels = super().packing
        return panels and Packing("bfloat-pairs", panels.parameters)

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        patch.stage(thread.evaluator, origin, self.patch_place(thread.scratch), rounded_to_bfloats)
