"""Writes an artifact."""

import json
import struct
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from ..._errors import ArtifactError
from ..._plan import ALIGNMENT, Code, aligned
from ..._targets import kind_of
from ..._version import __version__
from .. import codec
from ..blob import Blob, checksum, chunks
from ..bundle import FORMAT_VERSION, Bundle
from ..files import write_atomically
from .flat_program import flat_program
from .manifest import (
    CHECKSUMS,
    LOCAL_HEADER,
    MANIFEST,
    PROGRAM,
    RUNTIME_ABI,
    WEIGHTS,
    Manifest,
    StoredCode,
    StoredWeight,
)

_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD = 0xD935  # the extra field that Android's zipalign pads with


def save(bundles: Sequence[Bundle], path: Path) -> None:
    try:
        destination = path.resolve()
        if destination.exists() and not destination.is_file():
            raise ArtifactError(f"can't write {path}: it is not a regular file")
        with write_atomically(destination, durable=True) as file:
            write(bundles, file)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArtifactError(f"can't write {path}: {getattr(error, 'strerror', error)}") from None


def write(bundles: Sequence[Bundle], file: BinaryIO) -> None:
    """The bundles are one model's, for different targets."""
    members: dict[str, bytes] = {}
    compiled = [(bundle.target, *pair) for bundle in bundles for pair in bundle.variants]
    stored_code = tuple(
        _store_code(code, f"variant{number}", target, members)
        for number, (target, _, code) in enumerate(compiled)
    )
    weights = {key: blob for bundle in bundles for key, blob in bundle.weights.items()}
    blobs = {blob.checksum: blob for blob in weights.values()}
    places, end = {}, 0
    for blob in blobs.values():
        places[blob.checksum] = StoredWeight(end, blob.data.nbytes, blob.checksum)
        end += aligned(blob.data.nbytes)
    manifest = Manifest(
        FORMAT_VERSION,
        RUNTIME_ABI,
        f"berth {__version__}",
        ",".join(bundle.target for bundle in bundles),
        bundles[0].inputs,
        bundles[0].outputs,
        tuple(variant for _, variant, _ in compiled),
        stored_code,
        {key: places[blob.checksum] for key, blob in weights.items()},
        bundles[0].metadata,
    )
    members = {MANIFEST: _json(codec.encode(manifest)), **members}
    members[CHECKSUMS] = _json({name: checksum(data) for name, data in members.items()})
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(_member(name), data)
        digests = {name: xxhash.xxh64_intdigest(data) for name, data in members.items()}
        digests[WEIGHTS] = _write_weights(archive, file.tell(), blobs.values())
        archive.writestr(_member(PROGRAM), flat_program(manifest, digests))


def _write_weights(archive: zipfile.ZipFile, position: int, blobs: Iterable[Blob]) -> int:
    digest = xxhash.xxh64()
    with archive.open(_aligned_member(WEIGHTS, position), "w", force_zip64=True) as member:
        for blob in blobs:
            for chunk in chunks(blob.data):
                member.write(chunk.data)
                digest.update(chunk.data)
            member.write(padding := bytes(-blob.data.nbytes % ALIGNMENT))
            digest.update(padding)
    return digest.intdigest()


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _store_code(code: Code, stem: str, target: str, members: dict[str, bytes]) -> StoredCode:
    binary = stem + kind_of(target).code_suffix
    modules = {f"{stem}.{number}.ll": text.encode() for number, text in enumerate(code.llvm_ir)}
    members.update({binary: code.binary, **modules})
    return StoredCode(binary, tuple(modules), code.cpu_features, target)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980, so that equal programs give equal files
    member.external_attr = 0o644 << 16
    return member


def _aligned_member(name: str, position: int) -> zipfile.ZipInfo:
    member = _member(name)
    field = struct.Struct("<HHH")
    header_bytes = LOCAL_HEADER.size + len(name) + field.size + _ZIP64_FIELD_BYTES
    padding = -(position + header_bytes) % ALIGNMENT
    member.extra = field.pack(_PADDING_FIELD, 2 + padding, ALIGNMENT) + bytes(padding)
    return member
