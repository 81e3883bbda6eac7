"""An ONNX value during import: a NumPy array for as long as it is constant, else an SSA value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from mlir import ir

from .._ir import views
from .._ir.layout import Layout, Shape
from .._ir.types import shape_of
from . import limits
from .constants import materialize, may_fold
from .dtypes import type_string
from .faults import Mismatch, NotConstant, Unsupported, require


@dataclass(eq=False)
class Tensor:
    """Has either `array` or `ssa`. An empty tensor is always constant, so no op ever reads one."""

    dtype: np.dtype
    shape: Shape
    array: np.ndarray | None = None
    ssa: ir.Value | None = None
    sources: frozenset[str] | None = (
        None  # the model's inputs on whose values a node's output rests
    )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def type_string(self) -> str:
        return type_string(self.dtype)

    def materialize(self) -> ir.Value:
        return self.ssa if self.array is None else materialize(self.array)

    def known(self) -> np.ndarray:
        """The value of an operand that decides a shape."""
        if self.array is None:
            raise NotConstant(self.sources or frozenset())
        limits.check_table(self.size)
        return self.array

    def numbers(self) -> list[Any]:
        return self.known().reshape(-1).tolist()

    def number(self) -> Any:
        return self.scalar().known().item()

    def scalar(self) -> Tensor:
        require(self.size == 1, f"it needs a scalar, not the shape {list(self.shape)}")
        return self.reshape(())

    def dims(self, rank: int) -> Shape:
        require(self.rank == rank, f"it needs rank {rank}, not the shape {list(self.shape)}")
        return self.shape

    def axis(self, axis: int) -> int:
        return normalize_axes([axis], self.rank)[0]

    def reshape(self, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        limits.check_shape(shape)
        require(prod(shape) == self.size, f"{list(self.shape)} can't be reshaped to {list(shape)}")
        if self.array is not None and _may_reshape(self.array, shape):
            return constant(self.array.reshape(shape))
        return self._view(views.reshape(self.materialize(), shape))

    def transpose(self, *order: int) -> Tensor:
        require(
            sorted(order) == list(range(self.rank)),
            f"{list(order)} is not a permutation of the axes of {list(self.shape)}",
        )
        if self.array is not None:
            return constant(self.array.transpose(order))
        return self._view(views.transpose(self.ssa, order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [dim for dim in range(self.rank) if dim != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(*order)

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        require(
            broadcast_shapes(self.shape, shape) == shape,
            f"{list(self.shape)} can't be broadcast to {list(shape)}",
        )
        if 0 in shape:
            return full(shape, 0, self.dtype)
        if self.array is not None:
            return constant(np.broadcast_to(self.array, shape))
        return self._view(views.broadcast(self.ssa, shape))

    def slice(self, ranges: dict[int, range]) -> Tensor:
        """Keeps these ascending positions on some axes."""
        kept = [ranges.get(dim, range(size)) for dim, size in enumerate(self.shape)]
        shape = tuple(map(len, kept))
        if 0 in shape:
            return full(shape, 0, self.dtype)
        require(
            all(r[0] >= 0 and r[-1] < size for r, size in zip(kept, self.shape, strict=True)),
            f"the shape {list(self.shape)} is too small",
        )
        starts, steps = [r.start for r in kept], [r.step if len(r) > 1 else 1 for r in kept]
        if self.array is not None:
            cuts = (slice(r[0], r[-1] + 1, step) for r, step in zip(kept, steps, strict=True))
            return constant(self.array[tuple(cuts)])
        return self._view(views.sliced(self.ssa, starts, shape, steps))

    def select(self, axis: int, position: int) -> Tensor:
        """The tensor at one position of an axis, without that axis."""
        part = self.slice({axis: range(position, position + 1)})
        return part.reshape(replaced(self.shape, axis))

    def unsqueeze(self, axis: int) -> Tensor:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def _view(self, value: ir.Value) -> Tensor:
        view = from_ssa(value, self.dtype)
        view.sources = self.sources
        return view


@dataclass(eq=False)
class TensorList(Tensor):
    """An ONNX sequence, which exists only during import. The schemas say which ops take one."""

    items: tuple[Tensor, ...] = ()

    @property
    def type_string(self) -> str:
        return f"seq({type_string(self.dtype)})"

    def materialize(self) -> ir.Value:
        raise Unsupported("a sequence at run time")


def constant(values: Any, dtype: np.dtype | None = None) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.dtype, array.shape, array)


def full(shape: Sequence[int], value: Any, dtype: np.dtype) -> Tensor:
    limits.check_shape(shape)
    return constant(np.broadcast_to(np.asarray(value, dtype), shape))


def from_ssa(value: ir.Value, dtype: np.dtype) -> Tensor:
    return Tensor(dtype, shape_of(value), ssa=value)


def replaced(items: Sequence[Any], position: int, *others: Any) -> tuple[Any, ...]:
    """`items` with `others` in the place of the one at `position`."""
    return (*items[:position], *others, *items[position + 1 :])


def normalize_axes(axes: Iterable[int], rank: int) -> list[int]:
    """Counts negative axes from the end."""
    axes = list(axes)
    for axis in axes:
        require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    normalized = [axis % rank for axis in axes]
    require(len(set(normalized)) == len(axes), f"the axes {axes} repeat")
    return normalized


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise Mismatch(f"the shapes {listed} can't be broadcast together")
    limits.check_shape(result)
    return tuple(result)


def _may_reshape(array: np.ndarray, shape: Shape) -> bool:
    if array.flags.c_contiguous:
        return True
    is_view = Layout(array.shape, array.strides).reshaped(shape) is not None
    return is_view or may_fold(array.size, array.dtype, array)
