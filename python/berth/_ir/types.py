"""Types of elements and tensors. Integers are signless, and a tensor of bool is one of i8."""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from .._sizes import Polynomial, Shape, Size
from .attributes import (
    cached_by_type,
    dialect_attribute,
    is_open,
    parameters,
    read_sizes,
    size_array,
)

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
    return (element.width + 7) // 8


def is_float(element: ir.Type) -> bool:
    return isinstance(element, ir.FloatType)


def compute_type(element: ir.Type) -> ir.Type:
    """f16 and bf16 are storage types: their arithmetic happens in f32."""
    return f32() if is_float(element) and element.width < 32 else element


def shape_of(value: ir.Value | ir.Type) -> Shape:
    """Of a tensor or a buffer. A type's own `shape` doesn't say what its open sizes are."""
    return _shape(value.type if isinstance(value, ir.Value) else value)


@cached_by_type
def _shape(shaped: ir.Type) -> Shape:
    if shaped.has_static_shape:
        return tuple(shaped.shape)
    if isinstance(shaped, ir.MemRefType):
        found = parameters(shaped.layout, "layout")
    else:
        found = parameters(shaped.encoding, "shape")
    if not found:
        raise ValueError(f"{shaped} doesn't say what its open sizes are")
    return read_sizes(found[0])


def builtin_shape(shape: Sequence[Size]) -> list[int]:
    dynamic = ir.ShapedType.get_dynamic_size()
    return [dynamic if isinstance(size, Polynomial) else size for size in shape]


def tensor_type(shape: Sequence[Size], element: ir.Type) -> ir.Type:
    if not is_open(shape):
        return ir.RankedTensorType.get(shape, element)
    sizes = dialect_attribute("shape", size_array(shape))
    return ir.RankedTensorType.get(builtin_shape(shape), element, sizes)
