"""Ops that make a tensor from attributes and shapes."""

import math

import numpy as np

from ..._ir.generic import loop
from ..._sizes import Size, Undecided, ceil_div
from ..dtypes import FLOAT32, FLOAT64, INT64, from_onnx
from ..faults import Unsupported
from ..operands import Position, positions
from ..primitives import compute
from ..registry import Call, imports
from ..sizing import any_open, at_least_zero, require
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
    (first,), (end,), step = start.scalar().sizes(), limit.scalar().sizes(), delta.number()
    for size in filter(any_open, (first, end)):
        first, end, step = (n if any_open(n) else _whole(n, size) for n in (first, end, step))
    require(
        step and (any_open(first, end) or math.isfinite((end - first) / step)),
        f"it runs from {first} to {end} by {step}",
    )
    if isinstance(step, float):
        count, wide = max(math.ceil((end - first) / step), 0), FLOAT64
    else:
        distance = at_least_zero((end - first) * (1 if step > 0 else -1))
        count, wide = ceil_div(distance, abs(step)), INT64
    return compute([count], start.dtype, lambda at: at.to(wide) * step + first, Position(loop(0)))


def _whole(number: float, beside: Size) -> int:
    """A fraction can't be combined with an open size."""
    if not float(number).is_integer():
        raise Undecided(beside)
    return int(number)


@imports("EyeLike")
def eye_like(call: Call, x: Tensor) -> Tensor:
    dtype = x.dtype if call["dtype"] is None else from_onnx(call["dtype"])
    return compute(
        x.dims(2), dtype, lambda row, column: (column - row).eq(call["k"]), *positions(2)
    )
