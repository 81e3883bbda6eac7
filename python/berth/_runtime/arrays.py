"""The host arrays of a run."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import OutOfMemoryError
from .._plan import ALIGNMENT
from .device_tensor import AnyTensor, DeviceTensor

# Kernels keep temporaries in outputs, and a vector that straddles two cache lines is slow.
_ALIGN_FROM_BYTES = 16 << 10

_first_byte: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer


def address_of(array: AnyTensor) -> int:
    if isinstance(array, DeviceTensor):
        return array.address
    try:
        return ctypes.addressof(_first_byte(array))  # a third of the cost of `array.ctypes`
    except (TypeError, ValueError):  # read-only, or of a type that has no buffer
        return array.ctypes.data


def new_output(shape: tuple[int, ...], dtype: np.dtype, nbytes: int) -> np.ndarray:
    try:
        if nbytes < _ALIGN_FROM_BYTES:
            return np.empty(shape, dtype)
        padded = np.empty(nbytes + ALIGNMENT, np.uint8)
    except ValueError as error:
        raise OutOfMemoryError(f"there is no array of the shape {list(shape)}: {error}") from None
    return np.ndarray(shape, dtype, padded, -address_of(padded) % ALIGNMENT)
