"""Reads and writes `.berth` files. docs/artifacts.md describes the format."""

import io
import json
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._errors import ArtifactError
from .._plan import ALIGNMENT, Code, DeclaredTensor, Variant, aligned
from .._targets import kind_of
from .._version import __version__
from . import codec
from .blob import Blob, aligned_copy, checksum, chunks
from .bundle import FORMAT_VERSION, Bundle
from .files import map_file, open_regular, write_atomically

# Of the way that the runtime calls kernels; see `Entry` and `Launch`.
RUNTIME_ABI = 2
HEADER_BYTES = 64

_MANIFEST, _CHECKSUMS, _WEIGHTS = "manifest.json", "checksums.json", "weights.bin"
_ZIP_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra fields
_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD = 0xD935  # the extra field that Android's zipalign pads with
# What a damaged file can make `zipfile`, `json` or the codec raise.
_DAMAGE = (
    zipfile.BadZipFile,
    ValueError,
    LookupError,
    EOFError,
    RuntimeError,
    OverflowError,
    struct.error,
    OSError,
)


@dataclass(frozen=True)
class _StoredWeight:
    offset: int
    nbytes: int
    checksum: str


@dataclass(frozen=True)
class _StoredCode:
    binary: str  # these are names of members
    llvm_ir: tuple[str, ...]
    cpu_features: tuple[str, ...]


@dataclass(frozen=True)
class _Manifest:
    format_version: int
    runtime_abi: int
    producer: str
    target: str
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    variants: tuple[Variant, ...]
    code: tuple[_StoredCode, ...]  # one per variant
    weights: dict[str, _StoredWeight]


def save(bundle: Bundle, path: Path) -> None:
    try:
        destination = path.resolve()
        if destination.exists() and not destination.is_file():
            raise ArtifactError(f"can't write {path}: it is not a regular file")
        with write_atomically(destination, durable=True) as file:
            write(bundle, file)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArtifactError(f"can't write {path}: {getattr(error, 'strerror', error)}") from None


def write(bundle: Bundle, file: BinaryIO) -> None:
    members: dict[str, bytes] = {}
    code = tuple(
        _store_code(code, f"variant{number}", bundle.target, members)
        for number, (_, code) in enumerate(bundle.variants)
    )
    blobs = {blob.checksum: blob for blob in bundle.weights.values()}
    places, end = {}, 0
    for blob in blobs.values():
        places[blob.checksum] = _StoredWeight(end, blob.data.nbytes, blob.checksum)
        end += aligned(blob.data.nbytes)
    manifest = _Manifest(
        FORMAT_VERSION,
        RUNTIME_ABI,
        f"berth {__version__}",
        bundle.target,
        bundle.inputs,
        bundle.outputs,
        tuple(variant for variant, _ in bundle.variants),
        code,
        {key: places[blob.checksum] for key, blob in bundle.weights.items()},
    )
    members = {_MANIFEST: _json(codec.encode(manifest)), **members}
    members[_CHECKSUMS] = _json({name: checksum(data) for name, data in members.items()})
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(_member(name), data)
        with archive.open(_aligned_member(_WEIGHTS, file.tell()), "w", force_zip64=True) as weights:
            for blob in blobs.values():
                for chunk in chunks(blob.data):
                    weights.write(chunk.data)
                weights.write(bytes(-blob.data.nbytes % ALIGNMENT))


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _store_code(code: Code, stem: str, target: str, members: dict[str, bytes]) -> _StoredCode:
    binary = stem + kind_of(target).code_suffix
    modules = {f"{stem}.{number}.ll": text.encode() for number, text in enumerate(code.llvm_ir)}
    members.update({binary: code.binary, **modules})
    return _StoredCode(binary, tuple(modules), code.cpu_features)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980, so that equal programs give equal files
    member.external_attr = 0o644 << 16
    return member


def _aligned_member(name: str, position: int) -> zipfile.ZipInfo:
    member = _member(name)
    field = struct.Struct("<HHH")
    header_bytes = _LOCAL_HEADER.size + len(name) + field.size + _ZIP64_FIELD_BYTES
    padding = -(position + header_bytes) % ALIGNMENT
    member.extra = field.pack(_PADDING_FIELD, 2 + padding, ALIGNMENT) + bytes(padding)
    return member


