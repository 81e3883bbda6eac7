"""An ONNX value during import. It becomes an SSA value only when nothing simpler describes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from .._ir import views
from .._ir.generic import empty
from .._ir.layout import Layout
from .._ir.types import element_type, shape_of
from .._sizes import Shape, Size, Undecided, equals, fixed, is_empty, known, named, product, same
from . import limits, size_arrays
from .broadcasting import require_broadcast
from .constants import materialize, may_fold, uniform_value
from .dtypes import type_string
from .faults import NotConstant, Sources, Unsupported
from .sizing import active_solver, any_open, prefer, require, require_all, require_shape


class Span(NamedTuple):
    """Ascending positions on an axis: a `range` whose start and length may be open."""

    start: Size
    length: Size
    step: int = 1


@dataclass(eq=False)
class Tensor:
    """Has one of `array`, `entries`, `fill` and `ssa`. One that is always empty has no `ssa`."""

    dtype: np.dtype
    shape: Shape
    array: np.ndarray | None = None
    entries: np.ndarray | None = None  # a few objects, of which some depend on open sizes
    fill: np.ndarray | None = None  # the one value of a constant of open shape
    ssa: ir.Value | None = None
    sources: Sources | None = None  # of a node's output
    measured: Callable[[], Tensor] | None = None  # gives it entries; see `measuring.py`

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_empty(self) -> bool:
        """At every size."""
        return is_empty(self.shape)

    @property
    def uniform(self) -> float | None:
        """The value of all the elements, if they are constant and have the same."""
        values = self.fill if self.array is None else self.array
        return None if values is None else uniform_value(values)

    @property
    def listed(self) -> np.ndarray | None:
        """Its elements, if they follow from constants and sizes alone."""
        return self.entries if self.array is None else self.array

    @property
    def type_string(self) -> str:
        return type_string(self.dtype)

    def materialize(self) -> ir.Value:
        if self.ssa is not None:
            return self.ssa
        if active_solver().is_draft:
            return empty(self.shape, element_type(self.dtype))
        if self.entries is not None:
            return size_arrays.materialize(self.entries, self.dtype)
        values = self.fill if self.array is None else self.array
        assert values is not None
        return materialize(values, self.shape)

    def known(self) -> np.ndarray:
        """The value of an operand that must be constant."""
        if self.entries is not None:
            raise Undecided(named(min(size_arrays.dims_in(self.entries))))
        if self.ssa is not None:
            raise NotConstant(self.sources or frozenset())
        limits.check_table(size := int(self.size))
        return np.empty(size, self.dtype) if self.array is None else self.array

    def numbers(self) -> list[Any]:
        return self.known().reshape(-1).tolist()

    def number(self) -> Any:
        return self.scalar().known().item()

    def sizes(self) -> list[Any]:
        """Like `numbers`, for an operand that decides a shape and may hold open sizes."""
        if self.measured:
            return self.measured().sizes()
        if self.entries is None:
            return self.numbers()
        return list(map(size_arrays.as_size, self.entries.flat))

    def scalar(self) -> Tensor:
        message = f"it needs a scalar, not the shape {list(self.shape)}"
        return self.conformed((1,) * self.rank, message).reshape(())

    def dims(self, rank: int) -> Shape:
        require(self.rank == rank, f"it needs rank {rank}, not the shape {list(self.shape)}")
        return self.shape

    def axis(self, axis: int) -> int:
        return normalize_axes([axis], self.rank)[0]

    def conformed(self, shape: Sequence[Size], message: str = "") -> Tensor:
        """Requires that it has this shape, and gives its sizes these very forms."""
        if same(self.shape, shape):
            return self
        require_shape(self.shape, shape, message or f"{list(self.shape)} is not {list(shape)}")
        return self.slice({dim: Span(0, size) for dim, size in enumerate(shape)})

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        shape = tuple(shape)
        limits.check_shape(shape)
        if not same(size := product(shape), self.size):
            message = f"{list(self.shape)} can't be reshaped to {list(shape)}"
            _equate_parts(self.shape, shape, message)
            return self.reshape([self.size]).conformed([size], message).reshape(shape)
        if self.fill is not None or self.is_empty:
            return self._uniform(shape)
        if self.entries is not None or (self.array is not None and _is_cheap(self.array, shape)):
            return self._listing(self.listed.reshape(shape))  # type: ignore[union-attr]
        view = self._view(views.reshape(self.materialize(), shape))
        if measured := self.measured:
            view.measured = lambda: measured().reshape(shape)
        return view

    def transpose(self, *order: int) -> Tensor:
        require(
            sorted(order) == list(range(self.rank)),
            f"{list(order)} is not a permutation of the axes of {list(self.shape)}",
        )
        if self.fill is not None:
            return self._uniform([self.shape[dim] for dim in order])
        if self.listed is not None:
            return self._listing(self.listed.transpose(order))
        return self._view(views.transpose(self.ssa, order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [dim for dim in range(self.rank) if dim != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(*order)

    def broadcast(self, shape: Sequence[Size]) -> Tensor:
        shape = tuple(shape)
        limits.check_shape(shape)
        require_broadcast(self.shape, shape)
        if is_empty(shape) or self.is_empty or self._stays_uniform(shape):
            return self._uniform(shape)
        is_small = self.entries is None or known(product(shape) <= size_arrays.MAX_ENTRIES)
        if self.listed is not None and not any_open(*shape) and is_small:
            return self._listing(np.broadcast_to(self.listed, fixed(shape)))
        return self._view(views.broadcast(self.materialize(), shape))

    def fitted(self, shape: Sequence[Size]) -> Tensor:
        """Requires that it can be broadcast to `shape`. Each size is then 1, or that of `shape`."""
        require_broadcast(self.shape, shape)
        pairs = zip(self.shape, shape[len(shape) - self.rank :], strict=True)
        sizes = [1 if same(own, 1) else size for own, size in pairs]
        return self if same(sizes, self.shape) else self.broadcast(sizes)

    def slice(self, ranges: Mapping[int, range | Span]) -> Tensor:
        """Keeps these ascending positions on some axes."""
        spans = [_span(ranges.get(dim, Span(0, size))) for dim, size in enumerate(self.shape)]
        starts, shape, steps = zip(*spans, strict=True) if spans else ((), (), ())
        if is_empty(shape):
            return self._uniform(shape)
        message = f"the shape {list(self.shape)} is too small"
        for (start, length, step), size in zip(spans, self.shape, strict=True):
            require_all((start >= 0, start + (length - 1) * step < size), message)
        if self.is_empty or self._stays_uniform((*starts, *shape)):
            return self._uniform(shape)
        if self.listed is not None and not any_open(*starts, *shape):
            cuts: list[Any] = [slice(at, at + (n - 1) * step + 1, step) for at, n, step in spans]
            return self._listing(self.listed[(*cuts, ...)])
        return self._view(views.sliced(self.materialize(), starts, shape, steps))

    def select(self, axis: int, position: Size) -> Tensor:
        """The tensor at one position of an axis, without that axis."""
        return self.slice({axis: Span(position, 1)}).reshape(replaced(self.shape, axis))

    def unsqueeze(self, axis: int) -> Tensor:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def settled(self) -> Tensor:
        """For a draft: the tensor with its sizes in their latest forms."""
        if self.entries is not None:
            entries = [size_arrays.settled(entry) for entry in self.entries.flat]
            return self._listing(size_arrays.objects(entries, self.entries.shape))
        if same(shape := tuple(map(active_solver().settled, self.shape)), self.shape):
            return self
        if self.fill is not None or is_empty(shape):
            return self._uniform(shape)
        return self._view(empty(shape, element_type(self.dtype)))

    def _stays_uniform(self, sizes: Sequence[Size]) -> bool:
        return self.fill is not None or (any_open(*sizes) and self.uniform is not None)

    def _uniform(self, shape: Sequence[Size]) -> Tensor:
        values = self.fill if self.array is None else self.array
        return full(shape, values.flat[0] if values is not None and values.size else 0, self.dtype)

    def _listing(self, values: np.ndarray) -> Tensor:
        return constant(values) if self.entries is None else from_entries(values, self.dtype)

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

    def settled(self) -> Tensor:
        return replace(self, items=tuple(item.settled() for item in self.items))


@dataclass(eq=False)
class Absent(TensorList):
    """An optional value that holds nothing. One that holds something is that thing itself."""

    is_sequence: bool = False  # what it would hold

    @property
    def type_string(self) -> str:
        return f"optional({super().type_string if self.is_sequence else type_string(self.dtype)})"


def constant(values: Any, dtype: np.dtype | None = None) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.dtype, array.shape, array)


def full(shape: Sequence[Size], value: Any, dtype: np.dtype) -> Tensor:
    limits.check_shape(shape)
    if any_open(*shape):
        return Tensor(dtype, tuple(shape), fill=np.asarray(value, dtype))
    return constant(np.broadcast_to(np.asarray(value, dtype), fixed(shape)))


def from_entries(entries: np.ndarray, dtype: np.dtype) -> Tensor:
    if dims := size_arrays.dims_in(entries):
        return Tensor(dtype, entries.shape, entries=entries, sources=frozenset(map(named, dims)))
    numbers = [size_arrays.as_number(entry, dtype) for entry in entries.flat]
    return constant(np.array(numbers).astype(dtype).reshape(entries.shape))


def from_sizes(sizes: Sequence[Size], dtype: np.dtype) -> Tensor:
    return from_entries(size_arrays.objects(sizes, (len(sizes),)), dtype)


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


def _span(kept: range | Span) -> Span:
    span = kept if isinstance(kept, Span) else Span(kept.start, len(kept), kept.step)
    return span._replace(step=1) if same(span.length, 1) else span


def without_twins(first: Sequence[Size], second: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """Each shape less the sizes that the other has too."""
    left, right = list(first), []
    for size in second:
        twin = next((number for number, own in enumerate(left) if same(own, size)), None)
        if twin is None:
            right.append(size)
        else:
            del left[twin]
    return left, right


def _equate_parts(source: Shape, shape: Shape, message: str) -> None:
    """Smaller equalities than that of the whole counts can be solved, which keeps a plain view."""
    left, right = without_twins(source, shape)
    for size in filter(any_open, left):
        for divisor in (n for n in right if isinstance(n, int) and n > 1):
            if any(same(part, size // divisor) for part in right):
                prefer(equals(size % divisor, 0))
    twins, claim = without_twins(source, left)[0], equals(product(left), product(right))
    if all(known(size > 0) for size in twins):
        require(claim, message)
    else:
        prefer(claim)


def _is_cheap(array: np.ndarray, shape: Shape) -> bool:
    """Whether to reshape a constant now."""
    if array.flags.c_contiguous:
        return True
    is_view = Layout(array.shape, array.strides).reshaped(shape) is not None
    return is_view or may_fold(array.size, array.dtype, array)
