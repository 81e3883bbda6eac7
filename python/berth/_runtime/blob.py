"""The bytes of a packed weight."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from .._plan import ALIGNMENT
from .devices.host import aligned_bytes
from .files import drop_pages

_CHUNK_BYTES = 4 << 20


def chunks(data: np.ndarray) -> Iterator[np.ndarray]:
    """Walks over bytes without leaving those of a mapped file resident."""
    for start in range(0, data.nbytes, _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        yield chunk
        drop_pages(chunk)


def checksum(data: np.ndarray | bytes) -> str:
    if isinstance(data, bytes):
        return xxhash.xxh3_128_hexdigest(data)
    digest = xxhash.xxh3_128()
    for chunk in chunks(data):
        digest.update(chunk.data)
    return digest.hexdigest()


def aligned_copy(data: np.ndarray | bytes) -> np.ndarray:
    copy = aligned_bytes(len(data))
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


@dataclass(frozen=True, eq=False)
class Blob:
    """Read-only bytes at a multiple of ALIGNMENT. Blobs with one checksum are interchangeable."""

    data: np.ndarray
    checksum: str

    @classmethod
    def verified(cls, data: np.ndarray, expected: str) -> "Blob | None":
        if checksum(data) != expected:
            return None
        return cls(aligned_copy(data) if data.ctypes.data % ALIGNMENT else data, expected)
