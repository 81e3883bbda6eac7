"""Element types, from the names that a plan has for them."""

from functools import cache

import numpy as np

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@cache
def numpy_dtype(name: str) -> np.dtype:
    if not hasattr(np, name):
        import ml_dtypes  # slow to import, and few models need it

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def onnx_type(name: str) -> str:
    """The type as ONNX Runtime writes it: "tensor(float)"."""
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"
