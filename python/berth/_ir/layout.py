"""Where a buffer's elements lie: the arithmetic of sizes, strides and offsets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from mlir import ir

from .types import itemsize

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Strides and the offset count elements.

    Layouts are equal if they give every element the same address: construction gives dimensions
    of size 1, and empty buffers, their row-major strides.
    """

    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        empty, strides, row_major = 0 in self.shape, list(self.strides), 1
        for dim in reversed(range(len(strides))):
            if empty or self.shape[dim] == 1:
                strides[dim] = row_major
            row_major *= max(self.shape[dim], 1)
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "strides", tuple(strides))
        object.__setattr__(self, "offset", 0 if empty else self.offset)

    @classmethod
    def dense(cls, shape: Sequence[int], order: Sequence[int] | None = None) -> Self:
        """No gaps, with the dimensions in `order` from outermost to innermost, or row-major."""
        strides, stride = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim] = stride
            stride *= shape[dim]
        return cls(tuple(shape), tuple(strides))

    @classmethod
    def of(cls, buffer: ir.Value | ir.Type) -> Self:
        """The layout of a strided memref or its type."""
        memref = buffer.type if isinstance(buffer, ir.Value) else buffer
        shape = tuple(memref.shape)
        if 0 in shape:
            return cls.dense(shape)
        strides, offset = memref.get_strides_and_offset()
        return cls(shape, tuple(strides), offset)

    def memref(self, element: ir.Type) -> ir.Type:
        if self == Layout.dense(self.shape):
            return ir.MemRefType.get(self.shape, element)
        strided = ir.StridedLayoutAttr.get(self.offset, self.strides)
        return ir.MemRefType.get(self.shape, element, strided)

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """How many elements lie from the first to the last, gaps included."""
        if not self.count:
            return 0
        return 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> Shape:
        """The dimensions from outermost to innermost; those of size 1 or stride 0 come first."""

        def outwardness(dim: int) -> float:
            moves = self.shape[dim] > 1 and self.strides[dim] > 0
            return self.strides[dim] if moves else float("inf")

        return tuple(sorted(range(len(self.shape)), key=outwardness, reverse=True))

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill their span, each at its own address, in whatever order."""
        return self.strides == Layout.dense(self.shape, self.order).strides

    def at_offset(self, offset: int) -> Self:
        return replace(self, offset=offset)

    def transposed(self, permutation: Sequence[int]) -> "Layout":
        shape = tuple(self.shape[dim] for dim in permutation)
        return Layout(shape, tuple(self.strides[dim] for dim in permutation), self.offset)

    def sliced(self, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> "Layout":
        strides = tuple(a * b for a, b in zip(self.strides, steps, strict=True))
        skipped = sum(a * b for a, b in zip(self.strides, starts, strict=True))
        return Layout(tuple(shape), strides, self.offset + skipped)

    def broadcast(self, shape: Sequence[int]) -> "Layout":
        kept = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        return Layout(tuple(shape), (0,) * (len(shape) - len(self.shape)) + (*kept,), self.offset)

    def reshaped(self, shape: Sequence[int]) -> "Layout | None":
        """The same addresses under another shape, or None if no strides give them."""
        if not self.count:
            return Layout.dense(shape)
        pending = [(n, s) for n, s in zip(self.shape, self.strides, strict=True) if n > 1]
        strides: list[int] = []
        run, stride = 1, 0
        for size in reversed(shape):
            # Take in dimensions until this one divides the run of evenly spaced elements.
            while run % size:
                next_size, next_stride = pending.pop()
                if run == 1:
                    stride = next_stride
                elif next_stride != stride * run:
                    return None
                run *= next_size
            strides.insert(0, stride)
            stride, run = stride * size, run // size
        return Layout(tuple(shape), tuple(strides), self.offset)


@dataclass(frozen=True)
class Packing:
    """The layout of a weight that a recipe in `berth._weights` has rearranged."""

    recipe: str
    parameters: Shape = ()

    @classmethod
    def of(cls, buffer: ir.Value | ir.Type) -> Self | None:
        memref = buffer.type if isinstance(buffer, ir.Value) else buffer
        # The bindings have no class for a dialect's own attribute.
        found = re.fullmatch(r'#berth\.packed<"(.*)", \[(.*)\]>', str(memref.layout))
        return cls(found[1], tuple(map(int, re.findall(r"-?\d+", found[2])))) if found else None

    def memref(self, shape: Sequence[int], element: ir.Type) -> ir.Type:
        layout = ir.Attribute.parse(f'#berth.packed<"{self.recipe}", {list(self.parameters)}>')
        return ir.MemRefType.get(shape, element, layout)


def span_bytes(buffer: ir.Value) -> int:
    return Layout.of(buffer).span * itemsize(buffer.type.element_type)
