"""Store each weight in the layout that the kernel reading it asks for.

The views between the weight and the launch become part of the weight's recipe. No bytes move
here: packing happens when the artifact is written. A gather asks for no layout. If another kernel
reads its table too, it takes that one's, so a tied embedding is stored once.
"""

from mlir import ir

from berth._codegen.backend import Port
from berth._codegen.emitters import Emitters
from berth._codegen.tied_weights import is_table, packing_like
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


def _replace(launch: ops.LaunchOp, number: int, stored: Layout | Packing) -> None:
    old = launch.inputs[number]
    with ir.InsertionPoint(launch), old.location:
        launch.operands[number] = _repacked(old, stored)
    erase_unused(old)


@register_pass("pack-weights")
def pack_weights(module: ir.Operation) -> None:
    emitters, launches = Emitters(module), host_ops(module, ops.LaunchOp)
    chosen: dict[str, tuple[Layout, Port]] = {}
    for launch in launches:
        for number, stored in emitters.emitter(launch).weight_layouts().items():
            _replace(launch, number, stored)
            if source := weight_source(launch.inputs[number]):
                chosen[source[0]] = source[1], Port.of(launch.inputs[number])
    for launch in launches:
        for number, table in enumerate(launch.inputs):
            source = weight_source(table)
            is_tied = source and source[0] in chosen and is_table(emitters.kernel(launch), number)
            if source and is_tied and (packing := packing_like(source[1], *chosen[source[0]])):
                _replace(launch, number, packing)
