"""Reads an artifact of any format version, and checks every checksum."""

import errno
import io
import json
import struct
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..._errors import ArtifactError, OutOfMemoryError
from ..._plan import Code, aligned
from ..._version import __version__
from .. import codec
from ..blob import Blob, aligned_copy, checksum
from ..bundle import FORMAT_VERSION, Bundle
from ..files import describe_error, map_file, open_regular
from .manifest import (
    CHECKSUMS,
    LOCAL_HEADER,
    MANIFEST,
    PROGRAM,
    RUNTIME_ABI,
    WEIGHTS,
    Manifest,
    StoredCode,
)

HEADER_BYTES = 64

_ZIP_MAGIC = b"PK\x03\x04"
# What a damaged file can make `zipfile`, `json` or the codec raise.
_DAMAGE = (
    zipfile.BadZipFile,
    ValueError,
    LookupError,
    EOFError,
    RuntimeError,
    OverflowError,
    struct.error,
)


def has_artifact_header(head: bytes) -> bool:
    """Tells an artifact, which starts with its manifest, from a model and from other zip files."""
    return head.startswith(_ZIP_MAGIC) and head.startswith(MANIFEST.encode(), LOCAL_HEADER.size)


def load(source: Path | bytes) -> list[Bundle]:
    """One for each target. The weights of a file stay mapped from it."""
    name = "the data" if isinstance(source, bytes) else str(source)
    try:
        if isinstance(source, bytes):
            return _read(aligned_copy(source), name)
        with open_regular(source) as file:
            data = map_file(file)
        return _read(data, name)
    except OSError as error:
        kind = OutOfMemoryError if error.errno == errno.ENOMEM else ArtifactError
        raise kind(f"can't read {name}: {describe_error(error)}") from None
    except MemoryError:
        raise OutOfMemoryError(f"there is no room to read {name}") from None


class _MemoryFile(io.RawIOBase):
    """For `zipfile`. With it, no descriptor stays open, and no error of the system's is met."""

    def __init__(self, data: np.ndarray) -> None:
        self._data, self._position = data, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, len(self._data))[whence] + offset)
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self._data[self._position :][: None if count < 0 else count].tobytes()
        self._position += len(data)
        return data


def _read(data: np.ndarray, name: str) -> list[Bundle]:
    head = data[:HEADER_BYTES].tobytes()
    if head.startswith(b"version https://git-lfs"):
        raise ArtifactError(f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if not head.startswith(_ZIP_MAGIC):
        raise ArtifactError(f"{name} is not a Berth artifact; `berth compile` makes one")
    try:
        with zipfile.ZipFile(_MemoryFile(data)) as archive:
            return _Reader(archive, data, name).read()
    except _DAMAGE as error:
        raise ArtifactError(
            f"{name} is cut short or damaged ({error}); copy it or compile it again"
        ) from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, data: np.ndarray, name: str) -> None:
        self._archive, self._data, self._name = archive, data, name

    def read(self) -> list[Bundle]:
        if MANIFEST not in self._archive.namelist():
            raise ArtifactError(f"{self._name} is not a Berth artifact: it has no {MANIFEST}")
        fields = json.loads(self._member(MANIFEST).tobytes())
        self._check_version(fields, "format_version", FORMAT_VERSION)
        self._check_version(fields, "runtime_abi", RUNTIME_ABI)
        self._checksums = codec.decode(dict[str, str], json.loads(bytes(self._member(CHECKSUMS))))
        self._verified(MANIFEST)
        manifest = codec.decode(Manifest, fields)
        if manifest.format_version > 1:
            self._check_program()
        weights, compiled = self._weights(manifest), defaultdict(list)
        for variant, code in zip(manifest.variants, manifest.code, strict=True):
            compiled[code.target or manifest.target].append((variant, self._code(code)))
        return [
            Bundle(
                target,
                manifest.inputs,
                manifest.outputs,
                tuple(pairs),
                {w.key: weights[w.key] for variant, _ in pairs for w in variant.weights},
                manifest.metadata,
                manifest.format_version,
            )
            for target, pairs in compiled.items()
        ]

    def _check_program(self) -> None:
        """Python writes the same tables anew, but a file that loads here must load in C too."""
        data = self._member(PROGRAM)
        if xxhash.xxh64_intdigest(data[:-8].data) != int.from_bytes(data[-8:].data, "little"):
            raise ValueError(f"{PROGRAM} doesn't match its checksum")

    def _check_version(self, fields: Any, key: str, newest: int) -> None:
        if not isinstance(fields, dict):
            raise ValueError(f"{MANIFEST} is not an object")
        if fields[key] not in range(1, newest + 1):
            raise ArtifactError(
                f"{self._name} has {key} {fields[key]!r}, but Berth {__version__} reads versions "
                f"up to {newest}; compile the model again, or install {fields.get('producer')}"
            )

    def _member(self, name: str) -> np.ndarray:
        member = self._archive.getinfo(name)
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        lengths = LOCAL_HEADER.unpack_from(self._data.data, member.header_offset)
        start = member.header_offset + LOCAL_HEADER.size + sum(lengths)
        if not 0 <= start <= len(self._data) - member.file_size:
            raise ValueError(f"{name} ends early")
        return self._data[start : start + member.file_size]

    def _verified(self, name: str) -> bytes:
        data = self._member(name).tobytes()
        if checksum(data) != self._checksums[name]:
            raise ValueError(f"{name} doesn't match its checksum")
        return data

    def _code(self, stored: StoredCode) -> Code:
        modules = tuple(self._verified(name).decode() for name in stored.llvm_ir)
        return Code(self._verified(stored.binary), stored.cpu_features, modules)

    def _weights(self, manifest: Manifest) -> dict[str, Blob]:
        data, blobs = self._member(WEIGHTS), {}
        for place in dict.fromkeys(manifest.weights.values()):
            padded = data[place.offset : place.offset + aligned(place.nbytes)]
            blob = Blob.verified(padded[: place.nbytes], place.checksum)
            if not blob or padded[place.nbytes :].any():
                raise ValueError(f"the weight at byte {place.offset} doesn't match its checksum")
            blobs[place] = blob
        return {key: blobs[place] for key, place in manifest.weights.items()}
