"""The bytes behind `berth.weight`, and the recipes that pack them for a kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import xxhash

from ._tiles import TILES, Digit, pack_tiles, read_digits, tiles_nbytes

_JOINED = "+"


def joined_key(keys: Iterable[str]) -> str:
    """Stands for those arrays, laid end to end."""
    return _JOINED.join(keys)


def stored_keys(key: str) -> list[str]:
    """Undoes `joined_key`."""
    return key.split(_JOINED)


class WeightStore:
    """Row-major arrays, keyed by content. A mapped array stays mapped."""

    def __init__(self) -> None:
        self._arrays: dict[str, tuple[np.ndarray, np.dtype]] = {}

    def add(self, array: np.ndarray, dtype: np.dtype | None = None) -> str:
        """With `dtype` it stands for the array in that type, converted when it is read."""
        flat = np.ascontiguousarray(array).reshape(-1)
        dtype = flat.dtype if dtype is None else dtype
        digest = xxhash.xxh3_128(dtype.name.encode())
        digest.update(flat.view(np.uint8).data)
        key = digest.hexdigest()
        self._arrays.setdefault(key, (flat, dtype))
        return key

    def array(self, key: str) -> np.ndarray:
        flat, dtype = self._arrays[key]
        return flat.astype(dtype, copy=False)

    def arrays(self) -> dict[str, np.ndarray]:
        """Each one flat, by its key."""
        return {key: self.array(key) for key in self._arrays}

    def view(
        self, key: str, start: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> np.ndarray:
        parts = [self.array(part) for part in stored_keys(key)]
        flat = np.concatenate(parts) if len(parts) > 1 else parts[0]
        # NumPy can't restride the element types that ml_dtypes adds.
        bits = flat.view(f"u{flat.itemsize}")[start:]
        byte_strides = [stride * flat.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(bits, shape, byte_strides).view(flat.dtype)


@dataclass(frozen=True)
class Recipe:
    """`pack(array, *parameters)` rearranges a weight; the result may be a strided view.

    `nbytes(shape, itemsize, *parameters)` is the size of what it returns. If it only moves
    elements, `digits` with the same arguments may say where to.
    """

    pack: Callable[..., np.ndarray]
    nbytes: Callable[..., int]
    digits: Callable[..., list[Digit] | None] | None = None


# An emitter's module adds the recipes that it asks for.
RECIPES = {TILES: Recipe(pack_tiles, tiles_nbytes, lambda shape, size, *own: read_digits(own))}


@dataclass(frozen=True)
class PackedWeight:
    """A weight of a compiled variant. Packing waits until somebody lacks the bytes."""

    key: str
    nbytes: int
    pack: Callable[[], np.ndarray]  # its elements in row-major order; possibly a strided view
