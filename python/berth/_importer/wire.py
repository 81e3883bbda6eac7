"""Parses a model without copying its weights.

Protobuf copies each tensor's bytes when it parses them, and again whenever they are read. So the
initializers' `raw_data` is cut out of the encoding first, and stays a view of the file's bytes.
"""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# Shapes and axes stay in the model, where ONNX's type inference looks for them.
_SMALL_BYTES = 1024


def parse_model(data: bytes) -> tuple[onnx.ModelProto, list[memoryview | None]]:
    """The model, and each initializer's raw data if that was cut out. Raises `DecodeError`."""
    rest, graphs = _cut(memoryview(data), onnx.ModelProto.GRAPH_FIELD_NUMBER)
    model, contents = onnx.ModelProto.FromString(rest), []
    for graph in graphs:
        rest, initializers = _cut(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
        model.graph.MergeFromString(rest)
        for initializer in initializers:
            is_small = len(initializer) <= _SMALL_BYTES
            field = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
            rest, raw = (bytes(initializer), []) if is_small else _cut(initializer, field)
            model.graph.initializer.add().MergeFromString(rest)
            contents.append(raw[-1] if raw else None)
    return model, contents


def _cut(message: memoryview, field: int) -> tuple[bytes, list[memoryview]]:
    """The message without a length-delimited field, and that field's values."""
    rest, values, kept = [], [], 0
    for tag, start, body, end in _fields(message):
        if tag == field << 3 | _DELIMITED:
            rest.append(message[kept:start])
            values.append(message[body:end])
            kept = end
    return b"".join([*rest, message[kept:]]), values


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, and where the field starts, where its value starts, and where both end."""
    end = 0
    while (start := end) < len(message):
        tag, body = _varint(message, start)
        if tag < 8 or tag & 7 not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise DecodeError("it is not a protobuf message")
        if tag & 7 == _DELIMITED:
            length, body = _varint(message, body)
            end = body + length
        elif tag & 7 == _VARINT:
            end = _varint(message, body)[1]
        else:
            end = body + (8 if tag & 7 == _FIXED64 else 4)
        if end > len(message):
            raise DecodeError(f"it is cut short by at least {end - len(message):,} bytes")
        yield tag, start, body, end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("it is cut short, or is not a protobuf message")
