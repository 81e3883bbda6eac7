"""Ops that draw random numbers.

The generator is SplitMix64 used by its counter: a number is a hash of a key and of the element's
position. So any thread or lane can compute any element, and a fused kernel may compute it again.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import xxhash

from ..._ir.generic import Linear, loop
from ..._plan import SEED_INPUT
from ..._sizes import Size, product
from .. import structure
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, compute_dtype, from_onnx, is_float
from ..element import Element, where
from ..operands import Position, Read
from ..primitives import MAXIMUM, SUM, accumulate, cast, compute, elementwise, reduce
from ..registry import Call, imports
from ..sizing import active_solver, require, require_all
from ..tensor import Tensor, constant, from_sizes, full

_UINT64 = np.dtype("uint64")
_GAMMA = 0x9E3779B97F4A7C15


def _bits(key: Element, counter: Element) -> Element:
    """Number `counter` of the stream that starts at `key`."""
    z = key + (counter + 1) * _GAMMA
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def _fraction(bits: Element, dtype: np.dtype) -> Element:
    """In [0, 1), from as many of the highest bits as the type holds exactly."""
    count, whole = (53, INT64) if dtype == FLOAT64 else (24, INT32)
    return (bits >> (64 - count)).to(whole).to(compute_dtype(dtype)) * 2.0**-count


def _key_words(call: Call) -> list[Tensor]:
    """What sets these numbers apart: the seed, the node, the run, and the trip of each loop."""
    assert call.seeds is not None
    late, seed = active_solver().late, call.seeds.select(0, 0)
    place: object = late.place
    if call["seed"] is not None:
        # Of its place, only the trips of unrolled loops may count.
        seed = constant(0, _UINT64)
        place = call["seed"], [part for part in late.place if isinstance(part, int)]
    node = constant(xxhash.xxh64_intdigest(repr(place).encode()), _UINT64)
    trips = (from_sizes([active_solver().settled(c)], INT64).scalar() for c in late.counters)
    return [seed, node, call.seeds.select(0, 1), *trips]


def _draw(
    call: Call,
    shape: Sequence[Size],
    dtype: np.dtype,
    payload: Callable[..., Element],
    *operands: Tensor,
) -> Tensor:
    """The payload takes 64 random bits, and then the operands' elements."""
    words = _key_words(call)
    at = sum((loop(dim) * product(shape[dim + 1 :]) for dim in range(len(shape))), Linear())

    def element(position: Element, key: Element, *others: Element) -> Element:
        for word in others[: len(words) - 1]:
            key = _bits(key, word.to(_UINT64))
        return payload(_bits(key, position.to(_UINT64)), *others[len(words) - 1 :])

    result = compute(shape, dtype, element, Position(at), *words, *operands)
    result.sources = active_solver().late.rests_on | {SEED_INPUT}
    return result


def _shape_and_type(call: Call, model: Tensor | None) -> tuple[Sequence[Size], np.dtype]:
    dtype = model.dtype if model and call["dtype"] is None else from_onnx(call["dtype"])
    require(is_float(dtype), f"it draws floats, not {dtype}")
    require(model or min(call["shape"], default=0) >= 0, "its shape has a negative size")
    return model.shape if model else call["shape"], dtype


@imports("RandomUniform", "RandomUniformLike")
def random_uniform(call: Call, model: Tensor | None = None) -> Tensor:
    shape, dtype = _shape_and_type(call, model)
    low, high = call["low"], call["high"]
    with np.errstate(all="ignore"):
        greatest = float(np.nextafter(np.asarray(high, dtype), np.asarray(low, dtype)))

    def element(bits: Element) -> Element:
        value = _fraction(bits, dtype) * (high - low) + low
        return value.minimum(greatest) if low < high else value  # rounding could reach `high`

    return _draw(call, shape, dtype, element)


@imports("RandomNormal", "RandomNormalLike")
def random_normal(call: Call, model: Tensor | None = None) -> Tensor:
    shape, dtype = _shape_and_type(call, model)

    def element(bits: Element) -> Element:
        """Box and Muller's transform."""
        others = _bits(bits, bits.like(0)) if dtype == FLOAT64 else bits << 32
        radius = ((1 - _fraction(bits, dtype)).apply("log") * -2).apply("sqrt")
        angle = (_fraction(others, dtype) - 0.5) * math.tau
        return radius * angle.apply("cos") * call["scale"] + call["mean"]

    return _draw(call, shape, dtype, element)


@imports("Bernoulli")
def bernoulli(call: Call, chance: Tensor) -> Tensor:
    dtype = chance.dtype if call["dtype"] is None else from_onnx(call["dtype"])

    def element(bits: Element, p: Element) -> Element:
        return (_fraction(bits, p.dtype) < p).to(dtype)

    return _draw(call, chance.shape, dtype, element, chance)


@imports("Multinomial")
def multinomial(call: Call, logits: Tensor) -> Tensor:
    """A sample is the number of classes whose running total a uniform number reaches."""
    (batch, classes), samples, dtype = logits.dims(2), call["sample_size"], from_onnx(call["dtype"])
    require(dtype in (INT32, INT64), f"it draws int32 or int64, not {dtype}")
    require_all((samples >= 0, classes > 0), "it needs a class, and no negative sample_size")
    wide = FLOAT64 if logits.dtype == FLOAT64 else FLOAT32
    greatest = reduce(MAXIMUM, [1], lambda x: x, logits)
    weights = elementwise(lambda x, top: (x - top).apply("exp"), logits, greatest, dtype=wide)
    totals = structure.scan(weights, 1, SUM, exclusive=False, reverse=False)
    whole = totals.select(1, classes - 1).unsqueeze(1)
    drawn = _draw(call, (batch, samples), wide, lambda bits, w: _fraction(bits, wide) * w, whole)
    row, sample, each = map(loop, range(3))
    reads = Read(totals, (row, each)), Read(drawn, (row, sample))
    counts = accumulate(drawn.shape, [classes], INT32, SUM, lambda t, u: (t <= u).to(INT32), *reads)
    return cast(counts, dtype)


@imports("Dropout")
def dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    ratio = ratio.scalar() if ratio else constant(0.5, FLOAT32)
    if not training or training.uniform == 0 or ratio.uniform == 0:
        return x, full(x.shape, 1, BOOL if call.version >= 10 else x.dtype)
    require(ratio.uniform is None or 0 <= ratio.uniform < 1, "its ratio is not in [0, 1)")
    wide = compute_dtype(x.dtype)
    dropped = elementwise(
        lambda ratio, is_on: where(is_on, ratio.to(wide), 0), ratio, training.scalar(), dtype=wide
    )
    mask = _draw(call, x.shape, BOOL, lambda bits, share: _fraction(bits, wide) >= share, dropped)
    kept = elementwise(
        lambda x, is_kept, share: where(is_kept, x / (1 - share), 0), x, mask, dropped
    )
    return kept, mask
