"""Activations. Those that are missing here come from their schemas' bodies."""

import math
from collections.abc import Callable

from ..dtypes import FLOAT32, FLOAT64
from ..element import Element, where
from ..primitives import elementwise
from ..registry import Call, imports
from ..tensor import Tensor


def sigmoid(x: Element) -> Element:
    return 1 / (1 + (-x).quick_exp())


def softplus(x: Element) -> Element:
    """The schema's `log(exp(x) + 1)` overflows."""
    return x.maximum(0) + (-abs(x)).apply("exp").apply("log1p")


def elu(x: Element, alpha: float) -> Element:
    return where(x < 0, x.apply("expm1") * alpha, x)


def gelu(x: Element, is_approximate: bool = False) -> Element:
    if is_approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel for negative u.
        return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1)


_ACTIVATIONS: dict[str, Callable[[Call, Element], Element]] = {
    "Relu": lambda call, x: x.maximum(0),
    "LeakyRelu": lambda call, x: where(x < 0, x * call["alpha"], x),
    "Sigmoid": lambda call, x: sigmoid(x),
    "Softplus": lambda call, x: softplus(x),
    "Gelu": lambda call, x: gelu(x, call.one_of("approximate", "none", "tanh") == "tanh"),
    "Elu": lambda call, x: elu(x, call["alpha"]),
    "Selu": lambda call, x: elu(x, call["alpha"]) * call["gamma"],
    "HardSigmoid": lambda call, x: (x * call["alpha"] + call["beta"]).clamp(0, 1),
    "HardSwish": lambda call, x: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    "Softsign": lambda call, x: x / (abs(x) + 1),
    "ThresholdedRelu": lambda call, x: where(x > call["alpha"], x, 0),
    "Mish": lambda call, x: x * softplus(x).apply("tanh"),
}


@imports(*_ACTIVATIONS)
def activation(call: Call, x: Tensor) -> Tensor:
    return elementwise(lambda x: _ACTIVATIONS[call.op_type](call, x), x)


@imports("Shrink")
def shrink(call: Call, x: Tensor) -> Tensor:
    """The schema's body rounds the attributes to an integer input's type first."""
    bias, limit = call["bias"], call["lambd"]

    def element(x: Element) -> Element:
        x = x if x.is_float else x.to(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        return where(x < -limit, x + bias, where(x > limit, x - bias, 0))

    return elementwise(element, x)


@imports("PRelu")
def prelu(call: Call, x: Tensor, slope: Tensor) -> Tensor:
    return elementwise(lambda x, slope: where(x < 0, x * slope, x), x, slope)
