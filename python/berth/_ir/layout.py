"""Where a buffer's elements lie: the arithmetic of sizes, strides and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from mlir import ir

from .._sizes import (
    Polynomial,
    Shape,
    Size,
    exact_quotient,
    indicator,
    is_empty,
    is_unit,
    product,
    same,
)
from .attributes import (
    cached_by_type,
    dialect_attribute,
    is_open,
    parameters,
    read_size,
    read_sizes,
    size_array,
    size_attribute,
)
from .types import builtin_shape, itemsize, shape_of

Order = tuple[int, ...]  # of dimensions


@dataclass(frozen=True)
class Layout:
    """Strides and the offset count elements.

    Layouts are equal if they give every element the same address: construction gives dimensions
    of size 1, and empty buffers, their row-major strides.
    """

    shape: Shape
    strides: Shape
    offset: Size = 0

    def __post_init__(self) -> None:
        empty, strides = is_empty(self.shape), list(self.strides)
        row_major: Size = 1
        for dim in reversed(range(len(strides))):
            if empty or is_unit(self.shape[dim]):
                strides[dim] = row_major
            row_major *= 1 if empty and same(self.shape[dim], 0) else self.shape[dim]
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "strides", tuple(strides))
        object.__setattr__(self, "offset", 0 if empty else self.offset)

    @classmethod
    def dense(cls, shape: Sequence[Size], order: Sequence[int] | None = None) -> Self:
        """No gaps, with the dimensions in `order` from outermost to innermost, or row-major."""
        strides: list[Size] = [0] * len(shape)
        stride: Size = 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim] = stride
            stride *= shape[dim]
        return cls(tuple(shape), tuple(strides))

    @staticmethod
    def of(buffer: ir.Value | ir.Type) -> "Layout":
        """The layout of a strided memref or its type."""
        return _layout(buffer.type if isinstance(buffer, ir.Value) else buffer)

    def memref(self, element: ir.Type) -> ir.Type:
        if self.is_open:
            sizes = size_array(self.shape), size_array(self.strides), size_attribute(self.offset)
            layout = dialect_attribute("layout", *sizes)
            return ir.MemRefType.get(builtin_shape(self.shape), element, layout)
        if self == Layout.dense(self.shape):
            return ir.MemRefType.get(self.shape, element)
        strided = ir.StridedLayoutAttr.get(self.offset, self.strides)
        return ir.MemRefType.get(self.shape, element, strided)

    @property
    def is_open(self) -> bool:
        return is_open((*self.shape, *self.strides, self.offset))

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def span(self) -> Size:
        """How many elements lie from the first to the last, gaps included.

        If there are gaps, it means nothing in a run in which an open size is 0.
        """
        if is_empty(self.shape):
            return 0
        return sum(((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)), 1)

    @property
    def order(self) -> Order:
        """The dimensions from outermost to innermost; those of size 1 or stride 0 come first.

        Where strides divide each other, as dense ones do, their degree and factor order them.
        """

        def outwardness(dim: int) -> tuple[float, int]:
            size, stride = self.shape[dim], self.strides[dim]
            if size in (0, 1) or stride == 0:
                return inf, 0
            monomial, factor = stride.terms[0] if isinstance(stride, Polynomial) else ((), stride)
            return len(monomial), abs(factor)

        return tuple(sorted(range(len(self.shape)), key=outwardness, reverse=True))

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill their span, each at its own address, in whatever order."""
        return self.strides == Layout.dense(self.shape, self.order).strides

    def at_offset(self, offset: Size) -> Self:
        return replace(self, offset=offset)

    def transposed(self, permutation: Sequence[int]) -> "Layout":
        shape = tuple(self.shape[dim] for dim in permutation)
        return Layout(shape, tuple(self.strides[dim] for dim in permutation), self.offset)

    def sliced(
        self, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int]
    ) -> "Layout":
        strides = tuple(a * b for a, b in zip(self.strides, steps, strict=True))
        skipped = sum(a * b for a, b in zip(self.strides, starts, strict=True))
        return Layout(tuple(shape), strides, self.offset + skipped)

    def broadcast(self, shape: Sequence[Size]) -> "Layout":
        added = len(shape) - len(self.shape)
        sizes = zip(self.shape, shape[added:], self.strides, strict=True)
        kept = (
            stride if same(old, new) else stride * indicator(old > 1) for old, new, stride in sizes
        )
        return Layout(tuple(shape), (0,) * added + (*kept,), self.offset)

    def reshaped(self, shape: Sequence[Size]) -> "Layout | None":
        """The same addresses under another shape, or None if no strides give them."""
        if is_empty(self.shape):
            return Layout.dense(shape)
        pending = [(n, s) for n, s in zip(self.shape, self.strides, strict=True) if not is_unit(n)]
        strides: list[Size] = []
        run: Size = 1
        stride: Size = 0
        for size in reversed(shape):
            # Take in dimensions until this one divides the run of evenly spaced elements.
            while (rest := exact_quotient(run, size)) is None:
                if not pending:
                    return None
                next_size, next_stride = pending.pop()
                if is_unit(run):
                    stride = next_stride
                elif not same(next_stride, stride * run):
                    return None
                run *= next_size
            strides.insert(0, stride)
            stride, run = stride * size, rest
        return Layout(tuple(shape), tuple(strides), self.offset)


@cached_by_type
def _layout(memref: ir.Type) -> Layout:
    shape = shape_of(memref)
    if found := parameters(memref.layout, "layout"):
        return Layout(shape, read_sizes(found[1]), read_size(found[2]))
    if is_empty(shape):
        return Layout.dense(shape)
    strides, offset = memref.get_strides_and_offset()
    return Layout(shape, tuple(strides), offset)


@dataclass(frozen=True)
class Packing:
    """The layout of a weight that a recipe in `berth._weights` has rearranged."""

    recipe: str
    parameters: tuple[int, ...] = ()

    @staticmethod
    def of(buffer: ir.Value | ir.Type) -> "Packing | None":
        return _packing(buffer.type if isinstance(buffer, ir.Value) else buffer)

    def memref(self, shape: Sequence[Size], element: ir.Type) -> ir.Type:
        parts = ir.StringAttr.get(self.recipe), ir.DenseI64ArrayAttr.get(self.parameters)
        return ir.MemRefType.get(shape, element, dialect_attribute("packed", *parts))


@cached_by_type
def _packing(memref: ir.Type) -> Packing | None:
    found = parameters(memref.layout, "packed")
    return Packing(found[0].value, tuple(found[1])) if found else None


def span_bytes(buffer: ir.Value) -> Size:
    return Layout.of(buffer).span * itemsize(buffer.type.element_type)
