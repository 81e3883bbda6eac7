"""Turns NumPy arrays into splats and weights, and keeps the account of constant folding."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from mlir import ir

from .._ir import ops, views
from .._ir.buffers import number
from .._ir.generic import empty, splat
from .._ir.types import element_type
from .._sizes import Shape, is_empty
from .._weights import WeightStore
from . import dtypes, limits

_ACTIVE: ContextVar["ConstantPool"] = ContextVar("constant_pool")


class ConstantPool:
    """Like MLIR's insertion point, the active pool is implicit."""

    def __init__(self, store: WeightStore) -> None:
        self._store, self._folding_bytes = store, limits.MAX_FOLDED_BYTES
        # The arrays are kept so that their addresses can't be reused.
        self._keys: dict[tuple[int, int, np.dtype, np.dtype], tuple[str, np.ndarray]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def spend(self, nbytes: int) -> bool:
        """Small results are free: shape arithmetic must fold however much came before."""
        if nbytes > max(self._folding_bytes, 4096):
            return False
        self._folding_bytes -= nbytes
        return True

    def key(self, array: np.ndarray, dtype: np.dtype) -> str:
        """Hashes a weight once, however many nodes use it."""
        if not array.flags.c_contiguous:
            return self._store.add(array, dtype)
        identity = array.ctypes.data, array.size, array.dtype, dtype
        if identity not in self._keys:
            self._keys[identity] = self._store.add(array, dtype), array
        return self._keys[identity][0]


def may_fold(steps: int, dtype: np.dtype, *operands: np.ndarray) -> bool:
    is_small = steps <= max(limits.MAX_FOLDED_STEPS, sum(compact(a).size for a in operands))
    return is_small and _ACTIVE.get().spend(steps * dtype.itemsize)


def compact(array: np.ndarray) -> np.ndarray:
    """The array before it was broadcast, at the same rank."""
    if all(array.strides):
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def as_bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def uniform_value(array: np.ndarray) -> float | None:
    """The value of all the elements, if they have the same."""
    array = compact(array)
    bits = as_bits(array)
    if not bits.size or bits.flat[0] != bits.flat[-1] or bits.size > limits.MAX_FOLDED_STEPS:
        return None
    if bits.size > 2 and (bits != bits.flat[0]).any():
        return None
    return (float if dtypes.is_float(array.dtype) else int)(array.flat[0])


def materialize(array: np.ndarray, shape: Shape, dtype: np.dtype | None = None) -> ir.Value:
    """A broadcast or transposed array becomes a view of the weight that it came from."""
    if array.dtype not in dtypes.NATIVE_TYPES:
        array = as_bits(array)
    dtype = array.dtype if dtype is None else dtype
    element = element_type(dtype)
    if is_empty(shape):
        return empty(shape, element)
    if (value := uniform_value(array)) is not None:
        return splat(shape, number(element, value))
    stored, order = compact(array), list(range(array.ndim))
    if not stored.flags.c_contiguous:
        by_stride = sorted(order, key=lambda dim: -stored.strides[dim])
        if stored.transpose(by_stride).flags.c_contiguous:
            stored, order = stored.transpose(by_stride), by_stride
    key = _ACTIVE.get().key(stored, dtype)
    weight = ops.WeightOp(ir.RankedTensorType.get(stored.shape, element), key).result
    return views.broadcast(views.transpose(weight, np.argsort(order).tolist()), array.shape)
