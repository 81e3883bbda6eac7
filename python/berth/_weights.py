"""The bytes behind `berth.weight`, and the recipes that pack them for a kernel."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import xxhash

from ._tiles import TILES, pack_tiles, tiles_nbytes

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
        self._arrays: dict[str, np.ndarray] = {}

    def add(self, array: np.ndarray) -> str:
        flat = np.ascontiguousarray(array).reshape(-1)
        digest = xxhash.xxh3_128(flat.dtype.name.encode())
        digest.update(flat.view(np.uint8).data)
        key = digest.hexdigest()
        self._arrays.setdefault(key, flat)
        return key

    def arrays(self) -> Mapping[str, np.ndarray]:
        """Each one flat, by its key."""
        return self._arrays

    def view(
        self, key: str, start: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> np.ndarray:
        parts = [self._arrays[part] for part in stored_keys(key)]
        flat = np.concatenate(parts) if len(parts) > 1 else parts[0]
        # NumPy can't restride the element types that ml_dtypes adds.
        bits = flat.view(f"u{flat.itemsize}")[start:]
        byte_strides = [stride * flat.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(bits, shape, byte_strides).view(flat.dtype)


@dataclass(frozen=True)
class Recipe:
    """`pack(array, *parameters)` rearranges a weight; the result may be a strided view.

    `nbytes(shape, itemsize, *parameters)` is the size of what it returns.
    """

    pack: Callable[..., np.ndarray]
    nbytes: Callable[..., int]


# An emitter's module adds the recipes that it asks for.
RECIPES = {TILES: Recipe(pack_tiles, tiles_nbytes)}


@dataclass(frozen=True)
class PackedWeight:
    """A weight of a compiled variant. Packing waits until somebody lacks the bytes."""

    key: str
    nbytes: int
    pack: Callable[[], np.ndarray]  # its elements in row-major order; possibly a strided view
