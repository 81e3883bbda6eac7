"""Spectra. DFT and STFT are products with a constant matrix, which suits short frames of speech."""

import numpy as np

from ..._ir.generic import identity, loop
from ..._sizes import Size, most
from .. import limits
from ..dtypes import FLOAT64, compute_dtype, from_onnx
from ..element import Element, where
from ..operands import Position, Read
from ..primitives import compute, contract, stored_as
from ..registry import Call, imports
from ..sizing import require, require_all
from ..tensor import Span, Tensor, constant, full, replaced

# A real signal's first and last bins are real. PyTorch's exporter spells atan2 so that a negative
# one has the phase -pi, where the model was trained with pi. A tilt far below any rounding error
# puts those bins on the side of pi.
_TILT = 2.0**-60


def _transform(x: Tensor, axis: int, size: Size, *, inverse: bool, onesided: bool) -> Tensor:
    """The last axis of `x` has the real part, and perhaps the imaginary one."""
    length, parts = int(size), int(x.shape[-1])
    require(parts in (1, 2) and length > 0, f"{list(x.shape)} has no DFT of length {length}")
    half = length // 2 + 1
    inputs = min(int(x.shape[axis]), half if onesided and inverse else length)
    outputs = half if onesided and not inverse else length
    limits.check_table(4 * inputs * outputs)
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    roots = np.exp((2j if inverse else -2j) * np.pi * turns).round(15) / (length if inverse else 1)
    if onesided and not inverse:
        roots[:, 2 * np.arange(outputs) % length == 0] *= 1 - _TILT * 1j
    # [input, its part, output, its part]
    matrix = np.stack([np.stack([z.real, z.imag], -1) for z in (roots, 1j * roots)], 1)
    if onesided and inverse:
        # Each frequency but the two ends also stands for its mirror image, and the result is real.
        matrix = matrix[..., :1] * np.where(2 * np.arange(inputs) % length, 2, 1).reshape(
            -1, 1, 1, 1
        )
    factor = constant(np.ascontiguousarray(matrix[:, :parts]), compute_dtype(x.dtype))
    loops, k, part = identity(x.rank), loop(x.rank), loop(x.rank + 1)
    signal = Read(x.slice({axis: range(inputs)}), (*replaced(loops[:-1], axis, k), part))
    shape = (*replaced(x.shape[:-1], axis, outputs), factor.shape[-1])
    total = contract(
        shape, factor.shape[:2], signal, Read(factor, (k, part, loops[axis], loops[-1]))
    )
    return stored_as(total, x.dtype)


@imports("DFT")
def dft(call: Call, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    dim = x.axis(axis.number() if axis else call.get("axis", -2))
    require(dim < x.rank - 1, "its axis is that of the real and imaginary parts")
    inverse, onesided = bool(call["inverse"]), bool(call["onesided"])
    natural = 2 * (x.shape[dim] - 1) if inverse and onesided else x.shape[dim]
    size = length.number() if length else natural
    # A plain sum rounds more than an FFT does, and this one may be long.
    wide = _transform(stored_as(x, FLOAT64), dim, size, inverse=inverse, onesided=onesided)
    return stored_as(wide, x.dtype)


@imports("STFT")
def stft(
    call: Call, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    batch, samples, parts = (x := x.unsqueeze(2) if x.rank == 2 else x).dims(3)
    hop, size = step.number(), length.number() if length else window.size if window else samples
    require_all(
        (hop > 0, size > 0, size <= samples), f"{samples} samples have no frames of {size} by {hop}"
    )
    count = (samples - size) // hop + 1
    frame = Read(
        x, (loop(0), loop(1) * min(hop, most(samples) or limits.MAX_ELEMENTS) + loop(2), loop(3))
    )
    taper = Read(window or full([size], 1, x.dtype), (loop(2),))
    frames = compute((batch, count, size, parts), x.dtype, lambda x, w: x * w, frame, taper)
    return _transform(frames, 2, size, inverse=False, onesided=bool(call["onesided"]))


@imports("MelWeightMatrix")
def mel_weight_matrix(call: Call, bands: Tensor, length: Tensor, *settings: Tensor) -> Tensor:
    """Each band is a triangle over three neighbouring edges, which are evenly spaced in mels."""
    (count,), (size,) = bands.scalar().sizes(), length.scalar().sizes()
    require_all((count >= 0, size >= 0), f"it has {count} bands of a DFT of length {size}")

    def edge(*numbers: Element) -> Element:
        at, rate, *ends = (number.to(FLOAT64) for number in numbers)
        low, high = ((hertz / 700).apply("log1p") for hertz in ends)
        hertz = (low + at * (high - low) / (count + 2)).apply("expm1") * 700
        return (hertz * (size + 1) / rate).apply("floor")

    def weight(at: Element, left: Element, peak: Element, right: Element) -> Element:
        at = at.to(FLOAT64)
        foot = where(at < peak, left, right)
        slope = where(foot.eq(peak), 0, (at - foot) / (peak - foot))
        return where(at.eq(peak), 1, slope.maximum(0))

    edges = compute([count + 2], FLOAT64, edge, Position(loop(0)), *(x.scalar() for x in settings))
    corners = (edges.slice({0: Span(first, count)}) for first in range(3))
    dtype = from_onnx(call["output_datatype"])
    return compute((size // 2 + 1, count), dtype, weight, Position(loop(0)), *corners)
