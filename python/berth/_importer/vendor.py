"""Schemas for the ops that ONNX doesn't define, such as those of ONNX Runtime."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from onnx import defs, helper

from .registry import IMPORTERS, Call, Importer, imports
from .schema import VENDOR_SCHEMAS, Schema, find_schema
from .tensor import Tensor

_Function = TypeVar("_Function", bound=Importer)
_Parameter, _Option = defs.OpSchema.FormalParameter, defs.OpSchema.FormalParameterOption

_FLOATS, _BYTES = ("float", "float16", "bfloat16", "double"), ("int8", "uint8")
_INDICES = ("int32", "int64")
# By the first letter of a type's variable.
_TYPES = {
    "T": _FLOATS,
    "Q": _BYTES,
    "I": _INDICES,
    "A": (*_FLOATS, *_BYTES, *_INDICES, "bool", "int4", "uint4", "int16", "uint16", "uint32"),
}
_OPTIONS = {"?": _Option.Optional, "*": _Option.Variadic}
_KINDS = {
    int: defs.OpSchema.AttrType.INT,
    float: defs.OpSchema.AttrType.FLOAT,
    str: defs.OpSchema.AttrType.STRING,
    list[int]: defs.OpSchema.AttrType.INTS,
    list[float]: defs.OpSchema.AttrType.FLOATS,
    list[str]: defs.OpSchema.AttrType.STRINGS,
}
_OPSET = 21  # of the standard ops in which a vendor's op is spelled

# The attributes of an op with a sliding window.
WINDOW: dict[str, Any] = {
    "auto_pad": "NOTSET",
    **dict.fromkeys(("kernel_shape", "pads", "strides", "dilations"), list[int] | None),
}


# ONNX Runtime's optimiser writes this op into models of any opset.
VENDOR_SCHEMAS["", "LayerNormalization"] = Schema(defs.get_schema("LayerNormalization", 17))


def imports_vendor_op(
    name: str, inputs: str, outputs: int = 1, /, **attributes: Any
) -> Callable[[_Function], _Function]:
    """Registers an importer together with the schema against which its nodes are checked.

    `name` starts with the domain, if there is one: "com.microsoft.BiasGelu". `inputs` is like
    "x:T bias:T? mask:int32? parts:A*", where `?` is optional and `*` takes all the rest. A type is
    an element type, or a variable for floats (T, T1, ...), bytes (Q), indices (I) or any (A).
    All outputs but the first are optional. An attribute is given by its default, by its type if
    the node must have it (`int`, `list[int]`), or by `int | None` if the node may leave it out.
    """
    domain, _, op_type = name.rpartition(".")
    parameters = [_parameter(*text.split(":")) for text in inputs.split()]
    variables = {p.type_str for p in parameters if p.type_str[0] in _TYPES} | {"A_result"}
    results = [_parameter(f"output{n}", "A_result" + "?" * bool(n)) for n in range(outputs)]
    schema = defs.OpSchema(
        op_type,
        domain,
        1,
        inputs=parameters,
        outputs=results,
        type_constraints=[(v, [f"tensor({t})" for t in _TYPES[v[0]]], "") for v in variables],
        attributes=[_attribute(*item) for item in attributes.items()],
    )
    VENDOR_SCHEMAS[domain, op_type] = Schema(schema)
    return imports(name)


def standard(call: Call, op_type: str, *operands: Tensor | None, **attributes: Any) -> Any:
    """The result of a standard op, or the list of its results if it can have several.

    It has the node's own attributes, but for those that are given.
    """
    schema = find_schema("", op_type, _OPSET)
    assert schema
    schema.check_operands(operands)
    defaults = {name: attribute.value for name, attribute in schema.defaults.items()}
    attributes = {**defaults, **call.attributes, **attributes}
    inner = replace(call, op_type=op_type, version=schema.version, attributes=attributes)
    return IMPORTERS[op_type](inner, *operands)


def channels_first(call: Call, x: Tensor, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies an operation that wants its channels on axis 1, wherever the node has them."""
    if not call.get("channels_last", call.op_type.startswith("Nhwc")):
        return operation(x)
    return operation(x.move_axis(-1, 1)).move_axis(1, -1)


def _parameter(name: str, kind: str) -> Any:
    option, kind = _OPTIONS.get(kind[-1], _Option.Single), kind.rstrip("?*")
    type_name = kind if kind[0] in _TYPES else f"tensor({kind})"
    return _Parameter(
        name, type_name, param_option=option, is_homogeneous=option != _Option.Variadic
    )


def _attribute(name: str, described: Any) -> Any:
    for kind, code in _KINDS.items():
        if described in (kind, kind | None):
            return defs.OpSchema.Attribute(name, code, required=described == kind)
    return defs.OpSchema.Attribute(name, helper.make_attribute(name, described))
