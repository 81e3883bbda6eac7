"""`tensor.pad` in the one form that Berth uses: by sizes that are not negative, with a constant."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, tensor

from .._sizes import Polynomial, Shape, Size
from . import ops
from .attributes import read_size
from .scalar import constant
from .types import builtin_shape, index, shape_of, tensor_type


def build_pad(
    source: ir.Value, low: Sequence[Size], high: Sequence[Size], value: ir.Attribute
) -> ir.Value:
    shape = [a + size + b for a, size, b in zip(low, shape_of(source), high, strict=True)]
    operands = (
        [constant(amount, index()).value for amount in side if isinstance(amount, Polynomial)]
        for side in (low, high)
    )
    result = tensor_type(shape, value.type)
    op = tensor.PadOp(result, source, *operands, builtin_shape(low), builtin_shape(high))
    with ir.InsertionPoint(op.region.blocks.append(*[index()] * len(shape))):
        tensor.YieldOp(arith.ConstantOp(value.type, value).result)
    return op.result


def low_padding(op: tensor.PadOp) -> Shape:
    sources = (amount.owner for amount in op.low)
    operands = (read_size(s.size if isinstance(s, ops.SizeOp) else s.value) for s in sources)
    return tuple(next(operands) if amount < 0 else amount for amount in op.static_low)


def high_padding(op: tensor.PadOp) -> Shape:
    sides = zip(shape_of(op.result), shape_of(op.source), low_padding(op), strict=True)
    return tuple(padded - size - low for padded, size, low in sides)


def padding_value(op: tensor.PadOp) -> ir.Attribute:
    block = op.region.blocks[0]
    return block.operations[len(block.operations) - 1].value.owner.value
