"""The functions of `native/runtime/Python.cpp`."""

import ctypes
from functools import cache
from typing import Any

from .._errors import ArtifactError, DeviceError, Error, InputError, OutOfMemoryError
from .._native import load_library

_pointer, _bytes, _int, _size = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_size_t
# The result, then the arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "berth_last_error": (_bytes,),
    "berth_py_open_plan": (_int, _bytes, _size, _pointer),
    "berth_py_close_plan": (None, _pointer),
    "berth_py_bind": (_int, _bytes),
    "berth_py_enter": (_int, _pointer, ctypes.c_int64, _bytes, _pointer),
    "berth_py_run": (ctypes.c_int64, _bytes),
    "berth_py_check_status": (_int, _pointer, _pointer),
    "berth_py_open_pool": (_int, _int, _pointer),
    "berth_py_close_pool": (None, _pointer),
    "berth_py_open_library": (_int, _bytes, _size, _pointer),
    "berth_py_find_symbol": (_int, _pointer, _bytes, _pointer),
    "berth_py_close_library": (None, _pointer),
    "berth_py_cpu_features": (_bytes,),
    "berth_py_cpu_name": (_bytes,),
    "berth_py_why_unfit": (_bytes, _bytes, _size, _bytes),
    "berth_py_usable_cores": (_int, _pointer, _size, _bytes),
}
# By `berth_status`.
ERRORS = {1: InputError, 2: ArtifactError, 3: DeviceError, 4: OutOfMemoryError}


@cache
def library() -> ctypes.CDLL:
    loaded = load_library("runtime")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def last_message() -> str:
    return library().berth_last_error().decode(errors="replace")


def error(status: int) -> Error:
    """For the call that has just failed on this thread."""
    return ERRORS[status](last_message())


def pointer_from(function: str, *arguments: object) -> int:
    """Calls a function that gives a pointer through its last argument."""
    pointer = ctypes.c_void_p()
    if status := getattr(library(), function)(*arguments, ctypes.byref(pointer)):
        raise error(status)
    return pointer.value or 0
