"""Reads DLPack tensors, including those of the element types that NumPy's own reader refuses."""

import ctypes
from typing import Any

import numpy as np

from .dtypes import numpy_dtype

_UNSIGNED = 1
# By `DLDataTypeCode`.
EXTRA_TYPES = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}
# By a capsule's name: how many bytes into its struct the tensor lies.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_TYPE_CODE_OFFSET = 20

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> np.ndarray:
    """A view of the tensor's memory."""
    relabelled = _Relabelled(tensor)
    array = np.from_dlpack(relabelled)
    if not relabelled.is_versioned:
        array = np.asarray(_Writable(array))
    return array.view(numpy_dtype(relabelled.dtype)) if relabelled.dtype else array


def tensor_address(capsule: object) -> int:
    """Of its `DLTensor`, which is there for as long as the capsule is."""
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise BufferError("its __dlpack__ gave no fresh DLPack capsule")
    return _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]


def type_code(capsule: object) -> ctypes.c_uint8:
    """The field itself."""
    return ctypes.c_uint8.from_address(tensor_address(capsule) + _TYPE_CODE_OFFSET)


class _Writable:
    """An unversioned tensor has no flag for read-only memory, and NumPy takes it for such."""

    def __init__(self, array: np.ndarray) -> None:
        self._owner = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


class _Relabelled:
    """Passes a tensor of one of the extra types off as unsigned integers of the same width."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.dtype: str | None = None
        self.is_versioned = True

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        code = type_code(capsule)
        self.is_versioned = _capsule_name(capsule) == b"dltensor_versioned"
        self.dtype = EXTRA_TYPES.get(code.value)
        if self.dtype:
            code.value = _UNSIGNED
        return capsule
