"""Ops that make a tensor from attributes and shapes."""

import math

import numpy as np

from ..._ir.generic import loop
from ..dtypes import FLOAT32, FLOAT64, INT64, from_onnx, is_float
from ..faults import Unsupported, require
from ..operands import Position, positions
from ..primitives import compute
from ..registry import Call, imports
from ..tensor import Tensor, constant, full
from .shapes import shape_from


@imports("Constant")
def constant_(call: Call) -> Tensor:
    require(len(call.attributes) == 1, "it needs exactly one attribute")
    ((name, value),) = call.attributes.items()
    if name.startswith("value_string"):
        raise Unsupported("type string")
    if name.startswith(("value_int", "value_float")):
        return constant(value, INT64 if "int" in name else FLOAT32)
    require(isinstance(value, np.ndarray), "it has no value")
    return constant(value)


@imports("ConstantOfShape")
def constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    value = constant(call.get("value", np.float32(0))).scalar()
    return full(shape_from(shape), value.array, value.dtype)


@imports("Range")
def range_(call: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, end, step = start.number(), limit.number(), delta.number()
    require(
        step and math.isfinite((end - first) / step), f"it runs from {first} to {end} by {step}"
    )
    if is_float(start.dtype):
        count, wide = math.ceil((end - first) / step), FLOAT64
    else:
        count, wide = -((first - end) // step), INT64
    return compute(
        [max(count, 0)], start.dtype, lambda at: at.to(wide) * step + first, Position(loop(0))
    )


@imports("EyeLike")
def eye_like(call: Call, x: Tensor) -> Tensor:
    dtype = x.dtype if call["dtype"] is None else from_onnx(call["dtype"])
    return compute(
        x.dims(2), dtype, lambda row, column: (column - row).eq(call["k"]), *positions(2)
    )
