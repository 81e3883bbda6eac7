"""From views to the accesses of a generic, and back."""

from collections.abc import Sequence

from mlir import ir

from berth._ir import ops
from berth._ir.generic import Access, Linear, loop
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Shape, Size, exact_quotient, product


def compose(access: Access, loops: Sequence[Linear]) -> Access:
    return tuple(at.substitute(loops) for at in access)


def loops_of(access: Access) -> frozenset[int]:
    return frozenset(number for at in access for number in at.loops)


def plain_loop(at: Linear) -> int | None:
    """The loop's number, if the expression is nothing but a loop."""
    return at.loops[0] if at.terms and at == loop(at.loops[0]) else None


def reshape_groups(source: Shape, result: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of dimensions that a reshape turns into each other, without size 1."""
    left = [dim for dim, size in enumerate(source) if size != 1]
    right = [dim for dim, size in enumerate(result) if size != 1]
    groups = []
    while left:
        old, new = [left.pop(0)], [right.pop(0)]
        while (have := product(source[d] for d in old)) != (
            want := product(result[d] for d in new)
        ):
            if exact_quotient(have, want) is None:
                old.append(left.pop(0))
            else:
                new.append(right.pop(0))
        groups.append((old, new))
    return groups


def access_through(view: View, source: Shape, access: Access) -> Access | None:
    """Where an access to a view reads its source, if an indexing map can say that.

    None can for a reshape that merges dimensions, or where the answer holds an open size.
    """
    through = None if view.may_broadcast(source) else _linear_through(view, source, access)
    return None if through is None or any(at.is_open for at in through) else through


def _linear_through(view: View, source: Shape, access: Access) -> Access | None:
    match view.kind:
        case "transpose":
            return tuple(access[view.permutation.index(dim)] for dim in range(len(source)))
        case "slice":
            return tuple(at * view.steps[dim] + view.starts[dim] for dim, at in enumerate(access))
        case "broadcast":
            kept = access[len(access) - len(source) :]
            return tuple(at if n != 1 else Linear() for at, n in zip(kept, source, strict=True))
    through = [Linear()] * len(source)
    for old, new in reshape_groups(source, view.shape):
        if len(old) > 1:
            return None
        for dim in new:
            through[old[0]] = through[old[0]] * view.shape[dim] + access[dim]
    return tuple(through)


def through_views(tensor: ir.Value, access: Access | None) -> tuple[ir.Value, Access | None]:
    """The tensor under the views, and the access to it if that is linear."""
    while isinstance(view := tensor.owner, ops.ViewOp):
        tensor = view.source
        if access is not None:
            access = access_through(View.of(view), shape_of(tensor), access)
    return tensor, access


def is_valid(access: Access, shape: Shape, extents: Shape) -> bool:
    """linalg takes a dimension that one loop indexes alone for that loop's extent."""
    plain = zip(map(plain_loop, access), shape, strict=True)
    return all(number is None or extents[number] == size for number, size in plain)


def as_views(access: Access, extents: Shape) -> list[View] | None:
    """The views that give, in the shape `extents`, the elements that the loops read."""
    runs = [run for at in access if (run := _as_run(at, extents))]
    order = [number for loops, _ in runs for number in loops]
    if len(runs) < len(access) or len(set(order)) < len(order):
        return None
    sizes = tuple(product(extents[number] for number in loops) for loops, _ in runs)
    starts, steps = tuple(at.constant for at in access), tuple(step for _, step in runs)
    ordered = sorted(order)
    return [
        View("slice", sizes, starts=starts, steps=steps),
        View("reshape", tuple(extents[number] for number in order)),
        View("transpose", tuple(extents[n] for n in ordered), tuple(map(order.index, ordered))),
        View("reshape", tuple(size if n in order else 1 for n, size in enumerate(extents))),
        View("broadcast", extents),
    ]


def _as_run(at: Linear, extents: Shape) -> tuple[list[int], int] | None:
    """The loops, outermost first, and the step, if together they ascend in even steps."""
    terms = sorted((int(factor), number) for number, factor in at.terms if extents[number] != 1)
    step = terms[0][0] if terms else 1
    expected: Size = step
    for factor, number in terms:
        if factor != expected or factor < 0:
            return None
        expected *= extents[number]
    return [number for _, number in reversed(terms)], step
