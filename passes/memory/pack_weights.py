"""Store each weight in the layout that the kernel reading it asks for.

The views between the weight and the launch become part of the weight's recipe. No bytes move
here: packing happens when the artifact is written.
"""

from mlir import ir

from berth._codegen.emitters import Emitters
from berth._ir import ops
from berth._ir.layout import Layout, Packing
from berth._ir.views import weight_source

from .._registry import register_pass
from .._support import erase_unused, host_ops


def _repacked(weight: ir.Value, stored: Layout | Packing) -> ir.Value:
    source = weight_source(weight)
    assert source, "an emitter asked for the layout of an input that is no weight"
    key, layout = source
    element = weight.type.element_type
    if isinstance(stored, Packing):
        memref = stored.memref(layout.shape, element)
    else:
        memref = stored.memref(element)
    if memref == weight.type and isinstance(weight.owner, ops.WeightOp):
        return weight
    if layout == Layout.dense(layout.shape):
        return ops.WeightOp(memref, key).result
    return ops.WeightOp(memref, key, start=layout.offset, strides=layout.strides).result


@register_pass("pack-weights")
def pack_weights(module: ir.Operation) -> None:
    emitters = Emitters(module)
    for launch in host_ops(module, ops.LaunchOp):
        for number, stored in emitters.emitter(launch).weight_layouts().items():
            old = launch.inputs[number]
            with ir.InsertionPoint(launch), old.location:
                launch.operands[number] = _repacked(old, stored)
            erase_unused(old)
