"""A thread's scratch memory: a tag that says what is staged, then named arrays of floats."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import builtin, llvm

from ..._ir.control import when
from ..._ir.generic import Linear
from ..._ir.scalar import constant
from ..._ir.types import i, itemsize
from ..._plan import ALIGNMENT
from ..._sizes import Size, ceil_div
from ..indexing import Buffer, Variables
from .place import Place

_OPEN_INDEX = -(2**31)  # in a GEP: the index is an operand


def as_memref(pointer: ir.Value, memref: ir.Type) -> ir.Value:
    """Fills in the descriptor that a flat memref lowers to. Nothing reads its size or stride."""
    descriptor = ir.Type.parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>")
    value = llvm.mlir_poison(descriptor)
    for field, content in enumerate((pointer, pointer, constant(0, i(64)).value)):
        value = llvm.insertvalue(value, content, [field])
    return builtin.UnrealizedConversionCastOp([memref], [value]).result


def as_memref_of(flat: ir.Value, element: ir.Type) -> ir.Value:
    """The bytes of what `as_memref` gave, as other elements."""
    return as_memref(_start(flat), ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element))


def pointer_to(place: Place) -> ir.Value:
    buffer = place.buffer
    nbytes = buffer.variables.value(place.address * itemsize(buffer.element)).cast(i(64))
    return _advanced(_start(buffer.flat), nbytes.value)


def _start(flat: ir.Value) -> ir.Value:
    return llvm.extractvalue(llvm.PointerType.get(), flat.owner.operands[0], [1])


def _advanced(pointer: ir.Value, nbytes: ir.Value) -> ir.Value:
    return llvm.GEPOp(pointer.type, pointer, [nbytes], [_OPEN_INDEX], i(8), "none").result


def _offsets(sizes: Mapping[str, Size], element: ir.Type) -> list[Size]:
    offsets: list[Size] = [ALIGNMENT]
    for size in sizes.values():
        offsets.append(offsets[-1] + ceil_div(itemsize(element) * size, ALIGNMENT) * ALIGNMENT)
    return offsets


def scratch_bytes(sizes: Mapping[str, Size], element: ir.Type) -> Size:
    return _offsets(sizes, element)[-1] if sizes else 0


class Scratch:
    def __init__(
        self, variables: Variables, memory: ir.Value, sizes: Mapping[str, Size], element: ir.Type
    ) -> None:
        self._variables, self._memory, self._element = variables, memory, element
        self._offsets = dict(zip(sizes, _offsets(sizes, element), strict=False))
        self._arrays = {name: self.as_type(name, element) for name in sizes}

    def __getitem__(self, name: str) -> Place:
        return self._arrays[name]

    def as_type(self, name: str, element: ir.Type) -> Place:
        """The array's bytes, as elements of any type."""
        return Place(self._view(self._offsets[name], element), Linear())

    @contextmanager
    def unless_staged(self, block: Linear) -> Iterator[None]:
        """Builds code that runs unless this thread's previous unit had the same `block` number.

        The runtime zeroes the tag before a thread starts on an entry.
        """
        staged, tag = self._view(0, i(64)), self._variables.value(block + 1).cast(i(64))
        with when(staged.load(Linear()).ne(tag)):
            staged.store(Linear(), tag)
            yield

    def _view(self, offset: Size, element: ir.Type) -> Buffer:
        start = _advanced(self._memory, constant(offset, i(64)).value)
        flat = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element)
        return Buffer(self._variables, as_memref(start, flat), ALIGNMENT)
