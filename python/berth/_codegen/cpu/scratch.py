"""A thread's scratch memory: a tag that says what is staged, then named arrays of floats."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import memref

from ..._ir.control import as_index, when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize
from ..._plan import ALIGNMENT, aligned
from ..indexing import Buffer, Variables
from .place import Place


def _offsets(sizes: Mapping[str, int], element: ir.Type) -> list[int]:
    offsets = [ALIGNMENT]
    for size in sizes.values():
        offsets.append(offsets[-1] + aligned(itemsize(element) * size))
    return offsets


def scratch_bytes(sizes: Mapping[str, int], element: ir.Type) -> int:
    return _offsets(sizes, element)[-1] if sizes else 0


class Scratch:
    def __init__(
        self, variables: Variables, memory: ir.Value, sizes: Mapping[str, int], element: ir.Type
    ) -> None:
        self._variables, self._memory = variables, memory
        self._bytes = {name: size * itemsize(element) for name, size in sizes.items()}
        self._offsets = dict(zip(sizes, _offsets(sizes, element), strict=False))
        self._arrays = {name: self.as_type(name, element) for name in sizes}

    def __getitem__(self, name: str) -> Place:
        return self._arrays[name]

    def as_type(self, name: str, element: ir.Type) -> Place:
        """The array's bytes, as elements of any type."""
        count = self._bytes[name] // itemsize(element)
        return Place(self._view(self._offsets[name], count, element), Linear())

    @contextmanager
    def unless_staged(self, block: Scalar) -> Iterator[None]:
        """Builds code that runs unless this thread's previous task had the same `block` number.

        The runtime zeroes the tag before a thread starts on an entry.
        """
        staged, tag = self._view(0, 1, i(64)), (block + 1).cast(i(64))
        with when(staged.load(Linear()).ne(tag)):
            staged.store(Linear(), tag)
            yield

    def _view(self, offset: int, count: int, element: ir.Type) -> Buffer:
        flat = ir.MemRefType.get([count], element)
        view = memref.view(flat, self._memory, as_index(offset).value, [])
        return Buffer(self._variables, view, ALIGNMENT)
