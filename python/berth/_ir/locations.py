"""Locations say which ONNX nodes an op came from.

An op of one node is at `loc("node")`, and one whose result is that node's output at
`loc("node"("output"))`. An op made from several has their fused locations.
"""

from collections.abc import Iterable

from mlir import ir


def node_location(node: str, value: str = "") -> ir.Location:
    return ir.Location.name(node, ir.Location.name(value) if value else None)


def fused_location(operations: Iterable[ir.OpView]) -> ir.Location:
    """The location of an op that does the work of all these."""
    names = dict.fromkeys(name for op in operations for name in node_names(op.location))
    return ir.Location.fused([node_location(name) for name in names])


def node_names(location: ir.Location) -> list[str]:
    if location.is_a_fused():
        return list(dict.fromkeys(n for part in location.locations for n in node_names(part)))
    return [location.name_str] if location.is_a_name() else []


def value_name(location: ir.Location) -> str:
    """The ONNX value that the op at `location` computes, or an empty string."""
    if location.is_a_name() and location.child_loc.is_a_name():
        return location.child_loc.name_str
    return ""
