"""Finds every node of a model that is malformed or unsupported, whatever the shapes will be."""

from collections.abc import Mapping

from onnx import defs

from . import dtypes, limits
from .faults import Invalid, Refusals, Unsupported, blame
from .graph import Graph, Node
from .registry import IMPORTERS, REFUSED
from .schema import OLDEST_OPSET, VENDOR_SCHEMAS, Schema, find_schema

# A model's local functions, by domain, name and overload.
Functions = Mapping[tuple[str, str, str], Graph]

DATA_DEPENDENT = "a rank, an axis or a setting that depends on the data"
_RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def check_nodes(graph: Graph, functions: Functions, refusals: Refusals) -> None:
    sizes: dict[Graph, tuple[int, int] | None] = {}
    if (count := _measure(graph, functions, sizes, 0)[0]) > limits.MAX_NODES:
        raise Unsupported(f"{count:,} nodes exceed the limit of {limits.MAX_NODES:,}")
    used = {graph}
    for reached in reversed(sizes):  # callers come first
        _check_graph(reached, functions, refusals, used)


def _check_graph(graph: Graph, functions: Functions, refusals: Refusals, used: set[Graph]) -> None:
    """If the graph is among the `used` ones, adds those that it uses in turn."""
    values = graph.used_values if graph in used else set()
    for name, reason in graph.refused.items():
        refusals.add(str(reason), f"initializer {name!r}", is_used=name in values)
    for node in graph.nodes:
        if is_used := not values.isdisjoint(node.outputs):
            used.update(_inner_graphs(node, functions))
        try:
            with blame(str(node)):
                _check_node(node, functions)
        except Unsupported as fault:
            refusals.add(f"{qualified_name(node)}: {fault}", f"node {node.name!r}", is_used=is_used)


def draws_numbers(graph: Graph, functions: Functions) -> bool:
    """Whether a run may. A Dropout with a `training_mode` does if that turns out to be true."""
    return any(
        node.op_type in _RANDOM_OPS or (node.op_type == "Dropout" and any(node.inputs[2:]))
        for each in (graph, *functions.values())
        for node in each.walk()
    )


def _inner_graphs(node: Node, functions: Functions) -> list[Graph]:
    return node.subgraphs + ([functions[node.callee]] if node.callee in functions else [])


def qualified_name(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def supported_schema(node: Node) -> Schema:
    if not node.domain and node.opset > (newest := defs.onnx_opset_version()):
        raise Unsupported(f"opset {node.opset} is newer than {newest}; upgrade the onnx package")
    schema = find_schema(node.domain, node.op_type, node.opset)
    if not schema and (node.domain, node.op_type) in VENDOR_SCHEMAS:
        return VENDOR_SCHEMAS[node.domain, node.op_type]
    if not schema:
        if not node.domain and (node.opset <= 0 or defs.has(node.op_type)):
            raise Invalid(f"the op does not exist in opset {node.opset}")
        raise Unsupported("not an op that Berth knows, and the model doesn't define it")
    if not node.domain and node.opset < OLDEST_OPSET:
        later = find_schema("", node.op_type, OLDEST_OPSET)
        if later and later.version != schema.version:
            raise Unsupported(f"opset {node.opset}; convert the model to {OLDEST_OPSET} or later")
    if node.op_type in REFUSED:
        raise Unsupported(REFUSED[node.op_type])
    if not schema.has_body and qualified_name(node) not in IMPORTERS:
        raise Unsupported("not implemented")
    return schema


def _check_node(node: Node, functions: Functions) -> None:
    if function := functions.get(node.callee):
        if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
            raise Invalid("it has more inputs or outputs than the function that it calls")
        return
    schema = supported_schema(node)
    schema.check_arity(node)
    schema.check_attributes(node.attributes)
    if node.op_type == "Cast" and not node.attributes["to"].reference:
        dtypes.from_onnx(node.attributes["to"].value)


def _measure(
    graph: Graph, functions: Functions, sizes: dict[Graph, tuple[int, int] | None], depth: int
) -> tuple[int, int]:
    """How many nodes the graph has with its calls expanded, and how deep they nest below it."""
    size = sizes.get(graph)
    if depth + (size[1] if size else 0) > limits.MAX_NESTING:
        raise Unsupported(f"calls and subgraphs nest deeper than the limit of {limits.MAX_NESTING}")
    if size:
        return size
    sizes[graph] = None
    count, height = len(graph.nodes), 0
    for node in graph.nodes:
        for inner in _inner_graphs(node, functions):
            if inner in sizes and not sizes[inner]:
                raise Invalid(f"{node} is part of a cycle of function calls")
            inner_count, inner_height = _measure(inner, functions, sizes, depth + 1)
            count, height = count + inner_count, max(height, inner_height + 1)
    del sizes[graph]  # so that it comes after all that it calls
    sizes[graph] = count, height
    return count, height
