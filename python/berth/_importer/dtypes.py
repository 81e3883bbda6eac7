"""ONNX's element types as NumPy's."""

from functools import cache

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from .faults import Invalid, Unsupported

BOOL, UINT8, INT32, INT64 = map(np.dtype, ("bool", "uint8", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)  # a power of two, with no sign and no zero

_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
# The types that the IR has too. Kernels see a narrower one as bytes.
NATIVE_TYPES = frozenset({BOOL, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, *_INTEGERS})


def from_onnx(code: int) -> np.dtype:
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise Invalid(f"{code} is not an element type")
    if code in (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        raise Unsupported(f"type {TensorProto.DataType.Name(code).lower()}")
    return helper.tensor_dtype_to_np_dtype(code)


@cache
def type_string(dtype: np.dtype) -> str:
    """As ONNX's schemas spell it: `tensor(float)`."""
    return f"tensor({TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


@cache
def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


@cache
def compute_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which elements of a storage type are computed."""
    if is_float(dtype):
        return dtype if dtype.itemsize >= 4 else FLOAT32
    return dtype if dtype in NATIVE_TYPES else np.dtype("int8")


def bits(dtype: np.dtype) -> int:
    """The width of an element in a model's file, where narrow ones share a byte."""
    if dtype in NATIVE_TYPES:
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits


def bounds(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value, which for floats are infinite."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == BOOL else finite_bounds(dtype)


def finite_bounds(dtype: np.dtype) -> tuple[float, float]:
    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
