"""ONNX Runtime's layer normalisations: without the mean, and after a residual sum."""

from functools import reduce

from ..dtypes import FLOAT32, from_onnx
from ..element import Element
from ..primitives import compute, stored_as
from ..registry import Call
from ..tensor import Tensor, full
from ..vendor import imports_vendor_op
from .normalization import layer_normalized, rms_normalized


@imports_vendor_op(
    "SimplifiedLayerNormalization", "x:T scale:T1", 2, axis=-1, epsilon=1e-5, stash_type=1
)
def simplified_layer_normalization(call: Call, x: Tensor, scale: Tensor) -> list[Tensor]:
    result, inverse = rms_normalized(x, scale, x.axis(call["axis"]), call["epsilon"])
    return [result, stored_as(inverse, from_onnx(call["stash_type"]))]


def _sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    terms = [x, skip, bias] if bias else [x, skip]
    return compute(x.shape, x.dtype, lambda *terms: reduce(Element.__add__, terms), *terms)


@imports_vendor_op(
    "com.microsoft.SkipSimplifiedLayerNormalization", "x:T skip:T gamma:T bias:T?", 4, epsilon=1e-12
)
def skip_simplified_layer_normalization(
    call: Call, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    total = _sum(x, skip, bias)
    result, inverse = rms_normalized(total, scale, x.axis(-1), call["epsilon"])
    return [result, full(inverse.shape, 0, FLOAT32), stored_as(inverse, FLOAT32), total]


@imports_vendor_op(
    "com.microsoft.SkipLayerNormalization", "x:T skip:T gamma:T beta:T? bias:T?", 4, epsilon=1e-12
)
def skip_layer_normalization(
    call: Call,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor]:
    total = _sum(x, skip, bias)
    result, *statistics = layer_normalized(total, scale, shift, x.axis(-1), call["epsilon"])
    return [result, *(stored_as(each, FLOAT32) for each in statistics), total]
