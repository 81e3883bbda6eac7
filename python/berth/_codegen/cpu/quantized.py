"""Products of quantised tensors, as integers. Nothing saturates, so the sums are exact."""

from functools import cached_property

import numpy as np

from ..._ir.contraction import integer_bits
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar
from ..._ir.types import i
from ..._sizes import Shape, known
from ..._weights import RECIPES, Recipe
from .base import Thread
from .dots import Dot
from .loops import Steps
from .machine import VNNI
from .narrow import NarrowEmitter, grouped
from .patch import Patch


def _pack(array: np.ndarray, group: int, size: int, *parameters: int) -> np.ndarray:
    return grouped(RECIPES["panels"].pack(array.astype(f"i{size}"), *parameters), group)


def _nbytes(shape: Shape, _: int, __: int, size: int, *parameters: int) -> int:
    return RECIPES["panels"].nbytes(shape, size, *parameters)


RECIPES["integer-groups"] = Recipe(_pack, _nbytes)


def _as_word(whole: Scalar) -> Scalar:
    """The addition leaves it in the low bits. LLVM would convert an f16 lane by lane."""
    if not whole.is_float:
        return whole.unsigned().cast(i(16))
    return (whole + 1.5 * 2**23).bitcast(i(32)).cast(i(16))


class WordEmitter(NarrowEmitter):
    """Multiplies pairs of i16. Weights that fit a byte are stored as bytes."""

    name = "quantized"

    def applies(self) -> bool:
        contraction = self.contraction
        left, right = (integer_bits(contraction, f) for f in (contraction.lhs, contraction.rhs))
        if not (left and right and self.machine.is_x86):
            return False
        fits = known(contraction.size(contraction.k) * (1 << (left + right - 2)) < 2**31)
        return fits and self.has_groups_of(self.dot.group)

    @cached_property
    def dot(self) -> Dot:
        return Dot.of_words(self.machine)

    @property
    def weight_bytes(self) -> int:
        bits = integer_bits(self.contraction, self.contraction.rhs)
        return 1 if bits and bits <= 8 else 2

    @cached_property
    def packing(self) -> Packing | None:
        panels = super().packing
        own = self.dot.group, self.weight_bytes
        return panels and Packing("integer-groups", (*own, *panels.parameters))

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        patch.stage(thread.evaluator, origin, self.patch_place(thread.scratch), _as_word)


class ByteEmitter(WordEmitter):
    """Multiplies unsigned bytes with signed ones, four to a lane."""

    @property
    def has_bytes(self) -> bool:
        return self.contraction.lhs.is_byte and self.weight_bytes == 1

    def applies(self) -> bool:
        return self.has_bytes and VNNI in self.machine.extensions and super().applies()

    @cached_property
    def dot(self) -> Dot:
        return Dot.of_bytes()

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        patch.stage(thread.evaluator, origin, self.patch_place(thread.scratch))
