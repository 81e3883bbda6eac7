"""How far a model's results may be from the reference's, and why."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .comparison import Tolerance

RTOL, COARSE_RTOL = 5e-4, 2e-2
_QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear")


def choose_tolerance(options: Namespace) -> tuple[Tolerance, str]:
    """The model's own types decide, not those in which Berth happens to keep its values."""
    if options.rtol is not None:
        relative, reason = options.rtol, "as --rtol says"
    elif options.precision:
        relative, reason = COARSE_RTOL, f"since products may round to {options.precision}"
    else:
        relative, reason = _usual(options.model)
    is_given = options.rtol is not None or options.atol is not None
    return Tolerance(relative, options.atol or 0, covers_integers=is_given), reason


def _usual(model: Path) -> tuple[float, str]:
    import onnx

    proto = onnx.load(model, "protobuf", load_external_data=False)
    graph = proto.graph
    nodes = [node for body in (graph, *proto.functions) for node in _nodes(body.node)]
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor in graph.initializer}
    types |= {a.i if a.name == "to" else a.t.data_type for node in nodes for a in node.attribute}
    if types & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}:
        return COARSE_RTOL, "since the model has 16-bit floats"
    if op := next((node.op_type for node in nodes if node.op_type.startswith(_QUANTISING)), None):
        return COARSE_RTOL, (
            f"since the model quantises what it computes ({op}): "
            "there the least difference in rounding moves a value by a whole step"
        )
    return RTOL, "the default for a model without 16-bit floats or quantisation"


def _nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)
