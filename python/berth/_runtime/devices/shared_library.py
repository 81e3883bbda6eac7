"""Loads a shared library from its bytes, with no file on any disk."""

from .. import native


class SharedLibrary:
    def __init__(self, binary: bytes) -> None:
        self._handle = native.pointer_from("berth_py_open_library", binary, len(binary))

    def address(self, symbol: str) -> int:
        name = symbol.encode(errors="replace")
        return native.pointer_from("berth_py_find_symbol", self._handle, name)

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        native.library().berth_py_close_library(handle)
