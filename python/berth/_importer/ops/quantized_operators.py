"""The ops that ONNX Runtime's quantisers write. Most dequantise, compute, and quantise again."""

from ..dtypes import FLOAT32
from ..element import Element
from ..primitives import compute
from ..registry import Call
from ..sizing import require
from ..tensor import Tensor, full
from ..vendor import WINDOW, channels_first, imports_vendor_op, standard
from .normalization import softmax

_UNARY = "x:Q x_scale:float x_zero:Q? y_scale:float y_zero:Q?"
_BINARY = "a:Q a_scale:float a_zero:Q? b:Q b_scale:float b_zero:Q? y_scale:float y_zero:Q?"


def _real(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return standard(call, "DequantizeLinear", x, scale.scalar(), zero and zero.scalar())


def _like(call: Call, x: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """`y` in the type of `x`."""
    zero = zero.scalar() if zero else full((), 0, x.dtype)
    return standard(call, "QuantizeLinear", y, scale.scalar(), zero)


@imports_vendor_op("com.microsoft.QuantizeLinear", "x:T scale:T zero:A?", axis=int | None)
@imports_vendor_op("com.microsoft.DequantizeLinear", "x:A scale:T zero:A?", axis=int | None)
def linear(call: Call, *operands: Tensor | None) -> Tensor:
    return standard(call, call.op_type, *operands)


@imports_vendor_op("com.microsoft.QLinearSigmoid", _UNARY)
@imports_vendor_op("com.microsoft.QLinearLeakyRelu", _UNARY, alpha=0.01)
@imports_vendor_op("com.microsoft.QLinearGlobalAveragePool", _UNARY, channels_last=0)
@imports_vendor_op(
    "com.microsoft.QLinearAveragePool",
    _UNARY,
    **WINDOW,
    ceil_mode=0,
    count_include_pad=0,
    channels_last=0,
)
def unary(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None, *result: Tensor) -> Tensor:
    def apply(x: Tensor) -> Tensor:
        y = standard(call, call.op_type.removeprefix("QLinear"), _real(call, x, scale, zero))
        return _like(call, x, y, *result)

    return channels_first(call, x, apply)


@imports_vendor_op("com.microsoft.QLinearSoftmax", _UNARY, axis=-1, opset=int)
def softmax_(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None, *result: Tensor) -> Tensor:
    axis = x.axis(call["axis"])
    axes = [axis] if call["opset"] >= 13 else range(axis, x.rank)
    return _like(call, x, softmax(_real(call, x, scale, zero), axes), *result)


@imports_vendor_op("com.microsoft.QLinearAdd", _BINARY)
@imports_vendor_op("com.microsoft.QLinearMul", _BINARY)
def binary(call: Call, *operands: Tensor) -> Tensor:
    a, b = _real(call, *operands[:3]), _real(call, *operands[3:6])
    y = standard(call, call.op_type.removeprefix("QLinear"), a, b)
    return _like(call, operands[0], y, *operands[6:])


@imports_vendor_op("com.microsoft.QLinearWhere", f"condition:bool {_BINARY}")
def where_(call: Call, condition: Tensor, *operands: Tensor) -> Tensor:
    a, b = _real(call, *operands[:3]), _real(call, *operands[3:6])
    return _like(call, operands[0], standard(call, "Where", condition, a, b), *operands[6:])


@imports_vendor_op("com.microsoft.QLinearConcat", "y_scale:float y_zero:Q parts:A*", axis=int)
def concat(call: Call, scale: Tensor, zero: Tensor, *parts: Tensor) -> Tensor:
    require(len(parts) % 3 == 0, "each of its parts needs a scale and a zero point")
    reals = (_real(call, *parts[at : at + 3]) for at in range(0, len(parts), 3))
    return standard(call, "Concat", *(_like(call, zero, y, scale, zero) for y in reals))


@imports_vendor_op("com.microsoft.NhwcMaxPool", "x:Q", **WINDOW, ceil_mode=0)
def nhwc_max_pool(call: Call, x: Tensor) -> Tensor:
    require(call["kernel_shape"], "it lacks the attribute 'kernel_shape'")
    return channels_first(call, x, lambda x: standard(call, "MaxPool", x)[0])


@imports_vendor_op(
    "com.microsoft.QLinearConv",
    "x:Q x_scale:float x_zero:Q w:Q1 w_scale:float w_zero:Q1 y_scale:float y_zero:Q2 bias:int32?",
    **WINDOW,
    group=1,
    channels_last=0,
)
def conv(call: Call, x: Tensor, *others: Tensor | None) -> Tensor:
    return channels_first(call, x, lambda x: standard(call, "QLinearConv", x, *others))


@imports_vendor_op(
    "com.microsoft.MatMulIntegerToFloat",
    "a:Q b:Q1 a_scale:T b_scale:T a_zero:Q? b_zero:Q1? bias:T?",
)
def integer_product(
    call: Call,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total, dtype = standard(call, "MatMulInteger", a, b, a_zero, b_zero), a_scale.dtype

    def element(total: Element, a: Element, b: Element, *bias: Element) -> Element:
        return sum(bias, total.to(a.dtype) * (a * b))

    return compute(total.shape, dtype, element, total, a_scale, b_scale, *filter(None, [bias]))


@imports_vendor_op(
    "com.microsoft.DynamicQuantizeMatMul", "a:float b:Q scale:float zero:Q? bias:float?"
)
def dynamic_product(call: Call, a: Tensor, b: Tensor, scale: Tensor, *rest: Tensor) -> Tensor:
    quantized, own_scale, own_zero = standard(call, "DynamicQuantizeLinear", a)
    return integer_product(call, quantized, b, own_scale, scale, own_zero, *rest)


@imports_vendor_op(
    "com.microsoft.QGemm",
    "a:Q a_scale:float a_zero:Q b:Q1 b_scale:float b_zero:Q1 c:int32? y_scale:float? y_zero:Q2?",
    transA=0,
    transB=0,
    alpha=1.0,
)
def gemm(call: Call, *operands: Tensor) -> Tensor:
    (a, a_scale, a_zero, b, b_scale, b_zero), (c, *result) = operands[:6], operands[6:] or [None]
    a, b = (
        x.transpose(*[(0, 1), (1, 0)][bool(call[t])]) for x, t in ((a, "transA"), (b, "transB"))
    )
    total = standard(call, "MatMulInteger", a, b, a_zero.scalar(), b_zero)

    def element(total: Element, a: Element, b: Element, *c: Element) -> Element:
        return sum(c, total).to(FLOAT32) * (a * b * call["alpha"])

    y = compute(total.shape, FLOAT32, element, total, a_scale.scalar(), b_scale, *filter(None, [c]))
    return _like(call, a, y, *result) if result and result[0] else y


@imports_vendor_op(
    "com.microsoft.DynamicQuantizeLSTM",
    "x:float w:Q r:Q bias:float? lengths:int32? hidden:float? cell:float? peepholes:float? "
    "w_scale:float w_zero:Q r_scale:float r_zero:Q",
    3,
    direction="forward",
    input_forget=0,
    hidden_size=int | None,
    clip=float | None,
    activations=list[str] | None,
    activation_alpha=list[float] | None,
    activation_beta=list[float] | None,
)
def dynamic_lstm(call: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor) -> list[Tensor]:
    """Only the weights stay rounded: the states are not quantised at each step."""

    def real(weights: Tensor, *parameters: Tensor) -> Tensor:
        def element(weight: Element, scale: Element, zero: Element) -> Element:
            return (weight.to(FLOAT32) - zero.to(FLOAT32)) * scale

        sides = weights.dims(3)[0]
        shaped = (p.reshape((sides, 1, p.shape[1] if p.rank > 1 else 1)) for p in parameters)
        return compute(weights.shape, FLOAT32, element, weights, *shaped).transpose(0, 2, 1)

    return standard(call, "LSTM", x, real(w, *rest[5:7]), real(r, *rest[7:]), *rest[:5])
