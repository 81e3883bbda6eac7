"""Experimental ops that ONNX has withdrawn. Old models have them, and ONNX Runtime runs them."""

from ..primitives import compute, elementwise
from ..registry import Call
from ..sizing import require, require_all
from ..tensor import Span, Tensor, constant
from ..vendor import imports_vendor_op, standard


@imports_vendor_op("Affine", "x:T", alpha=1.0, beta=0.0)
def affine(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: x * call["alpha"] + call["beta"], x)


@imports_vendor_op("Scale", "x:T", scale=1.0)
def scale(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: x * call["scale"], x)


@imports_vendor_op("ScaledTanh", "x:T", alpha=float, beta=float)
def scaled_tanh(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: (x * call["beta"]).apply("tanh") * call["alpha"], x)


@imports_vendor_op("ParametricSoftplus", "x:T", alpha=float, beta=float)
def parametric_softplus(call: Call, x: Tensor) -> Tensor:
    y = standard(call, "Softplus", elementwise(lambda x: x * call["beta"], x))
    return elementwise(lambda y: y * call["alpha"], y)


@imports_vendor_op("ImageScaler", "x:T", scale=1.0, bias=list[float] | None)
def image_scaler(call: Call, x: Tensor) -> Tensor:
    x.dims(4)
    bias = constant(call["bias"] or [0], x.dtype)
    bias = bias.reshape((bias.size, 1, 1))
    return compute(x.shape, x.dtype, lambda x, bias: x * call["scale"] + bias, x, bias)


@imports_vendor_op("Crop", "x:T", border=list[int], scale=list[int] | None)
def crop(call: Call, x: Tensor) -> Tensor:
    require(len(call["border"]) == 4, "its border is not four numbers")
    (left, top, right, bottom), (_, _, height, width) = call["border"], x.dims(4)
    sizes = call["scale"] or (height - top - bottom, width - left - right)
    require(len(sizes) == 2, "its scale is not a height and a width")
    require_all((size >= 0 for size in sizes), "it crops more than there is")
    return x.slice({2: Span(top, sizes[0]), 3: Span(left, sizes[1])})


@imports_vendor_op("DynamicSlice", "x:A starts:I ends:I axes:I?")
def dynamic_slice(call: Call, *operands: Tensor | None) -> Tensor:
    return standard(call, "Slice", *operands)
