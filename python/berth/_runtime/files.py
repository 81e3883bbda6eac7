"""Reading files by mapping them, and writing them so that no reader sees a part."""

import ctypes
import errno
import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_pointer, _size, _int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.mmap.argtypes = [_pointer, _size, _int, _int, _int, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [_pointer, _size]
_libc.madvise.argtypes = [_pointer, _size, _int]


def open_regular(path: Path) -> BinaryIO:
    """Refuses a pipe or a device, which might never end, without waiting for it."""
    try:
        file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    except ValueError as error:
        raise OSError(errno.EINVAL, str(error)) from None
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "it is not a regular file")
    return file


def describe_error(error: OSError) -> str:
    """With the limit to raise, if one was met."""
    advice = {
        errno.EMFILE: "; close some, or raise the limit (ulimit -n)",
        errno.ENOMEM: "; free some, or raise the limit on address space (ulimit -v)",
    }
    return f"{error.strerror}{advice.get(error.errno or 0, '')}"


class _Mapping:
    """Python's own `mmap` keeps a descriptor open, and a model has hundreds of weights."""

    def __init__(self, address: int, nbytes: int) -> None:
        self._address, self._nbytes, self._unmap = address, nbytes, _libc.munmap
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, True),
        }

    def __del__(self) -> None:
        self._unmap(self._address, self._nbytes)


def map_file(file: BinaryIO) -> np.ndarray:
    """The file's bytes, read-only. They stay mapped while a view of them is alive."""
    nbytes = os.fstat(file.fileno()).st_size
    if not nbytes:
        return np.empty(0, np.uint8)
    address = _libc.mmap(None, nbytes, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return np.asarray(_Mapping(address, nbytes))


def drop_pages(view: np.ndarray) -> None:
    """If the bytes are a mapped file's, they stop being resident until they are read again."""
    owner = view.base.base if isinstance(view.base, np.ndarray) else view.base
    if isinstance(owner, _Mapping):
        into_page = view.ctypes.data % mmap.PAGESIZE
        _libc.madvise(view.ctypes.data - into_page, view.nbytes + into_page, mmap.MADV_DONTNEED)


@contextmanager
def write_atomically(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """The file replaces `path` if the block ends well. `durable` waits for the disk first."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        unnamed = _open_unnamed(path.parent)
        with unnamed or open(partial, "xb") as file:
            _keep_access(path, file.fileno())
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if unnamed:
                # Python follows the link in /proc only if it is given some descriptor too.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def _keep_access(replaced: Path, descriptor: int) -> None:
    """The new file gets the old one's mode and, as far as this user may give it, its owner."""
    with suppress(OSError):
        old = os.stat(replaced)
        for owner in (old.st_uid, -1):
            with suppress(OSError):
                os.fchown(descriptor, owner, old.st_gid)
        os.fchmod(descriptor, old.st_mode & 0o777)


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """A file that even a killed process doesn't leave behind, if the file system has such."""
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None
