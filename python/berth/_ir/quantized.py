"""Recognises the one op, besides a pad, that may stand before a factor: a weight's dequantisation.

It is a parallel generic of the shape `[columns, blocks, bytes, parts]`. A byte of the codes holds
`parts` weights, the first in its lowest bits, and each block has a scale and a zero point:

    (float(codes[n, b, j] >> part * bits & mask) - zeros[n, b]) * scales[n, b]

An emitter that doesn't know this form is still right, since the payload says it all.
"""

from dataclasses import dataclass
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith, linalg

from .contraction import Contraction, as_contraction
from .generic import identity, loop, point, read_loops, without_unit_dimensions
from .kernel import KernelFunction, payload, yielded
from .types import f32, i, shape_of

# On a product's `arith.mulf`: the left factor may be rounded to bytes, with a scale for each block.
MAY_QUANTIZE = "berth.may_quantize"

# A tensor `[columns, blocks]`, or the value that all blocks have.
PerBlock: TypeAlias = ir.Value | float


@dataclass(frozen=True)
class Dequantization:
    codes: ir.Value
    scales: PerBlock
    zeros: PerBlock  # floats, or unsigned bytes
    columns: int
    blocks: int
    block_bytes: int
    parts: int

    @property
    def bits(self) -> int:
        return 8 // self.parts

    @property
    def block_size(self) -> int:
        return self.block_bytes * self.parts

    @property
    def tensors(self) -> list[ir.Value]:
        return [v for v in (self.codes, self.scales, self.zeros) if isinstance(v, ir.Value)]


@dataclass(frozen=True)
class QuantizedProduct:
    """The results' last dimension is the weight's columns; the others are the rows."""

    contraction: Contraction
    weight: Dequantization

    @property
    def may_quantize(self) -> bool:
        return any(MAY_QUANTIZE in op.attributes for op in payload(self.contraction.op))


def as_dequantization(op: ir.OpView | ir.Block) -> Dequantization | None:
    if not isinstance(op, linalg.GenericOp) or len(op.results) != 1:
        return None
    shape, (value,) = shape_of(op.result), yielded(payload(op))
    if len(shape) != 4 or shape[3] not in (1, 2, 4) or value.type != f32():
        return None
    centered, scale = _operands(value, arith.MulFOp) or (value, None)
    number, zero = _operands(centered, arith.SubFOp) or (centered, None)
    byte = _byte_of(number, 8 // int(shape[3]))
    if byte is None or not op.result.type.has_static_shape or read_loops(op).reduced:
        return None
    codes = _input(op, byte, 3)
    scales = 1.0 if scale is None else _per_block(op, scale, arith.ExtFOp)
    zeros = 0.0 if zero is None else _per_block(op, zero, (arith.ExtFOp, arith.UIToFPOp))
    if codes is None or scales is None or zeros is None:
        return None
    return Dequantization(codes, scales, zeros, *map(int, shape))


def find_quantized_product(kernel: KernelFunction) -> QuantizedProduct | None:
    """As `find_contraction`, for a product of an argument with a dequantisation of arguments."""
    if kernel.root or len(kernel.reductions) != 1:
        return None
    (op,), rank = kernel.reductions, len(kernel.shape)
    found = as_contraction(op, kernel.loops[op])
    weight = found and as_dequantization(found.rhs.tensor.owner)
    if not found or not weight or not rank or shape_of(op.result) != kernel.shape:
        return None
    if not all(isinstance(v, ir.BlockArgument) for v in (found.lhs.tensor, *weight.tensors)):
        return None
    shape = shape_of(found.rhs.tensor)
    expected = without_unit_dimensions([loop(rank - 1 + dim) for dim in range(4)], shape)
    is_plain = without_unit_dimensions(found.rhs.access, shape) == expected
    if not is_plain or found.batch or found.extents[rank - 1 :] != shape:
        return None
    reads = (read for read in kernel.reads if read.tensor == op.result)
    is_epilogue = all(read.access == kernel.point for read in reads)
    is_private = all(len(list(v.uses)) == 1 for v in (found.rhs.tensor, *weight.tensors))
    return QuantizedProduct(found, weight) if is_epilogue and is_private else None


def _operands(value: ir.Value, kind: type | tuple[type, ...]) -> list[ir.Value]:
    op: ir.OpView = value.owner
    return list(op.operands) if isinstance(value.owner, kind) else []


def _number(value: ir.Value) -> float | None:
    return value.owner.value.value if isinstance(value.owner, arith.ConstantOp) else None


def _byte_of(number: ir.Value, bits: int) -> ir.Value | None:
    """The byte, if `number` is its part that the last loop counts."""
    try:
        (code,) = _operands(number, arith.UIToFPOp)
        shifted, mask = _operands(code, arith.AndIOp)
        byte, shift = _operands(shifted, arith.ShRUIOp)
        part, step = _operands(shift, arith.MulIOp)
    except ValueError:
        return None
    while widened := _operands(part, (arith.TruncIOp, arith.IndexCastOp)):
        (part,) = widened
    is_part = isinstance(part.owner, linalg.IndexOp) and part.owner.dim.value == 3
    has_bits = _number(step) == bits and _number(mask) == (-1 if bits == 8 else 2**bits - 1)
    return byte if is_part and has_bits and byte.type == i(8) else None


def _input(op: linalg.GenericOp, element: ir.Value, rank: int) -> ir.Value | None:
    """The tensor of `element`, if the first loops index it."""
    if not isinstance(element, ir.BlockArgument) or element.arg_number >= len(op.inputs):
        return None
    tensor, shape = op.inputs[element.arg_number], shape_of(op.result)[:rank]
    access = read_loops(op).accesses[element.arg_number]
    is_plain = shape_of(tensor) == shape and access in (identity(rank), point(shape))
    return tensor if is_plain else None


def _per_block(
    op: linalg.GenericOp, value: ir.Value, widening: type | tuple[type, ...]
) -> PerBlock | None:
    if (number := _number(value)) is not None:
        return number
    (stored,) = _operands(value, widening) or (value,)
    return _input(op, stored, 2) if stored.type.width in (8, 16, 32) else None
