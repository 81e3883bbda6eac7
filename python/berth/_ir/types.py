"""Element types. Integers are signless in the IR, and a tensor of bool is one of i8."""

import numpy as np
from mlir import ir

_FLOATS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_FLOAT_NAMES = {spelling: name for name, spelling in _FLOATS.items()}


def i(width: int) -> ir.Type:
    return ir.IntegerType.get_signless(width)


def f32() -> ir.Type:
    return ir.F32Type.get()


def index() -> ir.Type:
    return ir.IndexType.get()


def element_type(dtype: np.dtype) -> ir.Type:
    if dtype.name in _FLOATS:
        return ir.Type.parse(_FLOATS[dtype.name])
    return i(8 * dtype.itemsize)


def dtype_name(element: ir.Type) -> str:
    """NumPy's name for an element type, taking integers as signed."""
    return _FLOAT_NAMES[str(element)] if is_float(element) else f"int{8 * itemsize(element)}"


def itemsize(element: ir.Type) -> int:
    return -(-element.width // 8)


def is_float(element: ir.Type) -> bool:
    return isinstance(element, ir.FloatType)


def compute_type(element: ir.Type) -> ir.Type:
    """f16 and bf16 are storage types: their arithmetic happens in f32."""
    return f32() if is_float(element) and element.width < 32 else element


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape)
