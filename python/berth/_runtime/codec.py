"""Turns dataclasses into JSON values and back, checking each value against its annotation."""

import dataclasses
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any, TypeVar

from .._sizes import Polynomial, parse

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Polynomial):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    return value.item() if hasattr(value, "item") else value  # a NumPy scalar


def decode(kind: type[T], value: Any) -> T:
    """Raises ValueError if the value doesn't fit. Unknown fields are left for a later reader."""
    return _decoder(typing.cast(Any, kind))(value)


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


@cache
def _decoder(kind: Any) -> _Decoder:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        element = _decoder(parts[0])
        return lambda value: tuple(map(element, _expect(list, value)))
    if origin is dict:
        element = _decoder(parts[1])
        return lambda value: {key: element(item) for key, item in _expect(dict, value).items()}
    if origin in (types.UnionType, typing.Union):
        return _first_that_fits([_decoder(part) for part in parts])
    if dataclasses.is_dataclass(kind):
        return lambda value: _decode_fields(kind, _expect(dict, value))
    if kind is Polynomial:
        return lambda value: parse(_expect(str, value))
    if issubclass(kind, Enum):
        return kind
    return lambda value: _expect(kind, value)


def _first_that_fits(decoders: list[_Decoder]) -> _Decoder:
    def decode_union(value: Any) -> Any:
        for decoder in decoders[:-1]:
            try:
                return decoder(value)
            except ValueError:
                continue
        return decoders[-1](value)

    return decode_union


@cache
def _field_decoders(kind: Any) -> list[tuple[str, _Decoder]]:
    return [(name, _decoder(hint)) for name, hint in typing.get_type_hints(kind).items()]


def _decode_fields(kind: Any, fields: dict[str, Any]) -> Any:
    known = {name: read(fields[name]) for name, read in _field_decoders(kind) if name in fields}
    try:
        return kind(**known)
    except TypeError as error:
        raise ValueError(str(error)) from None
