"""Ops that make a tensor from attributes and shapes."""

import math

import numpy as np

from ..._ir.generic import loop
from ..._sizes import Size, Undecided, ceil_div
from ..dtypes import FLOAT32, FLOAT64, INT64, from_onnx, is_float
from ..element import Element, where
from ..faults import Unsupported
from ..measuring import measure
from ..operands import Position, positions
from ..primitives import compute, elementwise
from ..registry import Call, imports
from ..sizing import Expected, any_open, at_least_zero, require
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
    is_whole = not is_float(start.dtype) and delta.array is not None
    if not is_whole and any(x.ssa is not None for x in (start, limit, delta)):
        return _computed_range(start.scalar(), limit.scalar(), delta.scalar())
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


def _computed_range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    wide = FLOAT64 if is_float(start.dtype) else INT64

    def length(first: Element, end: Element, step: Element) -> Element:
        """-1 if there is none."""
        distance, step = end.to(wide) - first.to(wide), step.to(wide)
        if step.is_float:
            count = (distance / step).apply("ceil").clamp(0, 2.0**62)
            return where(step.ne(0) & count.eq(count), count, -1).to(INT64)
        count = (distance + step - where(step > 0, step.like(1), -1)) / step
        return where(step.ne(0), count.maximum(0), -1)

    (count,) = measure(elementwise(length, start, limit, delta, dtype=INT64), [Expected()])
    require(count >= 0, "its delta is 0, or a bound is not a number")

    def element(at: Element, first: Element, step: Element) -> Element:
        return at.to(wide) * step.to(wide) + first.to(wide)

    return compute([count], start.dtype, element, Position(loop(0)), start, delta)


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
