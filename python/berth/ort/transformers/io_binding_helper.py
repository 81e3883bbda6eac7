"""Conversions between the names of element types, as Optimum uses them."""

from importlib import import_module
from typing import Any

import numpy as np

# Not a relative import: this package may be standing in for `onnxruntime` in `sys.modules`.
from berth._runtime.dtypes import numpy_dtype, onnx_type

_NAMES = (
    *("float32", "float64", "float16", "bfloat16", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def _name(ort_type: str) -> str:
    """NumPy's, which is also PyTorch's."""
    for name in _NAMES:
        if onnx_type(name) == ort_type:
            return name
    raise ValueError(f"{ort_type} is no type of tensor that Berth has")


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return {tensor.name: tensor.type for tensor in ort_session.get_inputs()}[name]

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return {tensor.name: tensor.type for tensor in ort_session.get_outputs()}[name]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return numpy_dtype(_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), _name(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return numpy_dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, type]:
        tensors = (*ort_session.get_inputs(), *ort_session.get_outputs())
        return {tensor.name: TypeHelper.ort_type_to_numpy_type(tensor.type) for tensor in tensors}
