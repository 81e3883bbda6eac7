"""Reads a model, and checks all that doesn't depend on the shapes of its inputs."""

import re
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from .._errors import ModelError
from .._plan import SEED_INPUT, DeclaredTensor, Metadata
from . import dtypes, limits
from .arrays import LFS_ADVICE, LFS_POINTER, ArrayReader
from .faults import Invalid, Refusals, Unsupported, blame
from .graph import Graph, GraphReader, domain_name, read_opsets, text
from .schema import find_schema
from .support import Functions, check_nodes, draws_numbers
from .wire import parse_model

_MAX_FILE_BYTES = 2**31  # protobuf's own limit


@dataclass(frozen=True, eq=False)
class Model:
    """A checked model, from which any number of variants can be imported."""

    name: str
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    external_files: tuple[Path, ...]
    graph: Graph
    functions: Functions
    metadata: Metadata


def load_model(source: Path | bytes, name: str = "") -> Model:
    """Errors call the model `name`, or else by its path."""
    path = source if isinstance(source, Path) else None
    name = name or (str(path) if path else "the model")
    proto, contents = _parse(_read(source, name) if isinstance(source, Path) else source, name)
    reader = GraphReader(read_opsets(proto.opset_import), ArrayReader(path))
    refusals = Refusals()
    try:
        model = _check(name, proto, reader.graph(proto.graph, contents), reader, refusals)
    except Invalid as fault:
        raise ModelError(f"{name} is not valid: {fault}") from None
    except Unsupported as fault:
        refusals.add(str(fault), "the graph")
    if refusals:
        raise refusals.error(name)
    return model


def _read(path: Path, name: str) -> bytes:
    # Not mapped: later variants must see the same weights even if the file is overwritten.
    try:
        if not path.is_file():
            raise ModelError(f"{name} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size >= _MAX_FILE_BYTES:
            raise ModelError(f"{name} is not an ONNX model: those are smaller than 2 GiB")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"can't read {name}: {error.strerror}") from None


def _parse(data: bytes, name: str) -> tuple[onnx.ModelProto, list[memoryview | None]]:
    if data.startswith(LFS_POINTER):
        raise ModelError(f"{name} {LFS_ADVICE}")
    try:
        proto, contents = parse_model(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{name} is not an ONNX model, or is damaged: {error}") from None
    if not proto.HasField("graph"):
        raise ModelError(
            f"{name} is not an ONNX model: it {'has no graph' if data else 'is empty'}"
        )
    if not proto.opset_import:
        raise ModelError(f"{name} is not a whole ONNX model: it imports no opset")
    return proto, contents


def _check(
    name: str, proto: onnx.ModelProto, graph: Graph, reader: GraphReader, refusals: Refusals
) -> Model:
    graph.check_closed()
    if not graph.outputs:
        raise Invalid("the graph has no outputs")
    functions = {}
    for function in proto.functions:
        key = domain_name(function.domain), text(function.name), text(function.overload)
        if not key[2] and find_schema(key[0], key[1], reader.opsets.get(key[0], 0)):
            continue  # the standard op of that name wins
        with blame(f"function {key[1]!r}"):
            functions[key] = reader.function(function)
    check_nodes(graph, functions, refusals)
    fed = [value for value in proto.graph.input if text(value.name) not in graph.refused]
    inputs = [_declare("input", value, graph, refusals) for value in fed]
    typed = proto.graph.output if refusals else _typed_outputs(proto)
    outputs = [_declare("output", value, graph, refusals) for value in typed]
    _check_names(inputs, outputs)
    if draws_numbers(graph, functions):
        inputs.append(DeclaredTensor(SEED_INPUT, "uint64", (2,)))
    files = tuple(reader.arrays.files)
    return Model(name, tuple(inputs), tuple(outputs), files, graph, functions, _metadata(proto))


def _check_names(inputs: list[DeclaredTensor], outputs: list[DeclaredTensor]) -> None:
    for tensors in inputs, outputs:
        containers = {tensor.name for tensor in tensors if tensor.is_container}
        for name in (tensor.name for tensor in tensors):
            part = re.fullmatch(r"(.*)\[(\d*|none)]", name, re.DOTALL)
            if name == SEED_INPUT or (part and part[1] in containers):
                raise Unsupported(f"the name {name!r}, which Berth needs for itself")


def _metadata(proto: onnx.ModelProto) -> Metadata:
    return Metadata(
        producer_name=text(proto.producer_name),
        graph_name=text(proto.graph.name),
        domain=text(proto.domain),
        description=text(proto.doc_string),
        graph_description=text(proto.graph.doc_string),
        version=proto.model_version,
        custom_metadata_map={text(entry.key): text(entry.value) for entry in proto.metadata_props},
    )


def _typed_outputs(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Graph surgery often adds an output by its name alone."""
    if not any(map(_lacks_type, proto.graph.output)):
        return list(proto.graph.output)
    try:
        graph = onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Invalid(f"an output has no type, and none can be inferred: {error}") from None
    described = {value.name: value for value in (*graph.value_info, *graph.input)}
    for tensor in graph.initializer:
        typed = onnx.helper.make_tensor_value_info("", tensor.data_type, tensor.dims)
        described.setdefault(tensor.name, typed)
    for output in filter(_lacks_type, graph.output):
        output.type.CopyFrom(described.get(output.name, output).type)
    return list(graph.output)


def _lacks_type(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.WhichOneof("value")
    return kind in (None, "tensor_type") and not value.type.tensor_type.elem_type


def _declare(
    role: str, value: onnx.ValueInfoProto, graph: Graph, refusals: Refusals
) -> DeclaredTensor:
    name, inner = text(value.name), value.type
    if is_optional := inner.HasField("optional_type"):
        inner = inner.optional_type.elem_type
    if is_sequence := inner.HasField("sequence_type"):
        inner = inner.sequence_type.elem_type
    tensor = inner.tensor_type
    has_shape = tensor.HasField("shape") and not is_sequence
    shape = tuple(map(_dimension, tensor.shape.dim)) if has_shape else None
    default = graph.initializers.get(name) if role == "input" else None
    place, dtype = f"{role} {name!r}", dtypes.UINT8
    try:
        with blame(place):
            if _lacks_type(value):
                if not refusals:
                    raise Invalid("it has no type")
            elif (kind := inner.WhichOneof("value")) != "tensor_type":
                nesting = " inside another" if is_optional or is_sequence else ""
                raise Unsupported(f"type {str(kind).removesuffix('_type')}{nesting}")
            else:
                dtype = dtypes.from_onnx(tensor.elem_type)
            if default is not None and default.dtype != dtype and not refusals:
                raise Invalid(f"it is declared as {dtype}, but its initializer is {default.dtype}")
            limits.check_rank(len(shape or ()))
    except Unsupported as fault:
        refusals.add(str(fault), place)
    return DeclaredTensor(name, dtype.name, shape, default is not None, is_sequence, is_optional)


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return text(dimension.dim_param) or None
