"""Softmax and the normalisations: reductions and elementwise ops with no view between them."""

from collections.abc import Sequence

from ..._ir.generic import identity, loop
from ..._sizes import product
from .. import structure
from ..dtypes import compute_dtype, from_onnx
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Position, Read
from ..primitives import (
    MAXIMUM,
    SUM,
    accumulate,
    compute,
    elementwise,
    reduce,
    stored_as,
    unchanged,
)
from ..registry import Call, imports
from ..sizing import quotient, require
from ..tensor import Tensor, normalize_axes, replaced
from .reductions import arg_extreme


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce(MAXIMUM, axes, unchanged, x)
    powers = elementwise(lambda x, peak: (x - peak).quick_exp(), x, peak, dtype=peak.dtype)
    return elementwise(
        Element.quick_over, powers, reduce(SUM, axes, unchanged, powers), dtype=x.dtype
    )


def _softmax_axes(call: Call, x: Tensor) -> list[int]:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = x.axis(call["axis"])
    return [axis] if call.version >= 13 else list(range(axis, x.rank))


@imports("Softmax")
def softmax_(call: Call, x: Tensor) -> Tensor:
    return softmax(x, _softmax_axes(call, x))


@imports("LogSoftmax")
def log_softmax(call: Call, x: Tensor) -> Tensor:
    axes = _softmax_axes(call, x)
    peak = reduce(MAXIMUM, axes, unchanged, x)
    # Added to the peak's own 1, the other terms of a confident row would be rounded away.
    rest = reduce(SUM, axes, lambda x, p: where((x - p).eq(0), 0, (x - p).quick_exp()), x, peak)
    ties = reduce(SUM, axes, lambda x, p: where(x.eq(p), x.like(1), 0), x, peak)
    logarithm = elementwise(lambda rest, ties: (rest + (ties - 1)).apply("log1p"), rest, ties)
    return elementwise(lambda x, peak, logarithm: x - peak - logarithm, x, peak, logarithm)


@imports("Hardmax")
def hardmax(call: Call, x: Tensor) -> Tensor:
    axis = x.axis(call["axis"])
    rows = x if call.version >= 13 else x.reshape((*x.shape[:axis], product(x.shape[axis:])))
    best = arg_extreme(rows, axis, MAXIMUM, last=False, keepdims=True)
    return compute(rows.shape, x.dtype, Element.eq, best, Position(loop(axis))).reshape(x.shape)


def _mean(axes: Sequence[int], x: Tensor, *, of_squares: bool = False) -> Tensor:
    total = reduce(SUM, axes, (lambda x: x * x) if of_squares else unchanged, x)
    count = product(x.shape[axis] for axis in axes)
    return elementwise(lambda total: total / count, total)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance. Two passes, so that nothing cancels."""
    mean = _mean(axes, x)
    centered = elementwise(Element.__sub__, x, mean, dtype=mean.dtype)
    return mean, centered, _mean(axes, centered, of_squares=True)


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    wide = compute_dtype(variance.dtype)
    return elementwise(lambda v: 1 / (v + epsilon).apply("sqrt"), variance, dtype=wide)


def _rescale(
    x: Tensor, model: Tensor, inverse: Tensor, scale: Tensor, bias: Tensor | None
) -> Tensor:
    """`x * inverse * scale + bias`, in the type of `model`."""

    def element(x: Element, inverse: Element, scale: Element, *bias: Element) -> Element:
        scaled = x * inverse * scale.to(x.dtype)
        return scaled + bias[0].to(x.dtype) if bias else scaled

    return compute(x.shape, model.dtype, element, x, inverse, scale, *([bias] if bias else []))


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A vector with an element per channel, shaped to broadcast against `x`."""
    message = f"{list(values.shape)} is not one value per channel of {list(x.shape)}"
    require(x.rank >= 2, message)
    values = values.conformed(x.shape[1:2], message)
    return values.reshape((values.size, *[1] * (x.rank - 2)))


