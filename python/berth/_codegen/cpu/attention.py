"""What the two emitters of fused attention share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir.dialects import arith, math

from ..._ir.control import as_index
from ..._ir.generic import Linear
from ..._ir.layout import Order
from ..._ir.scalar import Scalar, select
from ..._ir.types import shape_of
from ..._sizes import indicator
from ..backend import Port, Site
from ..evaluator import Evaluator
from ..indexing import Buffer, address
from .base import CpuEmitter
from .machine import Machine
from .matrix import Matrix
from .place import Place


class Head(NamedTuple):
    """The operands at one position of the batch dimensions."""

    position: Sequence[Linear]
    query: Matrix
    key: Matrix
    value: Matrix
    result: Matrix


def larger(a: Scalar, b: Scalar) -> Scalar:
    """One instruction, unlike `maximum`, because it returns `b` if either is NaN."""
    return select(a > b, a, b)


def softmax_weight(score: Scalar, shift: Scalar) -> Scalar:
    """Flushes subnormal weights to 0; they would slow the product with the values."""
    return Scalar(math.exp((score - shift).value, fastmath=arith.FastMathFlags.afn))


class AttentionEmitter(CpuEmitter):
    def __init__(self, site: Site, machine: Machine) -> None:
        super().__init__(site, machine)
        assert site.kernel.root
        self.op = site.kernel.root
        *self.batch, self.queries, self.value_size = site.kernel.shape
        self.keys, self.key_size = shape_of(self.op.key)[-2:]

    def result_order(self) -> Order:
        """Heads inside queries, which is how the next product reads them."""
        last = len(self.batch) + 1
        if len(self.batch) > 1:
            return (0, last - 1, *range(1, last - 1), last)
        query = self.site.arguments[self.op.query.arg_number]
        return (*(dim for dim in query.layout.order if dim != last), last)

    def head(self, evaluator: Evaluator, position: Sequence[Linear]) -> Head:
        def matrix(buffer: Buffer, port: Port) -> Matrix:
            corner = address(port.layout, (*position, Linear(), Linear()))
            return Matrix(Place(buffer, corner), *port.layout.strides[-2:])

        numbers = [operand.arg_number for operand in (self.op.query, self.op.key, self.op.value)]
        query, key, value = (
            matrix(evaluator.arguments[n], self.site.arguments[n]) for n in numbers
        )
        return Head(position, query, key, value, matrix(evaluator.results[0], self.site.results[0]))

    def bias(self, evaluator: Evaluator, head: Head, query: Linear, key: Linear) -> Scalar:
        """Loaded, or computed where the kernel holds its producers."""
        return evaluator.element(self.op.bias, (*head.position, query, key)).widened()

    def normalizer(self, total: Scalar) -> Callable[[Scalar], Scalar]:
        """Divides by the sum of a row's weights, which is NaN if all its keys are masked."""
        inverse = 1 / total
        if self.op.zero_masked_rows:
            return lambda value: select(total > 0, value * inverse, 0)
        if (has_keys := indicator(self.keys >= 1)) != 1:
            inverse = select(as_index(has_keys).ne(0), inverse, 0)
        return lambda value: value * inverse
