"""Element types, from the names that a plan has for them."""

from functools import cache

import numpy as np

_ONNX_NAMES = {"float32": "float", "float64": "double"}
# In the order of `TensorProto.DataType`, from 1.
_ONNX_ORDER = (
    "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 "
    "complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "uint4 int4 float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn"
)


@cache
def numpy_dtype(name: str) -> np.dtype:
    if not hasattr(np, name):
        import ml_dtypes  # slow to import, and few models need it

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def onnx_number(name: str) -> int:
    """0 for a type that ONNX has added since."""
    names = _ONNX_ORDER.split()
    return names.index(name) + 1 if name in names else 0


def onnx_type(name: str) -> str:
    """The type as ONNX Runtime writes it: "tensor(float)"."""
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"
