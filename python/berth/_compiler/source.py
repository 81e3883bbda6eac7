"""The model that the user gave, held so that a later compile sees the same bytes or none."""

import errno
import os
import sys
import time
import weakref
from pathlib import Path
from typing import Any

import xxhash

from .._errors import InputError, ModelError
from .._runtime.files import open_regular

_CHUNK_BYTES = 1 << 20
_ZEROS = bytes(_CHUNK_BYTES)
_KEEP_UP_TO_BYTES = 4 << 20  # such a model is read at once, so its file no longer matters
# A file that changes twice within one tick of its file system's clock keeps its times.
_CLOCK_TICK_NS = 2_000_000_000


def is_mlir(name: str) -> bool:
    return name.lower().endswith(".mlir")


class SourceChanged(ModelError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]} has changed since the model was opened, so no further shape can be "
            "compiled; open it again"
        )


class WatchedFile:
    """An open file and the hash of what it held when it was opened. Raises OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_regular(path)
        weakref.finalize(self, self._file.close)
        self._stamp = self._settled_stamp()
        self.digest = self._hash()

    @property
    def nbytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def is_at_path(self) -> bool:
        """Whether its path leads to it, or to an equal copy."""
        try:
            if os.path.samestat(os.stat(self.path), os.fstat(self._file.fileno())):
                return True
            return WatchedFile(self.path).digest == self.digest
        except OSError:
            return False

    def read(self) -> bytes:
        return b"".join(map(self._chunk, range(0, self.nbytes, _CHUNK_BYTES)))

    def check_unchanged(self) -> None:
        stamp = self._settled_stamp()
        if (stamp is None or stamp != self._stamp) and self._hash() != self.digest:
            raise SourceChanged(self.path)
        self._stamp = stamp

    def _settled_stamp(self) -> tuple[int, int, int] | None:
        """What any write would change, or None if the last one was too recent to be sure."""
        status = os.fstat(self._file.fileno())
        if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def _hash(self) -> str:
        """Leaves out chunks of zeros, so that the holes of a sparse file needn't be read."""
        nbytes = self.nbytes
        digest, position = xxhash.xxh3_128(b"%d" % nbytes), 0
        while (position := self._next_data(position)) < nbytes:
            if (chunk := self._chunk(position)) != _ZEROS[: len(chunk)]:
                digest.update(b":%d:" % position)
                digest.update(chunk)
            position += _CHUNK_BYTES
        return digest.hexdigest()

    def _next_data(self, position: int) -> int:
        try:
            return os.lseek(self._file.fileno(), position, os.SEEK_DATA) & -_CHUNK_BYTES
        except OSError as error:
            return sys.maxsize if error.errno == errno.ENXIO else position

    def _chunk(self, position: int) -> bytes:
        return os.pread(self._file.fileno(), _CHUNK_BYTES, position)


class ModelSource:
    """A path, bytes or an `onnx.ModelProto`."""

    def __init__(self, model: Any) -> None:
        self._file: WatchedFile | None = None
        self._external: list[WatchedFile] = []
        self._bytes: bytes | None = None
        self.path: Path | None = None
        if isinstance(model, str | os.PathLike):
            self.name, self.path = os.fsdecode(model), Path(os.fsdecode(model)).absolute()
            self._file = _watch(self.path, self.name)
            self.digest = self._file.digest
            if self._file.nbytes <= _KEEP_UP_TO_BYTES:
                self._bytes = self._file.read()
        else:
            self.name, self._bytes = "", _serialize(model)
        if self._bytes is not None:
            self.digest = xxhash.xxh3_128_hexdigest(self._bytes)
        self._needs_folder = self.path is not None

    def watch_external_files(self, paths: tuple[Path, ...]) -> None:
        self._external = [_watch(path, f"the external data {path}") for path in paths]
        self._needs_folder = bool(paths)
        if not paths and self._bytes is not None:
            self._file = None

    def digests(self) -> list[str]:
        """Of the model and of its external data."""
        return [self.digest, *(file.digest for file in self._external)]

    def contents(self) -> Path | bytes:
        """What the importer is to read. Call `check_unchanged` once it has."""
        if self._file and (self._needs_folder or self._file.is_at_path()):
            return self._file.path
        if self._bytes is not None:
            return self._bytes
        assert self._file
        return self._file.read()  # deleted or replaced, but still open

    def has_moved_on(self, contents: Path | bytes) -> bool:
        """Whether the path that `contents` gave now leads elsewhere, but the bytes are at hand."""
        is_by_path = isinstance(contents, Path) and not self._needs_folder
        return is_by_path and self._file is not None and not self._file.is_at_path()

    def check_unchanged(self, contents: Path | bytes) -> None:
        for file in [self._file, *self._external] if self._file else []:
            if isinstance(contents, Path) and not file.is_at_path():
                raise SourceChanged(file.path)
            file.check_unchanged()


def _watch(path: Path, name: str) -> WatchedFile:
    try:
        return WatchedFile(path)
    except OSError as error:
        raise ModelError(f"can't read {name}: {error.strerror}") from None


def _serialize(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if type(model).__name__ != "ModelProto":
        raise InputError(
            f"a model is a path, bytes or an onnx.ModelProto, not a {type(model).__name__}"
        )
    try:
        return model.SerializeToString()
    except Exception as error:  # protobuf's error for 2 GB differs between its implementations
        raise ModelError(
            f"can't serialize the model ({error}); save it with external data and pass its path"
        ) from None
