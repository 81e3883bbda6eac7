"""Turns numbers that kernels compute into sizes."""

from collections.abc import Callable, Hashable, Sequence

from .._ir import ops
from .._sizes import Size, named
from .dtypes import BOOL, INT64, bounds
from .primitives import cast
from .size_arrays import objects
from .sizing import LEAST, Expected, NodePlace, active_solver, any_open
from .tensor import Tensor, from_entries

_MOST_NUMBERS = 32
_TYPICAL_SIZE, _TYPICAL_AXIS = 128, 4  # of a number that stands alone, and of one of several


def measure(numbers: Tensor, expected: Sequence[Expected], role: Hashable = "") -> list[Size]:
    """A dim for each element. `role` tells apart several that one node measures."""
    return _measure(numbers, expected, (*active_solver().late.place, role))


def _measure(numbers: Tensor, expected: Sequence[Expected], place: NodePlace) -> list[Size]:
    solver = active_solver()
    if (names := solver.late.find(place)) is None:
        sources = numbers.sources or solver.late.rests_on
        names = solver.late.add(place, "n", expected, solver.node, sources)
        flat = cast(numbers, INT64).reshape([len(names)])
        ops.MeasureOp([flat.select(0, n).materialize() for n in range(len(names))], names)
    return [solver.settled(named(name)) for name in names]


def is_measurable(tensor: Tensor) -> bool:
    """Whether it is a few whole numbers that the run computes."""
    is_small = not any_open(*tensor.shape) and tensor.size <= _MOST_NUMBERS
    return tensor.ssa is not None and tensor.dtype.kind in "iub" and bool(is_small)


def as_sizes(tensor: Tensor) -> Tensor:
    """The tensor with entries, if it can have them."""
    return tensor.measured() if tensor.measured else tensor


def allow_measuring(
    tensor: Tensor, role: Hashable, redo: Callable[[], Tensor] | None = None
) -> None:
    """Lets an op take the tensor's elements for sizes. They are measured when the first one does.

    `redo` computes the tensor again from its operands' sizes. That keeps what is known of it, such
    as the constants among the parts of a shape.
    """
    if tensor.measured or not is_measurable(tensor):
        return
    place = (*active_solver().late.place, role)

    def measured() -> Tensor:
        if redo and (again := redo()).listed is not None:
            return again
        count, dtype = int(tensor.size), tensor.dtype
        low, high = (0, 1) if dtype == BOOL else map(int, bounds(dtype))
        typical = min(_TYPICAL_SIZE if count == 1 else _TYPICAL_AXIS, high)
        expected = Expected(0 if low == 0 else LEAST, high if dtype == BOOL else None, typical)
        sizes = _measure(tensor, [expected] * count, place)
        return from_entries(objects(sizes, tuple(map(int, tensor.shape))), dtype)

    tensor.measured = measured
