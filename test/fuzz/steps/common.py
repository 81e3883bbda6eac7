"""The table of steps, and what many of them need."""

import ml_dtypes
import numpy as np

from ..builder import is_static, size_of, values_of
from ..oracle import Unsuitable

STEPS = {}
INT_MAX = 2**63 - 1
FLOATS = [*map(np.dtype, ("float32", "float16", ml_dtypes.bfloat16, "float64"))]
_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NARROW = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn", "int4", "uint4")
DTYPES = [
    *FLOATS,
    *_INTEGERS,
    np.dtype(bool),
    *(np.dtype(getattr(ml_dtypes, n)) for n in _NARROW),
]
DTYPE_WEIGHTS = [60, 12, 4, 4, *[1.5] * 9, *[0.3] * 6]


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def need(condition):
    if not condition:
        raise Unsuitable("the step doesn't suit the value")


def number(g, x, value):
    return g.constant(np.asarray(value).astype(x.dtype))


def broadcastable(g, shape):
    """Some sizes become 1: always, or only in some feeds."""

    def changed(size):
        sometimes = size_of(1 if n and g.chance(0.5) else v for n, v in enumerate(values_of(size)))
        return g.choices([size, 1, sometimes], [12, 5, 0.3 if is_static(size) else 2])[0]

    return [*map(changed, shape[g.choice([0, 0, 0, 1, 2]) :])]


def indices(g, shape, size):
    """Of an axis of this size, some of them negative."""
    sizes, numbers = values_of(size), np.random.default_rng(g.getrandbits(32))
    if is_static(*shape) and g.chance(0.5):
        need(sizes.min())
        return g.constant(numbers.integers(-sizes.min(), sizes.min(), shape))
    dtype = g.choice(["int64", "int64", "int32"])
    return g.input(shape, dtype, lambda n, own: numbers.integers(-sizes[n], max(sizes[n], 1), own))


def fed(g, shape, numbers):
    """An int64 input with one of the numbers for each feed."""
    return g.input(shape, "int64", lambda feed, own: np.full(own, values_of(numbers)[feed]))
