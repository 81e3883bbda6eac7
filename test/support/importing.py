"""Models whose inputs and outputs follow from their nodes, and the importer in this process."""

import numpy as np
import onnx
from mlir import ir

from berth._importer import import_model, load_model
from berth._importer.constants import ConstantPool
from berth._importer.converter import Converter
from berth._importer.sizing import Solver
from berth._importer.tensor import constant
from berth._ir.ops import create_context
from berth._sizes import Regime
from berth._weights import WeightStore

from .graphs import parse_model


def model_of(nodes, feeds, opset=23, **weights):
    """Every value whose name starts with `y` is an output. The outputs' types are left open."""
    model = parse_model(f"graph () => () {{ {nodes} }}", opset, **weights)
    for name, array in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for name in (name for node in model.graph.node for name in node.output if name[:1] == "y"):
        model.graph.output.add().name = name
    return model


def vendor_model(nodes, feeds, opset=21, types=None, **weights):
    """Like `model_of`, with `ms.` for ONNX Runtime's domain. Outputs not in `types` are f32."""
    model = model_of(nodes.replace("ms.", "com.microsoft."), feeds, opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    for output in model.graph.output:
        dtype = np.dtype((types or {}).get(output.name, "float32"))
        output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return model


def imported_ops(data, feeds):
    """Imports and verifies a serialised model; returns the names of the ops in its function."""
    model = load_model(data)
    feeds = {tensor.name: feeds[tensor.name] for tensor in model.inputs if tensor.name in feeds}
    shapes = {name: array.shape for name, array in feeds.items()}
    with create_context(), ir.Location.unknown():
        module = import_model(model, Regime(shapes), feeds, WeightStore()).module
        module.operation.verify()
        return [op.operation.name for op in module.body.operations[0].entry_block]


def fold(model, feeds):
    """The outputs as constant folding gives them. No kernel is compiled, so this is quick."""
    loaded = load_model(model.SerializeToString())
    converter = Converter(loaded.functions, frozenset())
    arguments = {name: constant(np.asarray(array)) for name, array in feeds.items()}
    with (
        create_context(),
        ir.Location.unknown(),
        ConstantPool(WeightStore()).active(),
        Solver().active(),
    ):
        return [tensor.known() for tensor in converter.run(loaded.graph, arguments)]
