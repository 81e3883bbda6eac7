"""The three things that a payload can take: a tensor's element, a position, or a whole tensor.

Each has a form in IR, and one as an array with an axis per loop, of size 1 where it doesn't vary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from mlir import ir
from mlir.dialects import tensor as tensor_dialect

from .._ir.generic import Access, Linear, broadcast_access, identity, loop_index
from .._ir.scalar import Scalar, constant
from .._ir.types import index
from .._sizes import Size, same
from .constants import as_bits
from .dtypes import INT64
from .element import Element, symbolic
from .sizing import require
from .storage import load
from .tensor import Tensor, replaced

Table = Callable[..., Element]


@dataclass(frozen=True)
class Read:
    """The element at a position that is linear in the loops."""

    tensor: Tensor
    access: Access

    @classmethod
    def broadcast(cls, tensor: Tensor, shape: Sequence[Size]) -> "Read":
        tensor = tensor.fitted(shape)
        return cls(tensor, broadcast_access(tensor.shape, shape))

    def checked(self, extents: Sequence[Size]) -> "Read":
        """A loop that indexes an axis alone must span it; any other expression must stay in it."""
        tensor = self.tensor
        for dim, (at, size) in enumerate(
            zip(self.access, tensor.dims(len(self.access)), strict=True)
        ):
            is_plain = not at.constant and [step for _, step in at.terms] == [1]
            if is_plain and same(size, extents[at.loops[0]]):
                continue
            reach = at.constant + 1 + sum(step * (extents[n] - 1) for n, step in at.terms)
            message = f"an axis of {list(self.tensor.shape)} has {size} elements, not {reach}"
            if is_plain:
                tensor = tensor.conformed(replaced(tensor.shape, dim, reach), message)
            else:
                require(reach <= size, message)
        return Read(tensor, self.access)

    def strided(self, extents: Sequence[int]) -> np.ndarray:
        array = self.tensor.array
        assert array is not None
        strides = [0] * len(extents)
        for at, stride in zip(self.access, array.strides, strict=True):
            for number, step in at.terms:
                strides[number] += int(step) * stride if extents[number] > 1 else 0
        shape = [extent if stride else 1 for extent, stride in zip(extents, strides, strict=True)]
        first = as_bits(array)[tuple(slice(at.constant, None) for at in self.access)]
        return np.lib.stride_tricks.as_strided(first, shape, strides).view(array.dtype)


@dataclass(frozen=True)
class Position:
    """The value of an expression of the loops, as an int64."""

    at: Linear

    def fold(self, extents: Sequence[int]) -> Element:
        total = Element(np.zeros([1] * len(extents), INT64), INT64) + self.at.constant
        for number, step in self.at.terms:
            trailing = [1] * (len(extents) - number - 1)
            indices = np.arange(extents[number], dtype=INT64).reshape(-1, *trailing)
            total = total + Element(indices, INT64) * step
        return total

    def build(self) -> Element:
        indices = ((Element(loop_index(number), INT64), step) for number, step in self.at.terms)
        terms = [at if same(step, 1) else at * step for at, step in indices]
        if not same(self.at.constant, 0) or not terms:
            terms.append(symbolic(self.at.constant, INT64))
        return reduce(add, terms)


@dataclass(frozen=True)
class Lookup:
    """A function from indices, which must be in range, to the tensor's element."""

    tensor: Tensor

    def fold(self) -> Table:
        array = self.tensor.array
        assert array is not None

        def look_up(*indices: Element | int) -> Element:
            raws = tuple(at.raw if isinstance(at, Element) else at for at in indices)
            return load(np.asarray(array[raws]), array.dtype)

        return look_up

    def build(self, value: ir.Value) -> Table:
        def look_up(*indices: Element | int) -> Element:
            scalars = [
                at.raw.cast(index()) if isinstance(at, Element) else constant(at, index())
                for at in indices
            ]
            element = tensor_dialect.extract(value, [at.value for at in scalars])
            return load(Scalar(element), self.tensor.dtype)

        return look_up


def positions(rank: int) -> list[Position]:
    return list(map(Position, identity(rank)))


# A plain tensor is broadcast to the result's shape.
Operand = Tensor | Read | Position | Lookup
