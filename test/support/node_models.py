"""Models whose inputs and outputs follow from their nodes."""

import numpy as np
import onnx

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
