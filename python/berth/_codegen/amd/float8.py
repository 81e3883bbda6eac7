"""Feeds the fp8 matrix instructions with factors that are promised to be E4M3 numbers.

gfx942 knows only the FNUZ form, whose range is half as wide. Half of any such number fits that
exactly, so there both factors are halved and the total is multiplied by four.
"""

import ml_dtypes
import numpy as np
from mlir import ir
from mlir.dialects import rocdl

from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32, i
from ..indexing import assemble, extract


def is_float8(element: ir.Type) -> bool:
    return isinstance(element, ir.Float8E4M3FNType | ir.Float8E4M3FNUZType)


def factor_scale(element: ir.Type) -> float:
    """By which each factor is multiplied on its way into this type."""
    return 0.5 if isinstance(element, ir.Float8E4M3FNUZType) else 1


def as_e4m3(array: np.ndarray) -> np.ndarray:
    return array.astype(ml_dtypes.float8_e4m3fn)


def as_halved_fnuz(array: np.ndarray) -> np.ndarray:
    return (array / 2).astype(ml_dtypes.float8_e4m3fnuz)


def encoded(chunk: Scalar, element: ir.Type) -> Scalar:
    """Four to a word."""
    wide, words = (chunk * factor_scale(element)).cast(f32()), []
    for first in range(0, chunk.lanes or 1, 4):
        word = constant(0, i(32)).value
        for half in (0, 1):
            pair = (extract(wide, first + 2 * half + n).value for n in (0, 1))
            word = rocdl.cvt_pk_fp8_f32(i(32), *pair, word, bool(half))
        words.append(Scalar(word))
    return assemble(words)