def has_artifact_header(head: bytes) -> bool:
    """Tells an artifact, which starts with its manifest, from a model and from other zip files."""
    return head.startswith(_ZIP_MAGIC) and head.startswith(_MANIFEST.encode(), _LOCAL_HEADER.size)


def load(source: Path | bytes) -> Bundle:
    """Checks every checksum. The weights of a file stay mapped from it."""
    if isinstance(source, bytes):
        return _read(io.BytesIO(source), aligned_copy(source), "the data")
    try:
        with open_regular(source) as file:
            return _read(file, map_file(file), str(source))
    except OSError as error:
        raise ArtifactError(f"can't read {source}: {error.strerror}") from None


def _read(file: BinaryIO, data: np.ndarray, name: str) -> Bundle:
    head = data[:HEADER_BYTES].tobytes()
    if head.startswith(b"version https://git-lfs"):
        raise ArtifactError(f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if not head.startswith(_ZIP_MAGIC):
        raise ArtifactError(f"{name} is not a Berth artifact; `berth compile` makes one")
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive, data, name).read()
    except _DAMAGE as error:
        raise ArtifactError(
            f"{name} is cut short or damaged ({error}); copy it or compile it again"
        ) from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, data: np.ndarray, name: str) -> None:
        self._archive, self._data, self._name = archive, data, name

    def read(self) -> Bundle:
        if _MANIFEST not in self._archive.namelist():
            raise ArtifactError(f"{self._name} is not a Berth artifact: it has no {_MANIFEST}")
        fields = json.loads(self._member(_MANIFEST).tobytes())
        self._check_version(fields, "format_version", FORMAT_VERSION)
        self._check_version(fields, "runtime_abi", RUNTIME_ABI)
        self._checksums = codec.decode(dict[str, str], json.loads(bytes(self._member(_CHECKSUMS))))
        self._verified(_MANIFEST)
        manifest = codec.decode(_Manifest, fields)
        variants = tuple(zip(manifest.variants, map(self._code, manifest.code), strict=True))
        weights = self._weights(manifest)
        return Bundle(
            manifest.target,
            manifest.inputs,
            manifest.outputs,
            variants,
            weights,
            format_version=manifest.format_version,
        )

    def _check_version(self, fields: Any, key: str, newest: int) -> None:
        if not isinstance(fields, dict):
            raise ValueError(f"{_MANIFEST} is not an object")
        if fields[key] not in range(1, newest + 1):
            raise ArtifactError(
                f"{self._name} has {key} {fields[key]!r}, but Berth {__version__} reads versions "
                f"up to {newest}; compile the model again, or install {fields.get('producer')}"
            )

    def _member(self, name: str) -> np.ndarray:
        member = self._archive.getinfo(name)
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        lengths = _LOCAL_HEADER.unpack_from(self._data.data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if not 0 <= start <= len(self._data) - member.file_size:
            raise ValueError(f"{name} ends early")
        return self._data[start : start + member.file_size]

    def _verified(self, name: str) -> bytes:
        data = self._member(name).tobytes()
        if checksum(data) != self._checksums[name]:
            raise ValueError(f"{name} doesn't match its checksum")
        return data

    def _code(self, stored: _StoredCode) -> Code:
        modules = tuple(self._verified(name).decode() for name in stored.llvm_ir)
        return Code(self._verified(stored.binary), stored.cpu_features, modules)

    def _weights(self, manifest: _Manifest) -> dict[str, Blob]:
        data, blobs = self._member(_WEIGHTS), {}
        for place in dict.fromkeys(manifest.weights.values()):
            padded = data[place.offset : place.offset + aligned(place.nbytes)]
            blob = Blob.verified(padded[: place.nbytes], place.checksum)
            if not blob or padded[place.nbytes :].any():
                raise ValueError(f"the weight at byte {place.offset} doesn't match its checksum")
            blobs[place] = blob
        return {key: blobs[place] for key, place in manifest.weights.items()}
