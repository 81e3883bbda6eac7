"""Lets a gather read a weight as another kernel stores it, so a tied embedding is stored once."""

from collections.abc import Hashable

from mlir.dialects import tensor

from .._ir.buffers import user
from .._ir.generic import Access, Linear
from .._ir.kernel import KernelFunction
from .._ir.layout import Layout, Packing
from .._ir.types import itemsize
from .._sizes import fixed
from .._tiles import TILES, Digit, are_tiles_of, as_parameters, padded_shape, read_digits
from .._weights import RECIPES
from .backend import Port
from .indexing import Variables


def is_table(kernel: KernelFunction, number: int) -> bool:
    """Whether the argument is only looked up. The evaluator can do that in any tiles."""
    return all(isinstance(user(use), tensor.ExtractOp) for use in kernel.arguments[number].uses)


def stored_digits(port: Port) -> list[Digit] | None:
    """How a stored weight is laid out; None if its packing does more than move elements."""
    shape = fixed(port.layout.shape)
    digits: list[Digit] | None
    if not port.packing:
        digits = [Digit(axis, 1, shape[axis]) for axis in port.layout.order]
    elif describe := RECIPES[port.packing.recipe].digits:
        digits = describe(shape, itemsize(port.element), *port.packing.parameters)
    else:
        return None
    return [digit for digit in digits if digit.extent > 1] if digits else None


def stored_form(source: Layout, port: Port) -> Hashable:
    """Equal for the views of one array whose stored bytes are equal."""
    if not (digits := stored_digits(port)):
        return source, port.layout, port.packing
    padded = zip(padded_shape(len(source.shape), digits), source.shape, source.strides, strict=True)
    ends = sorted((stride, size) for whole, size, stride in padded if whole != size)
    return source.offset, *((source.strides[d.axis] * d.unit, d.extent) for d in digits), (*ends,)


def packing_like(table: Layout, source: Layout, port: Port) -> Packing | None:
    """The tiles that give `table` the bytes that `port` has of `source`, a view of its array."""
    digits, own = stored_digits(port), []
    if not digits or not table.is_dense or not source.is_dense or table.count != source.count:
        return None
    for digit in digits:
        step = int(source.strides[digit.axis]) * digit.unit
        within = [a for a, n in enumerate(table.shape) if n != 1 and table.strides[a] <= step]
        axis = max(within, key=lambda axis: int(table.strides[axis]))
        own.append(Digit(axis, step // int(table.strides[axis]), digit.extent))
    packing = Packing(TILES, as_parameters(own))
    packed = Port(Layout.dense(table.shape), port.element, packing)
    if not are_tiles_of(fixed(table.shape), packing.parameters):
        return None
    return packing if stored_form(table, packed) == stored_form(source, port) else None


def tiled_address(variables: Variables, packing: Packing, position: Access) -> Linear:
    assert packing.recipe == TILES, "only the emitter that asked for a packing can read it"
    address, digits = Linear(), read_digits(packing.parameters)
    whole = padded_shape(len(position), digits)
    for axis, unit, extent in digits:
        at = position[axis]
        if extent != whole[axis]:
            at = variables.variable(variables.value(at).unsigned() / unit % extent, extent)
        address = address * extent + at
    return address
