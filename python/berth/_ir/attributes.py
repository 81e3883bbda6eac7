"""Reads and builds the dialect's own attributes, for which the bindings have no classes."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from mlir import ir

from .. import _native
from .._sizes import Polynomial, Shape, Size, parse

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CAPSULE = b"mlir.ir.Attribute._CAPIPtr"
_pointer, _object, _text = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p

unwrap = ctypes.PYFUNCTYPE(_pointer, _object, _text)(("PyCapsule_GetPointer", ctypes.pythonapi))
_wrap = ctypes.PYFUNCTYPE(_object, _pointer, _text, _pointer)(("PyCapsule_New", ctypes.pythonapi))

_caches: list[Any] = []


def cached_by_type(function: _Function) -> _Function:
    """For a function of types or attributes. Entries keep their contexts until `forget_types`."""
    _caches.append(cache(function))
    return _caches[-1]


def forget_types() -> None:
    for cached in _caches:
        cached.cache_clear()


def _call(name: str, attribute: ir.Attribute) -> ir.Attribute:
    function = getattr(_native.load_library("dialect"), name)
    function.argtypes, function.restype = [_pointer], _pointer
    result = _wrap(function(unwrap(attribute._CAPIPtr, _CAPSULE)), _CAPSULE, None)
    return ir.Attribute._CAPICreate(result).maybe_downcast()


def parameters(attribute: ir.Attribute | None, mnemonic: str) -> list[ir.Attribute] | None:
    """Those of a `#berth.MNEMONIC` or `#arith.fastmath`; None for any other attribute."""
    parts = [] if attribute is None else list(_call("berth_attribute_parts", attribute))
    return parts[1:] if parts and parts[0].value == mnemonic else None


def has_fastmath(op: ir.OpView, flag: int) -> bool:
    return bool(_fastmath_flags(op.attributes.get("fastmath")) & flag)


@cached_by_type
def _fastmath_flags(attribute: ir.Attribute | None) -> int:
    found = parameters(attribute, "fastmath")
    return found[0].value if found else 0


def dialect_attribute(mnemonic: str, *parameters: ir.Attribute) -> ir.Attribute:
    parts = ir.ArrayAttr.get([ir.StringAttr.get(mnemonic), *parameters])
    return _call("berth_attribute_from_parts", parts)


@ir.register_attribute_builder("Berth_Size")
def size_attribute(size: Size, context: ir.Context | None = None) -> ir.Attribute:
    if isinstance(size, Polynomial):
        return ir.StringAttr.get(str(size), context)
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64, context), size)


def size_array(sizes: Iterable[Size], context: ir.Context | None = None) -> ir.Attribute:
    return ir.ArrayAttr.get([size_attribute(size, context) for size in sizes], context)


@ir.register_attribute_builder("Berth_Sizes")
def sizes_attribute(sizes: Shape, context: ir.Context | None = None) -> ir.Attribute:
    return (
        size_array(sizes, context) if is_open(sizes) else ir.DenseI64ArrayAttr.get(sizes, context)
    )


def read_size(attribute: ir.Attribute | int) -> Size:
    value = attribute if isinstance(attribute, int) else attribute.value
    return parse(value) if isinstance(value, str) else value


def read_sizes(attribute: ir.Attribute | None) -> Shape:
    return tuple(map(read_size, attribute or ()))


def is_open(sizes: Iterable[Size]) -> bool:
    return any(isinstance(size, Polynomial) for size in sizes)