def layer_normalized(
    x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Over the axes from `axis` on. Also gives the mean, and the inverse of the deviation."""
    mean, centered, variance = _moments(x, range(axis, x.rank))
    inverse = _inverse_root(variance, epsilon)
    return _rescale(centered, x, inverse, scale, bias), mean, inverse


def rms_normalized(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """Over the axes from `axis` on. Also gives the inverse of the root mean square."""
    inverse = _inverse_root(_mean(range(axis, x.rank), x, of_squares=True), epsilon)
    return _rescale(x, scale, inverse, scale, None), inverse


@imports("LayerNormalization")
def layer_normalization(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor | None]:
    result, *moments = layer_normalized(x, scale, bias, x.axis(call["axis"]), call["epsilon"])
    statistics = [
        stored_as(statistic, from_onnx(call["stash_type"])) if call.wants(number) else None
        for number, statistic in enumerate(moments, 1)
    ]
    return [result, *statistics]


@imports("RMSNormalization")
def rms_normalization(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return rms_normalized(x, scale, x.axis(call["axis"]), call["epsilon"])[0]


@imports("InstanceNormalization")
def instance_normalization(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    _, centered, variance = _moments(x, range(2, x.rank))
    inverse = _inverse_root(variance, call["epsilon"])
    return _rescale(centered, x, inverse, per_channel(scale, x), per_channel(bias, x))


@imports("GroupNormalization")
def group_normalization(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = call["num_groups"]
    message = f"the channels of {list(x.shape)} can't form {groups} groups"
    require(x.rank >= 2, message)
    members = quotient(x.shape[1], groups, message)
    grouped = x.reshape((x.shape[0], groups, members, product(x.shape[2:])))
    # Before opset 21, scale and bias have one value per group.
    shape = (groups, members if call.version >= 21 else 1, 1)
    _, centered, variance = _moments(grouped, (2, 3))
    inverse = _inverse_root(variance, call["epsilon"])
    return _rescale(centered, x, inverse, scale.reshape(shape), bias.reshape(shape)).reshape(
        x.shape
    )


@imports("BatchNormalization")
def batch_normalization(call: Call, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    if call.version < 14 and any(call.outputs[1:]):
        raise Unsupported("training mode before opset 14")
    shape, wide = x.shape, compute_dtype(x.dtype)
    x = x.unsqueeze(1) if x.rank == 1 else x
    scale, bias, mean, variance = (
        stored_as(per_channel(p, x) if call.get("spatial", 1) else p, wide) for p in parameters
    )
    running = []
    if call["training_mode"]:
        new_mean, _, new_variance = _moments(x, replaced(range(x.rank), 1))
        keep = call["momentum"]
        for old, new in zip(parameters[2:], (new_mean, new_variance), strict=True):
            new = stored_as(new.reshape(old.shape), old.dtype)
            running.append(elementwise(lambda a, b: a * keep + b * (1 - keep), old, new))
        mean, variance = new_mean, new_variance
    # With constant parameters both fold, which leaves one multiply-add.
    factor = elementwise(Element.__mul__, scale, _inverse_root(variance, call["epsilon"]))
    shift = elementwise(lambda bias, mean, factor: bias - mean * factor, bias, mean, factor)
    result = compute(
        x.shape, x.dtype, lambda x, factor, shift: x * factor + shift, x, factor, shift
    )
    return [result.reshape(shape), *running]


@imports("MeanVarianceNormalization")
def mean_variance_normalization(call: Call, x: Tensor) -> Tensor:
    _, centered, variance = _moments(x, normalize_axes(call["axes"], x.rank))
    epsilon = call.get("epsilon", 1e-9)
    deviation = elementwise(lambda variance: variance.apply("sqrt") + epsilon, variance)
    return elementwise(Element.__truediv__, centered, deviation, dtype=x.dtype)


@imports("LpNormalization")
def lp_normalization(call: Call, x: Tensor) -> Tensor:
    require(call["p"] in (1, 2), "its p is neither 1 nor 2")
    norm = reduce(SUM, [x.axis(call["axis"])], abs if call["p"] == 1 else lambda x: x * x, x)
    if call["p"] == 2:
        norm = elementwise(lambda total: total.apply("sqrt"), norm)
    return elementwise(lambda x, norm: where(norm.eq(0), 0, x / norm), x, norm)


@imports("LRN")
def local_response_normalization(call: Call, x: Tensor) -> Tensor:
    axis, size, none = x.axis(1), call["size"], [0] * x.rank
    require(size > 0, "its size is not positive")
    padded = structure.pad(
        x, replaced(none, axis, (size - 1) // 2), replaced(none, axis, size // 2)
    )
    window = Read(padded, replaced(identity(x.rank), axis, loop(axis) + loop(x.rank)))
    squares = accumulate(x.shape, [size], x.dtype, SUM, lambda x: x * x, window)

    def element(x: Element, squares: Element) -> Element:
        return x * (squares * (call["alpha"] / size) + call["bias"]).apply("powf", -call["beta"])

    return elementwise(element, x, squares)
