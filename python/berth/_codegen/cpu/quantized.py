"""Products of quantised tensors, as integers. Nothing saturates, so the sums are exact."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from mlir.dialects import arith

from ..._ir.contraction import Contraction, Factor
from ..._ir.generic import Linear
from ..._ir.kernel import payload
from ..._ir.layout import Packing
from ..._ir.scalar import Scalar, constant
from ..._ir.types import i
from ..._sizes import Shape, Size, known, product
from ..._weights import RECIPES, Recipe
from .base import Thread
from .dots import Dot
from .loops import Steps
from .machine import VNNI
from .narrow import NarrowEmitter, grouped
from .patch import Patch
from .place import Place
from .scratch import Scratch
from .vectors import each_vector, reduce_vectors


def _promise(contraction: Contraction, factor: Factor, name: str) -> int | None:
    for op in payload(contraction.op):
        if isinstance(op, arith.ExtFOp) and name in op.attributes:
            source = contraction.op.inputs[op.operands[0].arg_number]
            if source == factor.tensor:
                return int(op.attributes[name].value)
    return None


def integer_bits(contraction: Contraction, factor: Factor) -> int | None:
    """The size of the signed integers that the factor's floats are promised to be."""
    return _promise(contraction, factor, "berth.integer_bits")


def _pack_pairs(array: np.ndarray, size: int, *parameters: int) -> np.ndarray:
    return grouped(RECIPES["panels"].pack(array.astype(f"i{size}"), *parameters), 2)


def _pairs_nbytes(shape: Shape, _: int, size: int, *parameters: int) -> int:
    return RECIPES["panels"].nbytes(shape, size, *parameters)


def _pack_quads(array: np.ndarray, depth: int, width: int, *parameters: int) -> np.ndarray:
    """After its bytes each panel has one more row: the sums of its columns, as i32."""
    panels = RECIPES["panels"].pack(array.astype(np.int8), width, *parameters)
    panels = panels.reshape(-1, depth, width)
    rows = np.ascontiguousarray(grouped(panels, 4)).view(np.int32).reshape(len(panels), -1, width)
    return np.concatenate([rows, panels.sum(1, np.int32, keepdims=True)], 1)


def _quads_nbytes(shape: Shape, _: int, depth: int, *parameters: int) -> int:
    return RECIPES["panels"].nbytes(shape, 1, *parameters) // depth * (depth + 4)


RECIPES["pairs"] = Recipe(_pack_pairs, _pairs_nbytes)
RECIPES["quads"] = Recipe(_pack_quads, _quads_nbytes)


def _as_word(whole: Scalar) -> Scalar:
    """The addition leaves it in the low bits. LLVM would convert an f16 lane by lane."""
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
        return panels and Packing("pairs", (self.weight_bytes, *panels.parameters))

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        patch.stage(thread.evaluator, origin, thread.scratch.as_type("patch", i(16)), _as_word)


class ByteEmitter(WordEmitter):
    """Multiplies unsigned bytes with signed ones, four to a lane.

    The patch is staged less its least element. The sums start from what that takes away: the least
    element times the sum of each column's weights.
    """

    def applies(self) -> bool:
        span = _promise(self.contraction, self.contraction.lhs, "berth.integer_span")
        has_bytes = span is not None and span <= 255 and self.weight_bytes == 1
        return has_bytes and VNNI in self.machine.extensions and super().applies()

    @cached_property
    def dot(self) -> Dot:
        return Dot.of_bytes()

    @cached_property
    def packing(self) -> Packing | None:
        pairs, depth = super().packing, int(product(self.steps.values()))
        return pairs and Packing("quads", (depth, *pairs.parameters[1:]))

    @property
    def panel_size(self) -> Size:
        return super().panel_size + self.tile.row_size

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"least": 1, **super().scratch_sizes}

    def patch_place(self, scratch: Scratch) -> Place:
        return scratch.as_type("patch", i(8))

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        """As i16 first. The bytes then take their place, from the front."""
        evaluator, scratch = thread
        words, lanes = scratch.as_type("patch", i(16)), 2 * self.machine.lanes
        super().stage_patch(thread, patch, origin)

        def lower(at: Sequence[Linear], least: Scalar) -> Scalar:
            return (words + at[0]).load().minimum(least)

        least = reduce_vectors(
            evaluator, [patch.size], lanes, constant(0, i(16)), Scalar.minimum, lower
        )
        scratch.as_type("least", i(32)).store(least)
        for at in each_vector(evaluator, patch.size, lanes):
            (self.patch_place(scratch) + at).store((words + at).load() - least)

    def first_sums(self, scratch: Scratch, panel: Place) -> list[Scalar]:
        least = scratch.as_type("least", i(32)).load()
        columns = self.tile.load_row(panel + self.depth * self.tile.row_size, i(32))
        return [column * least for column in columns]
