"""ONNX Runtime's products and convolutions with an activation, a scale or transposes."""

from collections.abc import Mapping
from dataclasses import replace

from ..element import Element
from ..primitives import compute, elementwise, stored_as
from ..registry import Call
from ..sizing import require
from ..tensor import Tensor
from ..vendor import WINDOW, channels_first, imports_vendor_op, standard
from .products import matmul

# With the attributes that a fused node's parameters stand for, in order.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _activated(call: Call, x: Tensor, parameters: Mapping[str, float]) -> Tensor:
    if not call["activation"]:
        return x
    op_type = call.one_of("activation", *_ACTIVATIONS)
    if op_type == "Clip":
        require(len(parameters) == 2, "its Clip needs two parameters")
        return elementwise(lambda x: x.clamp(parameters["min"], parameters["max"]), x)
    return standard(replace(call, attributes=parameters), op_type, x)


@imports_vendor_op(
    "com.microsoft.FusedConv",
    "x:T filters:T bias:T? addend:T?",
    **WINDOW,
    group=1,
    activation=str | None,
    activation_params=list[float] | None,
)
def fused_conv(
    call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    total = standard(call, "Conv", x, filters, bias)
    if addend:
        total = compute(total.shape, x.dtype, Element.__add__, total, addend)
    names = _ACTIVATIONS.get(call["activation"], ())
    return _activated(call, total, dict(zip(names, call["activation_params"] or (), strict=False)))


@imports_vendor_op("com.microsoft.NhwcConv", "x:T filters:T bias:T?", **WINDOW, group=1)
def nhwc_conv(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    filters = filters.move_axis(-1, 1)
    return channels_first(call, x, lambda x: standard(call, "Conv", x, filters, bias))


@imports_vendor_op(
    "com.microsoft.FusedGemm",
    "a:T b:T c:T?",
    transA=0,
    transB=0,
    alpha=1.0,
    beta=1.0,
    activation=str | None,
    activation_alpha=float | None,
    activation_beta=float | None,
    activation_gamma=float | None,
)
def fused_gemm(call: Call, *operands: Tensor | None) -> Tensor:
    parameters = {name: call[f"activation_{name}"] for name in ("alpha", "beta", "gamma")}
    given = {name: value for name, value in parameters.items() if value is not None}
    return _activated(call, standard(call, "Gemm", *operands), given)


_TRANSPOSES = dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), 0)


@imports_vendor_op("com.microsoft.TransposeMatMul", "a:T b:T", alpha=1.0, transA=0, transB=0)
@imports_vendor_op("com.microsoft.FusedMatMul", "a:T b:T", alpha=1.0, **_TRANSPOSES)
def fused_matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, side: str) -> Tensor:
        x = x.move_axis(0, -2) if call[f"transBatch{side}"] else x
        return x.move_axis(-1, -2) if call[f"trans{side}"] and x.rank > 1 else x

    total = matmul(arranged(a, "A"), arranged(b, "B"))
    if call["alpha"] == 1:
        return stored_as(total, a.dtype)
    return elementwise(lambda total: total * call["alpha"], total, dtype=a.dtype)
