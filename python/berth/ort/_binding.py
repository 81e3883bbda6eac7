"""`OrtValue` and `IOBinding`, for tensors in host memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._errors import InputError, UnsupportedError
from .._runtime.dtypes import numpy_dtype, onnx_type

_DLPACK_HOST = 1
# ONNX's numbers for them. A host that runs artifacts has no `onnx` to ask.
_ONNX_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}


class _WrongUpdate(InputError, RuntimeError):
    """ONNX Runtime raises the latter."""


class OrtValue:
    """Shares the memory of an array."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _check_host(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls.ortvalue_from_numpy(np.empty(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        if data.__dlpack_device__()[0] != _DLPACK_HOST:
            _check_host("a GPU")
        return cls(np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST, 0

    def numpy(self) -> np.ndarray:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._array, dtype, copy=copy)

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        new, own = np.asarray(data), self._array
        if (new.size, new.dtype) != (own.size, own.dtype):
            raise _WrongUpdate(
                f"the value holds {own.size} elements of {own.dtype}, not {new.size} of {new.dtype}"
            )
        own[...] = new.reshape(own.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return onnx_type(self._array.dtype.name)

    def element_type(self) -> int:
        return _ONNX_TYPES[self._array.dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor


class IOBinding:
    """The feed and the `out` of a run. `InferenceSession.io_binding` makes one."""

    def __init__(self, session: object = None) -> None:
        self._feed: dict[str, np.ndarray] = {}
        self._out: dict[str, np.ndarray | None] = {}  # None where the run is to allocate
        self._results: list[np.ndarray] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._feed[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._feed[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_host(device_type)
        self._feed[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._out[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_host(device_type)
        if buffer_ptr is None:
            self._out[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"output {name!r} has a buffer_ptr, but no element_type or shape")
        else:
            self._out[name] = _array_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(array) for array in self._results]

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [array.copy() for array in self._results]

    def clear_binding_inputs(self) -> None:
        self._feed = {}

    def clear_binding_outputs(self) -> None:
        self._out, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """A run has finished when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs


def _check_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(
            f'Berth takes tensors in host memory: use "cpu", not {device_type!r}'
        )


def _dtype(element_type: Any) -> np.dtype:
    """From NumPy's type, or ONNX's number for it."""
    if isinstance(element_type, int):
        for name, number in _ONNX_TYPES.items():
            if number == element_type:
                return numpy_dtype(name)
        raise UnsupportedError(f"berth.ort binds no tensor of ONNX's type {element_type}")
    return np.dtype(element_type)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> np.ndarray:
    dtype = _dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
