"""ONNX Runtime's activations, some with a bias."""

from ..primitives import ElementFunction, compute, elementwise, unchanged
from ..registry import Call
from ..sizing import quotient
from ..tensor import Span, Tensor
from ..vendor import imports_vendor_op
from .activations import gelu, sigmoid


def _biased(function: ElementFunction, x: Tensor, bias: Tensor | None) -> Tensor:
    if not bias:
        return elementwise(function, x)
    return compute(x.shape, x.dtype, lambda x, bias: function(x + bias), x, bias)


@imports_vendor_op("com.microsoft.Gelu", "x:T")
@imports_vendor_op("com.microsoft.BiasGelu", "x:T bias:T")
def bias_gelu(call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _biased(gelu, x, bias)


@imports_vendor_op("com.microsoft.FastGelu", "x:T bias:T?")
def fast_gelu(call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _biased(lambda x: gelu(x, is_approximate=True), x, bias)


@imports_vendor_op("com.microsoft.QuickGelu", "x:T", alpha=1.702)
def quick_gelu(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: x * sigmoid(x * call["alpha"]), x)


@imports_vendor_op("com.microsoft.BiasSplitGelu", "x:T bias:T")
def bias_split_gelu(call: Call, x: Tensor, bias: Tensor) -> Tensor:
    biased, last = _biased(unchanged, x, bias), x.axis(-1)
    half = quotient(x.shape[last], 2, f"the last axis of {list(x.shape)} has no halves")
    left, right = (biased.slice({last: Span(start, half)}) for start in (0, half))
    return elementwise(lambda left, right: left * gelu(right), left, right)


@imports_vendor_op("com.microsoft.BiasAdd", "x:T bias:T skip:T")
def bias_add(call: Call, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return compute(x.shape, x.dtype, lambda x, bias, skip: x + bias + skip, x, bias, skip)
