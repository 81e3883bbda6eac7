"""NumPy's broadcasting, of sizes that may turn out to be 1 in a run."""

from collections.abc import Sequence

from .._sizes import Shape, Size, equals, indicator, known, maximum, minimum, same
from . import limits
from .sizing import active_solver, any_open, prefer, require


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        limits.check_sizes(shape)
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if same(result[dim], 1):
                result[dim] = size
            elif not same(size, 1) and not same(size, result[dim]):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                message = f"the shapes {listed} can't be broadcast together"
                result[dim] = _common_size(result[dim], size, message)
    limits.check_shape(result)
    return tuple(result)


def require_broadcast(source: Sequence[Size], shape: Sequence[Size]) -> None:
    """That `source` can be broadcast to `shape`."""
    if not same(source, shape):
        message = f"{list(source)} can't be broadcast to {list(shape)}"
        require(len(source) <= len(shape), message)
        for size, wanted in zip(reversed(source), reversed(shape), strict=False):
            _stretch(size, wanted, message)


def _stretch(size: Size, wanted: Size, message: str) -> None:
    """Requires that `size` is 1 or `wanted`."""
    if same(size, 1) or same(size, wanted):
        return
    if _is_never_one(size) or same(wanted, 1):
        require(equals(size, wanted), message)
    elif size in _parts(wanted) or not prefer(equals(size, wanted)):
        require(equals((size - 1) * (size - wanted), 0), message)


def _common_size(a: Size, b: Size, message: str) -> Size:
    for whole, other in ((a, b), (b, a)):
        if _is_never_one(whole) or _parts(other) <= _parts(whole):
            _stretch(other, whole, message)
            return whole
    if prefer(equals(a, b)):
        return a
    solver, parts = active_solver(), _parts(a) | _parts(b)
    earlier = (size for size, own in solver.broadcasts.items() if own == parts)
    if (size := next(earlier, None)) is None or not same(solver.settled(size), size):
        size = solver.derive(maximum(a, b) * indicator(minimum(a, b) > 0), "n")
        if not any(same(size, part) for part in (a, b)):
            solver.broadcasts[size] = parts
    for part in (a, b):
        require(equals((part - 1) * (part - size), 0), message)
    return size


def _parts(size: Size) -> frozenset[Size]:
    """The sizes whose broadcast it is."""
    alone = frozenset({size})
    return active_solver().broadcasts.get(size, alone) if any_open(size) else alone


def _is_never_one(size: Size) -> bool:
    return known(size > 1) or known(size < 1)
