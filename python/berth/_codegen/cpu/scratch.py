"""A thread's scratch memory, as named arrays of f32."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import memref

from ..._ir.control import as_index, when
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import f32, i
from ..._plan import ALIGNMENT
from ..indexing import Buffer
from .base import Tasks
from .place import Place


def _offsets(sizes: dict[str, int]) -> list[int]:
    offsets = [ALIGNMENT]  # after the word that `when_not_staged` keeps
    for size in sizes.values():
        offsets.append(offsets[-1] + -(-4 * size // ALIGNMENT) * ALIGNMENT)
    return offsets


def scratch_bytes(sizes: dict[str, int]) -> int:
    return _offsets(sizes)[-1]


def _view(tasks: Tasks, offset: int, count: int, element: ir.Type) -> Buffer:
    flat = ir.MemRefType.get([count], element)
    view = memref.view(flat, tasks.scratch, as_index(offset).value, [])
    return Buffer(tasks.evaluator, view, ALIGNMENT)


def scratch_arrays(tasks: Tasks, sizes: dict[str, int]) -> dict[str, Place]:
    return {
        name: Place(_view(tasks, offset, size, f32()), Linear())
        for (name, size), offset in zip(sizes.items(), _offsets(sizes), strict=False)
    }


@contextmanager
def when_not_staged(tasks: Tasks, block: Scalar) -> Iterator[None]:
    """Builds code that runs unless this thread's previous task had the same `block` number.

    The runtime zeroes the first word of the scratch before a thread starts on an entry.
    """
    staged, tag = _view(tasks, 0, 1, i(64)), (block + 1).cast(i(64))
    with when(staged.load(Linear()).ne(tag)):
        staged.store(Linear(), tag)
        yield
