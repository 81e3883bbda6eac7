"""Convolutions, in any number of dimensions."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from ..._ir.generic import Linear, identity, loop
from ..._sizes import Shape, Size, ceil_div, equals, maximum, product, same
from .. import structure
from ..element import Element
from ..integer_products import IntegerFactors
from ..operands import Read
from ..primitives import ElementFunction, contract, elementwise, stored_as
from ..registry import Call, imports
from ..sizing import any_open, assume, quotient, require, require_all, require_shape
from ..tensor import Span, Tensor, replaced
from ..window import Window, WindowAxis, auto_pad, read_axes
from .activations import sigmoid
from .normalization import per_channel


def convolve(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    """Without bias, in the type in which `x` is computed."""
    return _convolve(x, filters, Window.of(call, x, _kernel(call, x, filters)), call["group"])


def convolve_integers(call: Call, integers: IntegerFactors) -> Tensor:
    x, filters = integers.lhs, integers.rhs
    window = Window.of(call, x, _kernel(call, x, filters))
    total = _convolve(x, filters, window, call["group"], integers)
    return integers.corrected(total, range(1, x.rank), (filters.shape[0], *[1] * (x.rank - 2)))


def _kernel(call: Call, x: Tensor, filters: Tensor) -> Shape:
    kernel = filters.dims(x.rank)[2:]
    require_shape(
        call["kernel_shape"] or kernel,
        kernel,
        f"its kernel_shape doesn't fit filters of shape {list(filters.shape)}",
    )
    return kernel


def _convolve(
    x: Tensor, filters: Tensor, window: Window, groups: int, integers: IntegerFactors | None = None
) -> Tensor:
    (batch, channels), (outputs, depth) = x.shape[:2], filters.shape[:2]
    message = (
        f"filters {list(filters.shape)} in {groups} groups don't fit the input {list(x.shape)}"
    )
    require_all((groups > 0, equals(channels, depth * groups)), message)
    members = quotient(outputs, groups, message)
    shape, rank = (batch, outputs, *window.output), x.rank
    loops = identity(2 * rank)
    n, o = loops[:2]
    multiply: ElementFunction = integers.product if integers else Element.__mul__

    def padded(x: Tensor) -> Tensor:
        return integers.pad(window, x) if integers else window.pad(x, 0)

    if groups == 1:
        image = Read(padded(x), (n, loop(rank), *window.access(2, rank + 1)))
        taps = Read(filters, (o, *loops[rank:-1]))
        return contract(shape, (depth, *window.kernel), image, taps, product=multiply)
    if same((channels, outputs), (groups, groups)):
        image = Read(padded(x), (n, o, *window.access(2, rank)))
        taps = Read(filters, (o, Linear(), *loops[rank:-2]))
        return contract(shape, window.kernel, image, taps, product=multiply)
    x = x.reshape(replaced(x.shape, 1, groups, depth))
    filters = filters.reshape(replaced(filters.shape, 0, groups, members))
    image = Read(padded(x), (n, loop(1), loop(rank + 1), *window.access(3, rank + 2)))
    taps = Read(filters, (loop(1), loop(2), *loops[rank + 1 :]))
    grouped = replaced(shape, 1, groups, members)
    return contract(grouped, (depth, *window.kernel), image, taps, product=multiply).reshape(shape)


def with_bias(total: Tensor, bias: Tensor | None, model: Tensor) -> Tensor:
    if not bias:
        return stored_as(total, model.dtype)
    return elementwise(Element.__add__, total, per_channel(bias, total), dtype=model.dtype)


@imports("Conv")
def conv(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    if integers := IntegerFactors.of_decoded(x, filters, 0):
        return with_bias(integers.scaled(convolve_integers(call, integers), 1), bias, x)
    return with_bias(convolve(call, x, filters), bias, x)


@imports("CausalConvWithState")
def causal_conv(
    call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None, past: Tensor | None = None
) -> list[Tensor]:
    (batch, channels, length), taps, step = x.dims(3), filters.dims(3)[2], call.get("dilation", 1)
    require_all((taps > 0, 0 < step < 2**31), f"it has {taps} taps with the dilation {step}")
    filters, held = filters.conformed((channels, 1, taps)), (taps - 1) * step
    if past:
        samples = structure.concat([past.conformed((batch, channels, held)), x], 2)
    else:
        samples = structure.pad(x, [0, 0, held], [0, 0, 0])
    window = Read(samples, (loop(0), loop(1), loop(2) + loop(3) * step))
    total = contract(x.shape, [taps], window, Read(filters, (loop(1), Linear(), loop(3))))
    y = with_bias(total, bias, total)
    if call.one_of("activation", "none", "silu", "swish") != "none":
        y = elementwise(lambda y: y * sigmoid(y), y)
    return [stored_as(y, x.dtype), samples.slice({2: Span(length, held)})]


@imports("ConvTranspose")
def conv_transpose(call: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    """Output `stride * q + phase` is an ordinary convolution at `q`, with filters for that phase.

    So the phases become output channels, and no zeros are inserted into the input.
    """
    axes, groups = read_axes(call, x.shape[2:], _kernel(call, x, filters)), call["group"]
    require_all(
        (groups > 0, equals(x.shape[1], filters.shape[0]), equals(x.shape[1] % max(groups, 1), 0)),
        f"filters {list(filters.shape)} in {groups} groups don't fit the input {list(x.shape)}",
    )
    for axis in axes:
        assume(axis.size > 0)
    phases = _convolve_phases(x, _phase_filters(filters, axes, groups), axes)
    rank, counts = len(axes), phases.shape[-len(axes) :]
    order = _interleave(range(3 + rank, phases.rank), range(2, 2 + rank))
    lengths = [count * axis.stride for count, axis in zip(counts, axes, strict=True)]
    whole = phases.transpose(0, 1, 2 + rank, *order)
    whole = whole.reshape((x.shape[0], filters.shape[1] * groups, *lengths))
    starts, sizes = zip(*_transposed_extents(call, axes), strict=True)
    low = [-start for start in starts]
    high = [start + size - n for start, size, n in zip(starts, sizes, lengths, strict=True)]
    return with_bias(structure.pad(whole, [0, 0, *low], [0, 0, *high]), bias, x)


def _convolve_phases(
    x: Tensor, phased: Tensor, axes: Sequence[WindowAxis], skipped: tuple[int, ...] = ()
) -> Tensor:
    """Gives `[N, G, *phases, O/G, *positions]`.

    Where the stride doesn't divide the kernel, the later phases start with a tap of zeros. They
    get a convolution without it. `skipped` counts such taps on the axes that are done.
    """
    rank, dim = len(axes), len(skipped)
    if dim < rank:
        axis, taps = axes[dim], phased.shape[dim - rank]
        longer = axis.span % axis.stride
        if any_open(longer, taps) or not longer or taps == 1:
            return _convolve_phases(x, phased, axes, (*skipped, 0))
        early = phased.slice({1 + dim: range(longer)})
        late = phased.slice({1 + dim: range(longer, axis.stride), 3 + rank + dim: range(1, taps)})
        parts = [_convolve_phases(x, f, axes, (*skipped, n)) for n, f in enumerate((early, late))]
        return structure.concat(parts, 2 + dim)
    outputs, (depth, *kernel) = phased.shape[: 2 + rank], phased.shape[2 + rank :]
    overlaps = tuple(
        WindowAxis(axis.size, taps, 1, 1, taps - 1, taps - 1 + extra)
        for axis, taps, extra in zip(axes, kernel, skipped, strict=True)
    )
    window = Window(overlaps, tuple(axis.size + axis.high for axis in overlaps))
    total = _convolve(
        x, phased.reshape((product(outputs), depth, *kernel)), window, int(outputs[0])
    )
    return total.reshape((x.shape[0], *outputs, *window.output))


def _interleave(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return list(chain.from_iterable(zip(first, second, strict=True)))


def _phase_filters(filters: Tensor, axes: Sequence[WindowAxis], groups: int) -> Tensor:
    """From `[C, O/G, *kernel]` to `[G, *phases, O/G, C/G, *taps]`."""
    channels, outputs = filters.shape[:2]
    rank, strides = len(axes), [axis.stride for axis in axes]
    spread = filters.reshape((channels, outputs, *_interleave(filters.shape[2:], [1] * rank)))
    gaps = _interleave([0] * rank, [axis.dilation - 1 for axis in axes])
    lengths = [axis.kernel * axis.dilation for axis in axes]
    dilated = structure.pad(spread, [0] * spread.rank, [0, 0, *gaps])
    dilated = dilated.reshape((channels, outputs, *lengths))
    taps = [ceil_div(axis.span, axis.stride) for axis in axes]
    tails = [n * stride - length for n, stride, length in zip(taps, strides, lengths, strict=True)]
    split = structure.pad(dilated, [0] * dilated.rank, [0, 0, *tails])
    split = split.reshape((groups, channels // groups, outputs, *_interleave(taps, strides)))
    tap_axes, phase_axes = range(3, split.rank, 2), range(4, split.rank, 2)
    return structure.flip(split, tap_axes).transpose(0, *phase_axes, 2, 1, *tap_axes)


def _transposed_extents(call: Call, axes: Sequence[WindowAxis]) -> list[tuple[Size, Size]]:
    """Where the output starts in the uncropped result, and its size, on each axis."""
    mode, rank = auto_pad(call), len(axes)
    extras, wanted = call["output_padding"] or [0] * rank, (call["output_shape"] or ())[-rank:]
    if not wanted and mode.startswith("SAME"):
        wanted = [axis.size * axis.stride for axis in axes]
    require(
        len(extras) == rank and min(extras) >= 0 and len(wanted) in (0, rank),
        f"its output_padding and output_shape must have {rank} numbers, none negative",
    )
    extents: list[tuple[Size, Size]] = []
    for dim, (axis, extra) in enumerate(zip(axes, extras, strict=True)):
        whole = (axis.size - 1) * axis.stride + axis.span + extra
        if wanted:
            cut = maximum(whole - wanted[dim], 0)
            extents.append((cut // 2 if mode == "SAME_UPPER" else cut - cut // 2, wanted[dim]))
        else:
            extents.append(
                (0, whole) if mode == "VALID" else (axis.low, whole - axis.low - axis.high)
            )
    return extents
