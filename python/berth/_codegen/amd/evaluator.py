"""What the GPU does its own way when it computes positions."""

from collections.abc import Sequence

from mlir import ir

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, constant
from ..._ir.types import i, index
from ..._sizes import Size
from ..backend import Site
from ..evaluator import Evaluator

# With this many bits of a reciprocal, the quotient of two numbers below 2**31 is exact.
_FRACTION_BITS = 62


class GpuEvaluator(Evaluator):
    def __init__(self, site: Site, parameters: Sequence[ir.Value], index_bits: int) -> None:
        super().__init__(site, parameters)
        self.index_bits = index_bits

    def divide(self, number: Scalar, size: Size) -> tuple[Scalar, Scalar]:
        """The quotient and remainder. The GPU has no divider, so the host finds a reciprocal."""
        number = number.unsigned()
        if isinstance(size, int) or self.index_bits > 32:
            return number / size, number % size
        reciprocal = constant((1 << _FRACTION_BITS) // size + 1, i(64)).unsigned()
        wide = number.cast(i(64), signed=False)
        high = wide * (reciprocal >> 32) + (wide * (reciprocal & 0xFFFFFFFF) >> 32)
        quotient = (high >> _FRACTION_BITS - 32).cast(index(), signed=False)
        return quotient, number - quotient * size

    def unflatten(self, flat: Scalar, extents: Sequence[Size]) -> list[Linear]:
        position: list[Linear] = []
        for dim in reversed(range(len(extents))):
            is_outermost = all(extent == 1 for extent in extents[:dim])
            flat, at = (flat, flat) if is_outermost else self.divide(flat, extents[dim])
            position.insert(0, self.variable(at, extents[dim]))
        return position
