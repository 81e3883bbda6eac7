"""The compile cache on disk.

Each entry is one file that is named by a hash, written atomically and ends in its own checksum. So
processes need no lock, a kill or a power cut leaves nothing that would be trusted, and any entry
may be deleted at any time.
"""

import errno
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from .._errors import InputError, OutOfMemoryError
from .._runtime.blob import Blob, checksum
from .._runtime.files import map_file, write_atomically

DEFAULT_LIMIT_BYTES = 10 << 30
# As in GNU's tools: G and GiB count in 1024s, and GB in thousands.
_SIZE = re.compile(r"(?P<number>\d{1,20}(\.\d+)?)\s*(?P<prefix>[kmgt])?(?P<unit>i?b?)")
_CHECKSUM_BYTES = 32
_MAP_FROM_BYTES = 64 << 10  # a process may have only so many mappings
# Nothing else is ever deleted, wherever the user points the cache.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.[a-z]+|\.[0-9a-f]{16}\.partial")

# By folder: the bytes that this process may add before it counts the entries again.
_allowances: dict[Path, int] = {}


def cache_folder() -> Path:
    if folder := os.environ.get("BERTH_CACHE_DIR"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "berth")


def cache_limit() -> int:
    text = os.environ.get("BERTH_CACHE_MAX_BYTES") or str(DEFAULT_LIMIT_BYTES)
    if not (size := _SIZE.fullmatch(text.strip().lower())):
        raise InputError(
            f"BERTH_CACHE_MAX_BYTES must be a size such as 10G, 500MB or 4096, not {text!r}"
        )
    base = 1000 if size["unit"] == "b" else 1024
    return int(float(size["number"]) * base ** " kmgt".index(size["prefix"] or " "))


def entry_name(kind: str, *key: object) -> str:
    return f"{checksum(ascii(key).encode())}.{kind}"


class Cache:
    """Reading gives None for an entry that is absent or damaged. Writing raises OSError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_writable(self) -> bool:
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.path.isdir(self.folder) and os.access(self.folder, os.W_OK | os.X_OK)

    def touch(self, name: str) -> bool:
        """Marks an entry as used just now, and says whether it exists."""
        try:
            os.utime(self.folder / name)
        except OSError:
            return False
        return True

    def write(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        digest = xxhash.xxh3_128()
        with write_atomically(self.folder / name) as file:
            for part in parts:
                digest.update(part)
                file.write(part)
            file.write(digest.hexdigest().encode())

    def read(self, name: str) -> Blob | None:
        try:
            with open(self.folder / name, "rb") as file:
                is_large = os.fstat(file.fileno()).st_size >= _MAP_FROM_BYTES
                data = map_file(file) if is_large else np.frombuffer(file.read(), np.uint8)
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise OutOfMemoryError(f"there is no room to map {self.folder / name}") from None
            return None
        expected = data[-_CHECKSUM_BYTES:].tobytes().decode("latin-1")
        blob = Blob.verified(data[:-_CHECKSUM_BYTES], expected)
        if blob:
            self.touch(name)
        else:
            self._delete(name)
        return blob

    def get(self, name: str) -> Any:
        blob = self.read(name)
        return blob and pickle.loads(blob.data.data)

    def put(self, name: str, value: object) -> None:
        """Does nothing if the folder can't take it."""
        data = pickle.dumps(value)
        with suppress(OSError):
            self.write(name, [data])
        self.note_growth(len(data) + _CHECKSUM_BYTES)

    def size(self) -> int:
        return sum(nbytes for _, nbytes, _ in self._entries())

    def note_growth(self, nbytes: int) -> None:
        """Keeps the cache within its limit, by deleting the entries that were used longest ago."""
        limit = cache_limit()
        # Other processes add entries too, so count again long before this one could fill it.
        allowance = min(_allowances.get(self.folder, 0), limit // 16) - nbytes
        if allowance < 0:
            entries = sorted(self._entries(), reverse=True)
            total = sum(size for _, size, _ in entries)
            goal = limit if total <= limit else limit - limit // 8
            while total > goal:
                _, size, name = entries.pop()
                self._delete(name)
                total -= size
            allowance = limit - total
        _allowances[self.folder] = allowance

    def _entries(self) -> Iterator[tuple[int, int, str]]:
        with suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                if _ENTRY_NAME.fullmatch(entry.name):
                    with suppress(OSError):
                        status = entry.stat()
                        yield status.st_mtime_ns, status.st_size, entry.name

    def _delete(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self.folder / name)
