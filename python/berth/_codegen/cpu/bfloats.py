"""Turns each bf16 of a device module into an i16. After `expand-math` it is only ever moved.

LLVM would widen a bf16 across a branch or a selection, and call a library to narrow it again.
"""

import struct

from mlir import ir
from mlir.dialects import arith, builtin, llvm
from mlir.rewrite import PatternRewriter, RewritePatternSet, walk_and_apply_patterns

from ..._ir.buffers import number, user
from ..._ir.scalar import Scalar, shaped
from ..._ir.types import i


def bfloats_as_integers(device_module: ir.OpView) -> None:
    if _has_bfloats(device_module):
        device_module.operation.walk(_retype)


def _is_bfloat(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", value.type), ir.BF16Type)


def _has_bfloats(device_module: ir.OpView) -> bool:
    """Any that matters meets a parameter or a bitcast. Asking only those ops is much quicker."""
    found: list[ir.Value] = []

    def note(op: ir.OpView, _: PatternRewriter) -> None:
        found.extend(filter(_is_bfloat, (*op.operands, *op.results)))

    patterns = RewritePatternSet()
    for kind in (arith.BitcastOp, builtin.UnrealizedConversionCastOp):
        patterns.add(kind, note)
    walk_and_apply_patterns(device_module, patterns.freeze())
    return bool(found)


def _retype(operation: ir.Operation) -> ir.WalkResult:
    op = operation.opview
    blocks = (block for region in op.regions for block in region)
    for value in filter(_is_bfloat, (*op.results, *(v for b in blocks for v in b.arguments))):
        # An instruction on bf16 keeps its signature, and has a bitcast on either side.
        if any(isinstance(each, llvm.CallIntrinsicOp) for each in (op, *map(user, value.uses))):
            continue
        if isinstance(value.type, ir.MemRefType):
            value.set_type(ir.MemRefType.get(value.type.shape, i(16)))
            continue
        value.set_type(shaped(i(16), Scalar(value).lanes))
        if isinstance(op, arith.ConstantOp):
            op.attributes["value"] = _bits(op.value, value.type)
    return ir.WalkResult.ADVANCE


def _bits(attribute: ir.Attribute, kind: ir.Type) -> ir.Attribute:
    if isinstance(attribute, ir.DenseElementsAttr):
        return ir.DenseElementsAttr.get_splat(kind, _bits(attribute.get_splat_value(), i(16)))
    return number(kind, struct.unpack("<I", struct.pack("<f", attribute.value))[0] >> 16)
