"""Checks nodes against ONNX's schemas, and expands the schemas' function bodies."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from .faults import Invalid, Unsupported
from .graph import Attribute, Graph, GraphReader, Node
from .tensor import Tensor

OLDEST_OPSET = 7
_Option = defs.OpSchema.FormalParameterOption


class Schema:
    """One version of an op."""

    def __init__(self, schema: Any) -> None:
        """`schema` is an `OpSchema`, whose type stub lacks much."""
        self._schema = schema
        self.version: int = schema.since_version
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function
        attributes = schema.attributes
        self._kinds = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        defaults = (a.default_value for a in attributes.values() if a.default_value.name)
        self.defaults = GraphReader({}).attributes(defaults, schema.name)
        self._inputs = [
            (p.name, p.type_str if p.is_homogeneous else None, frozenset(p.types), p.option)
            for p in schema.inputs
        ]

    def check_arity(self, node: Node) -> None:
        schema = self._schema
        for kind, count, least, most in (
            ("inputs", len(node.inputs), schema.min_input, schema.max_input),
            ("outputs", len(node.outputs), schema.min_output, schema.max_output),
        ):
            if not least <= count <= most:
                limit = f"at least {least}" if count < least else f"at most {most}"
                raise Invalid(f"it has {count} {kind}, but opset {node.opset} takes {limit}")

    def check_attributes(self, attributes: Mapping[str, Attribute]) -> None:
        for name, attribute in attributes.items():
            if isinstance(attribute.value, Unsupported):
                raise Unsupported(str(attribute.value))
            if name not in self._kinds and not name.startswith("__"):
                raise Invalid(f"version {self.version} of the op has no attribute {name!r}")
            if attribute.kind != self._kinds.get(name, attribute.kind) and not attribute.reference:
                kind = AttributeProto.AttributeType.Name(self._kinds[name]).lower()
                raise Invalid(f"its attribute {name!r} must have the type {kind}")
        for name in self._required:
            if name not in attributes:
                raise Invalid(f"it lacks the attribute {name!r}")

    def check_operands(self, operands: Sequence[Tensor | None]) -> None:
        bound: dict[str | None, str] = {}
        for number, operand in enumerate(operands):
            name, variable, allowed, option = self._inputs[min(number, len(self._inputs) - 1)]
            if operand is None:
                if option != _Option.Optional:
                    raise Invalid(f"its input {name} is missing")
                continue
            actual = operand.type_string
            if actual not in allowed and f"optional({actual})" not in allowed:
                raise Invalid(f"its input {name} can't be a {actual}")
            if variable and bound.setdefault(variable, actual) != actual:
                raise Invalid(f"its input {name} is a {actual}, but another a {bound[variable]}")

    def body(
        self, node: Node, attributes: Mapping[str, Attribute], operands: Sequence[Tensor | None]
    ) -> Graph:
        """The op in terms of others, for these attributes and types."""
        schema = self._schema
        if schema.has_context_dependent_function:
            proto = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
            proto.attribute.extend(_attribute_proto(*item) for item in attributes.items())
            types = [_type_proto(operand).SerializeToString() for operand in operands]
            opset = _best(schema.context_dependent_function_opset_versions, node.opset)
            try:
                data = schema.get_context_dependent_function_with_opset_version(
                    opset, proto.SerializeToString(), types
                )
            except Exception as error:  # ONNX's C++ raises several unrelated classes
                raise Invalid(f"ONNX can't expand it: {error}") from None
        else:
            opset = _best(schema.function_opset_versions, node.opset)
            data = schema.get_function_with_opset_version(opset)
        return _read_body(
            data, defs.onnx_opset_version() if node.domain else opset, len(node.outputs)
        )


# By domain and name. One applies wherever ONNX has no schema of that name.
VENDOR_SCHEMAS: dict[tuple[str, str], Schema] = {}


@cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    if not (domain + op_type).isprintable() or not 0 < opset < 2**31:
        return None
    if not defs.has(op_type, opset, domain):
        return None
    return Schema(defs.get_schema(op_type, opset, domain))


@lru_cache(maxsize=256)
def _read_body(data: bytes, opset: int, outputs: int) -> Graph:
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise Unsupported("ONNX has no definition for these attributes and types")
    del function.output[outputs:]  # it doesn't compute those that the node omits
    return GraphReader({"": opset}).function(function)


def _best(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _attribute_proto(name: str, attribute: Attribute) -> AttributeProto:
    value: Any = attribute.value
    if attribute.kind == AttributeProto.TENSOR:
        value = onnx.numpy_helper.from_array(value)
    elif attribute.kind == AttributeProto.GRAPH:
        raise Unsupported(f"the attribute {name!r}")
    kind: Any = attribute.kind
    return helper.make_attribute(name, value, attr_type=kind)


def _type_proto(operand: Tensor | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(operand.dtype)
    return helper.make_tensor_type_proto(
        code, [n if isinstance(n, int) else None for n in operand.shape]
    )
