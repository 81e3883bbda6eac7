"""Stores an f32 weight in 16 bits where that loses nothing, as for a model trained in bf16."""

import numpy as np

from .constants import compact, materialize
from .dtypes import BFLOAT16, FLOAT16, FLOAT32
from .sizing import active_solver
from .tensor import Tensor, from_ssa

_FEWEST_ELEMENTS = 4096  # a smaller weight stays in the cache anyway
_CHUNK = 1 << 16


def halved(weight: Tensor) -> Tensor:
    """The same values, perhaps in a narrower type. It is no constant then, so nothing folds."""
    if weight.array is None or weight.dtype != FLOAT32 or active_solver().is_draft:
        return weight
    stored = compact(weight.array)
    if stored.size < _FEWEST_ELEMENTS or weight.uniform is not None:
        return weight
    for dtype in (BFLOAT16, FLOAT16):
        if _is_exact(stored, dtype):
            return from_ssa(materialize(weight.array, weight.shape, dtype), dtype)
    return weight


def _is_exact(array: np.ndarray, dtype: np.dtype) -> bool:
    """Most weights fail in their first chunk."""
    chunks = np.nditer(array, ["external_loop", "buffered"], buffersize=_CHUNK)
    with np.errstate(all="ignore"):
        return all(_survives(np.asarray(chunk), dtype) for chunk in chunks)


def _survives(chunk: np.ndarray, dtype: np.dtype) -> bool:
    if dtype == BFLOAT16:  # much quicker than converting
        return not np.bitwise_or.reduce(chunk.view(np.uint32)) & 0xFFFF
    return np.array_equal(chunk.astype(dtype).astype(FLOAT32), chunk)
