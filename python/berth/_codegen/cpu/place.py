"""Addresses of floats, which have 32 or 64 bits in registers even if they have 16 in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import compute_type, i
from ..._sizes import Size
from ..indexing import Buffer


@dataclass(frozen=True)
class Place:
    buffer: Buffer
    address: Linear

    def __add__(self, offset: Linear | Size) -> Self:
        return replace(self, address=self.address + offset)

    def computed(self) -> Self:
        """With its address as one value, so that places near it take little code. Not for lanes."""
        variables = self.buffer.variables
        return replace(self, address=variables.variable(variables.value(self.address)))

    def load(self) -> Scalar:
        return self.buffer.load(self.address).widened()

    def load_every(self, stride: Size, count: int) -> list[Scalar]:
        return [(self + number * stride).load() for number in range(count)]

    def store_every(self, stride: Size, values: Iterable[Scalar]) -> None:
        for number, value in enumerate(values):
            (self + number * stride).store(value)

    def store(self, value: Scalar) -> None:
        element = self.buffer.element
        self.buffer.store(self.address, value.cast(compute_type(element)).narrowed(element))


class BitsPlace(Place):
    """For moving elements of any type, as integers of their size."""

    def load(self) -> Scalar:
        return self.buffer.load(self.address).bitcast(i(self.buffer.element.width))

    def store(self, value: Scalar) -> None:
        self.buffer.store(self.address, value.bitcast(self.buffer.element))
