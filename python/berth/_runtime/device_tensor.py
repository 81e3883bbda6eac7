"""A caller's tensor in a GPU's memory, which comes by DLPack."""

import ctypes
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NoReturn

import numpy as np

from .._errors import InputError
from .dlpack import EXTRA_TYPES, tensor_address
from .dtypes import numpy_dtype

DEFAULT_STREAM = 0

_ROCM = 10  # `kDLROCM`
_KINDS = {0: "int", 1: "uint", 2: "float"}  # by `DLDataTypeCode`, as is the next
_BOOL = 6


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """It is dense and row-major. It has what a run asks of an array."""

    role: str
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    capsule: object  # keeps the memory

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "DeviceTensor":
        return replace(self, shape=shape)

    def tobytes(self) -> NoReturn:
        raise InputError(f"{self.role} decides a shape, so it must be in host memory")

    def overlaps(self, other: "DeviceTensor") -> bool:
        ends = (self.address + self.nbytes, other.address + other.nbytes)
        return max(self.address, other.address) < min(ends)


class Resident(DeviceTensor):
    """It is in a state's memory, on any device. Kernels always use it where it is."""


AnyTensor = np.ndarray | DeviceTensor


def read_device_tensor(
    value: Any, role: str, device: str, stream: int | None
) -> DeviceTensor | None:
    """None unless the value is on an AMD GPU. Its producer makes `stream` wait for it."""
    try:
        kind, ordinal = value.__dlpack_device__()
    except (AttributeError, BufferError, TypeError, ValueError):
        return None
    if kind != _ROCM:
        return None
    if device != (own := f"hip:{ordinal}"):
        raise InputError(f"{role} is on {own}, but the session runs on {device}; move it first")
    try:
        capsule = value.__dlpack__(stream=stream or DEFAULT_STREAM)
        tensor = _DLTensor.from_address(tensor_address(capsule))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{role} can't be read by DLPack: {error}") from None
    shape = tuple(tensor.shape[: tensor.rank])
    if tensor.strides and 0 not in shape:
        strides = enumerate(tensor.strides[: tensor.rank])
        if any(shape[dim] > 1 and stride != prod(shape[dim + 1 :]) for dim, stride in strides):
            raise InputError(f"{role} is on the GPU, so it must be contiguous; make it so first")
    return DeviceTensor(
        role, tensor.data + tensor.byte_offset, shape, _dtype(tensor, role), capsule
    )


def _dtype(tensor: _DLTensor, role: str) -> np.dtype:
    name = f"{_KINDS[tensor.code]}{tensor.bits}" if tensor.code in _KINDS else None
    name = "bool" if tensor.code == _BOOL else name or EXTRA_TYPES.get(tensor.code)
    if name is None or tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
        raise InputError(f"{role} has an element type that Berth doesn't know")
    return numpy_dtype(name)


def stream_handle(stream: Any, device: str) -> int:
    """From an int, or from a stream of PyTorch or CuPy."""
    if not device.startswith("hip"):
        raise InputError(f"a stream needs a hip device, but the session runs on {device}")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not hasattr(handle, "__int__") or isinstance(handle, float):
        raise InputError(
            f"stream must be the handle of a HIP stream, not a {type(stream).__name__}"
        )
    if not 0 <= int(handle) < 1 << 64:
        raise InputError(f"stream must be the handle of a HIP stream, not {int(handle)}")
    return int(handle)
