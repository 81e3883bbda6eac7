"""Loads a shared library from its bytes, with no file on any disk."""

import ctypes
import itertools
import os

from ..._errors import ArtifactError, DeviceError

_libc = ctypes.CDLL(None)
_libc.dlopen.argtypes, _libc.dlopen.restype = [ctypes.c_char_p, ctypes.c_int], ctypes.c_void_p
_libc.dlsym.argtypes, _libc.dlsym.restype = [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_void_p
_libc.dlclose.argtypes = [ctypes.c_void_p]
_libc.dlerror.restype = ctypes.c_char_p
# Looking a function up clears the last error, so none may be looked up late.
_last_error = _libc.dlerror

_loads = itertools.count()


def _unused_path(descriptor: int) -> bytes:
    """`dlopen` returns the library that it has for a path, and descriptors are used again.

    So each load spells the folder in its own way, with its number's bits as "/." and "/".
    """
    bits = "".join("/." if bit == "1" else "/" for bit in f"{next(_loads):b}")
    return f"/proc/self/fd{bits}/{descriptor}".encode()


class SharedLibrary:
    def __init__(self, binary: bytes) -> None:
        self._handle = None
        if not binary:  # a program with only empty outputs has no kernels
            return
        try:
            with open(os.memfd_create("berth-kernels"), "wb") as file:
                file.write(binary)
                file.flush()
                self._handle = _libc.dlopen(_unused_path(file.fileno()), os.RTLD_NOW)
                reason = None if self._handle else _last_error()
        except OSError as error:
            raise DeviceError(f"can't load compiled code: {error.strerror}") from None
        if not self._handle:
            detail = (reason or b"").decode(errors="replace").partition(": ")[2]
            raise ArtifactError(f"the compiled code doesn't load on this machine: {detail}")

    def address(self, symbol: str) -> int:
        found = self._handle and _libc.dlsym(self._handle, symbol.encode())
        if not found:
            raise ArtifactError(f"the compiled code lacks the function {symbol!r}")
        return found

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            _libc.dlclose(handle)
