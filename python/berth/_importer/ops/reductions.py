"""Reductions, running totals and top-k."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._sizes import Size, product
from .. import structure
from ..dtypes import FLOAT64, INT64, is_float
from ..element import Element, where
from ..primitives import (
    MAXIMUM,
    MINIMUM,
    PRODUCT,
    SUM,
    ElementFunction,
    Monoid,
    elementwise,
    reduce,
    stored_as,
    unchanged,
)
from ..registry import Call, imports
from ..sizing import require, require_all
from ..tensor import Tensor, normalize_axes
from .shapes import integers

# How to combine, what to take of each element, and what to make of the total and the count.
_REDUCTIONS: dict[
    str, tuple[Monoid, ElementFunction, Callable[[Element, Size], Element] | None]
] = {
    "ReduceSum": (SUM, unchanged, None),
    "ReduceProd": (PRODUCT, unchanged, None),
    "ReduceMax": (MAXIMUM, unchanged, None),
    "ReduceMin": (MINIMUM, unchanged, None),
    "ReduceL1": (SUM, abs, None),
    "ReduceSumSquare": (SUM, lambda x: x * x, None),
    "ReduceMean": (SUM, unchanged, lambda total, count: total / count),
    "ReduceL2": (SUM, lambda x: x * x, lambda total, count: total.apply("sqrt")),
    "ReduceLogSum": (SUM, unchanged, lambda total, count: total.apply("log")),
}


def reduction(op_type: str, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    monoid, term, finish = _REDUCTIONS[op_type]
    total = reduce(monoid, axes, term, x, keepdims=keepdims)
    if not finish:
        return stored_as(total, x.dtype)
    count = product(x.shape[axis] for axis in axes)
    return elementwise(lambda total: finish(total, count), total, dtype=x.dtype)


def _axes(call: Call, x: Tensor, operand: Tensor | None) -> list[int]:
    if named := integers(call, "axes", operand):
        return sorted({x.axis(axis) for axis in named})
    return [] if call["noop_with_empty_axes"] else list(range(x.rank))


@imports(*_REDUCTIONS)
def reduce_(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduction(call.op_type, x, _axes(call, x, axes), bool(call["keepdims"]))


@imports("ReduceLogSumExp")
def reduce_log_sum_exp(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    dims, dtype = _axes(call, x, axes), x.dtype
    x = x if is_float(dtype) else stored_as(x, FLOAT64)
    peak = reduce(MAXIMUM, dims, unchanged, x)
    shift = elementwise(lambda peak: where(abs(peak) < float("inf"), peak, 0), peak)
    total = reduce(SUM, dims, lambda x, shift: (x - shift).apply("exp"), x, shift)
    result = elementwise(lambda total, shift: total.apply("log") + shift, total, shift, dtype=dtype)
    kept = [n for dim, n in enumerate(result.shape) if call["keepdims"] or dim not in dims]
    return result.reshape(kept)


def arg_extreme(x: Tensor, axis: int, monoid: Monoid, *, last: bool, keepdims: bool) -> Tensor:
    """Two reductions that vectorise: the extreme, and then the first position that has it."""
    size = x.shape[axis]

    def candidate(x: Element, extreme: Element, at: Element) -> Element:
        return where(
            x.eq(extreme) | x.ne(x) if x.is_float else x.eq(extreme), at, 0 if last else size
        )

    extreme, choose = reduce(monoid, [axis], unchanged, x), MAXIMUM if last else MINIMUM
    return reduce(choose, [axis], candidate, x, extreme, axis, keepdims=keepdims, dtype=INT64)


@imports("ArgMax", "ArgMin")
def arg_max_or_min(call: Call, x: Tensor) -> Tensor:
    axis, monoid = x.axis(call["axis"]), MAXIMUM if call.op_type == "ArgMax" else MINIMUM
    require(x.shape[axis], "its axis is empty")
    last, keepdims = bool(call["select_last_index"]), bool(call["keepdims"])
    return arg_extreme(x, axis, monoid, last=last, keepdims=keepdims)


@imports("CumSum", "CumProd")
def running_total(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    monoid = SUM if call.op_type == "CumSum" else PRODUCT
    exclusive, reverse = bool(call["exclusive"]), bool(call["reverse"])
    totals = structure.scan(x, x.axis(axis.number()), monoid, exclusive=exclusive, reverse=reverse)
    return stored_as(totals, x.dtype)


def _log_add_exp(a: Element, b: Element) -> Element:
    peak = a.maximum(b)
    total = peak + (a.minimum(b) - peak).apply("exp").apply("log1p")
    return where(abs(peak) < math.inf, total, peak)


@imports("LogCumSumExp")
def log_cum_sum_exp(call: Call, x: Tensor) -> Tensor:
    """The schema's body is a loop."""
    monoid = Monoid(_log_add_exp, lambda dtype: -math.inf, np.logaddexp)
    totals = structure.scan(x, x.axis(call["axis"]), monoid, exclusive=False, reverse=False)
    return stored_as(totals, x.dtype)


@imports("TopK")
def top_k(call: Call, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    (axis,), count = (
        normalize_axes([call["axis"]], x.rank),
        k.scalar().sizes()[0] if k else call["k"],
    )
    require_all(
        (count >= 0, count <= x.shape[axis]), f"it takes {count} elements of {x.shape[axis]}"
    )
    return structure.top_k(x, axis, count, smallest=not call.get("largest", 1))
