"""Graphs and nodes as plain data: read from protobuf, checked and sorted."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto

from . import limits
from .arrays import ArrayReader
from .faults import Invalid, Unsupported, blame


class Attribute(NamedTuple):
    """In a function's body, `reference` names the caller's attribute that gives the value.

    The value of a tensor that can't be read is an `Unsupported`.
    """

    kind: int
    value: Any
    reference: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    """An omitted input or output has an empty name."""

    name: str
    domain: str
    op_type: str
    overload: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Attribute]

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}"

    @property
    def callee(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload

    @property
    def subgraphs(self) -> list["Graph"]:
        return [a.value for a in self.attributes.values() if isinstance(a.value, Graph)]

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """Its inputs, and the values of enclosing graphs that its subgraphs use."""
        captured = (name for graph in self.subgraphs for name in graph.captures)
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))


@dataclass(frozen=True, eq=False)
class Graph:
    """The main graph, a subgraph or a function. Each node comes after those it depends on."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    captures: dict[str, str]  # the names that it uses but doesn't define, each with one user
    initializers: dict[str, np.ndarray] = field(default_factory=dict)
    defaults: dict[str, Attribute] = field(default_factory=dict)  # of a function's attributes
    refused: dict[str, Unsupported] = field(default_factory=dict)  # initializers that can't be read
    output_types: tuple[int, ...] = ()  # of their elements, as declared; 0 where unknown

    @cached_property
    def used_values(self) -> set[str]:
        used = set(self.outputs)
        for node in reversed(self.nodes):
            if not used.isdisjoint(node.outputs):
                used.update(node.needs)
        return used

    @cached_property
    def used_nodes(self) -> tuple[Node, ...]:
        """Those on which an output depends."""
        return tuple(node for node in self.nodes if not self.used_values.isdisjoint(node.outputs))

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()

    def check_closed(self) -> None:
        for name, user in self.captures.items():
            raise Invalid(f"{user} needs the value {name!r}, which nothing defines")


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def domain_name(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


@dataclass(frozen=True)
class GraphReader:
    opsets: Mapping[str, int]
    arrays: ArrayReader = field(default_factory=lambda: ArrayReader(None))

    def graph(
        self, proto: onnx.GraphProto, contents: Sequence[memoryview | None] = (), depth: int = 0
    ) -> Graph:
        """`contents` is the raw data that `wire.parse_model` has cut out of the initializers."""
        initializers = {}
        raws = contents or [None] * len(proto.initializer)
        for dense, raw in zip(proto.initializer, raws, strict=True):
            name = text(dense.name)
            initializers[name] = self._array(f"initializer {name!r}", dense, raw)
        for sparse in proto.sparse_initializer:
            name = text(sparse.values.name)
            initializers[name] = self._array(f"initializer {name!r}", sparse)
        inputs = tuple(text(value.name) for value in proto.input)
        outputs = tuple(text(value.name) for value in proto.output)
        nodes = self._nodes(proto.node, depth)
        ordered, captures = _sort(nodes, inputs, initializers, outputs)
        arrays = {name: a for name, a in initializers.items() if isinstance(a, np.ndarray)}
        refused = {name: a for name, a in initializers.items() if isinstance(a, Unsupported)}
        types = tuple(value.type.tensor_type.elem_type for value in proto.output)
        return Graph(
            inputs, outputs, ordered, captures, arrays, refused=refused, output_types=types
        )

    def function(self, proto: onnx.FunctionProto) -> Graph:
        opsets = {**self.opsets, **read_opsets(proto.opset_import)}
        reader = GraphReader(opsets, self.arrays)
        inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
        nodes, captures = _sort(reader._nodes(proto.node, 0), inputs, (), outputs)
        defaults = self.attributes(proto.attribute_proto, f"function {text(proto.name)!r}")
        function = Graph(inputs, outputs, nodes, captures, defaults=defaults)
        function.check_closed()
        return function

    def attributes(
        self, protos: Iterable[AttributeProto], place: str, depth: int = 0
    ) -> dict[str, Attribute]:
        found = {}
        for proto in protos:
            value = None if proto.ref_attr_name else self._attribute_value(proto, place, depth)
            found[text(proto.name)] = Attribute(proto.type, value, text(proto.ref_attr_name))
        return found

    def _nodes(self, protos: Sequence[onnx.NodeProto], depth: int) -> list[Node]:
        if len(protos) > limits.MAX_NODES:
            raise Unsupported(f"{len(protos):,} nodes exceed the limit of {limits.MAX_NODES:,}")
        if depth > limits.MAX_NESTING:
            raise Unsupported(f"subgraphs nest deeper than the limit of {limits.MAX_NESTING}")
        return [self._node(proto, number, depth) for number, proto in enumerate(protos)]

    def _node(self, proto: onnx.NodeProto, number: int, depth: int) -> Node:
        domain, op_type = domain_name(proto.domain), text(proto.op_type)
        name = text(proto.name) or f"{op_type}_{number}"
        return Node(
            name,
            domain,
            op_type,
            text(proto.overload),
            self.opsets.get(domain, 0),
            tuple(map(text, proto.input)),
            tuple(map(text, proto.output)),
            self.attributes(proto.attribute, f"node {name!r}", depth),
        )

    def _attribute_value(self, proto: AttributeProto, place: str, depth: int) -> Any:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.STRING:
                return text(proto.s)
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRINGS:
                return tuple(map(text, proto.strings))
            case AttributeProto.TENSOR:
                return self._array(place, proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._array(place, proto.sparse_tensor)
            case AttributeProto.TYPE_PROTO:
                return proto.tp
            case AttributeProto.GRAPH:
                with blame(place):
                    return self.graph(proto.g, depth=depth + 1)
        return None

    def _array(
        self,
        place: str,
        proto: onnx.TensorProto | onnx.SparseTensorProto,
        raw: memoryview | None = None,
    ) -> np.ndarray | Unsupported:
        try:
            with blame(place):
                if isinstance(proto, onnx.SparseTensorProto):
                    return self.arrays.sparse(proto)
                return self.arrays.dense(proto, raw)
        except Unsupported as fault:
            return fault


def _sort(
    nodes: list[Node], inputs: Sequence[str], initializers: Iterable[str], outputs: Sequence[str]
) -> tuple[tuple[Node, ...], dict[str, str]]:
    """The nodes in an order that can run, as near to the given one as may be, and the captures."""
    if len(set(inputs)) != len(inputs):
        raise Invalid(f"two of the inputs {list(inputs)} have one name")
    given = {*inputs, *initializers}
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in given or name in producers:
                raise Invalid(f"{node} defines the value {name!r} a second time")
            producers[name] = number
    users, waiting = defaultdict(list), [0] * len(nodes)
    captures = {n: "an output" for n in outputs if n not in given and n not in producers}
    for number, node in enumerate(nodes):
        for name in node.needs:
            if name in producers:
                users[producers[name]].append(number)
                waiting[number] += 1
            elif name not in given:
                captures.setdefault(name, str(node))
    ready, order = [number for number, count in enumerate(waiting) if not count], []
    while ready:
        number = heapq.heappop(ready)
        order.append(nodes[number])
        for user in users[number]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        stuck = {name: nodes[number] for name, number in producers.items() if waiting[number]}
        raise Invalid(f"the graph has a cycle through {_node_on_cycle(stuck)}")
    return tuple(order), captures


def _node_on_cycle(stuck: Mapping[str, Node]) -> Node:
    node, seen = next(iter(stuck.values())), set()
    while node not in seen:
        seen.add(node)
        node = next(stuck[name] for name in node.needs if name in stuck)
    return node
