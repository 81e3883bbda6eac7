"""The ops of `linalg`. A named one has indexing maps and a payload, as a generic has."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import linalg

from berth._ir import views
from berth._ir.generic import (
    Access,
    loop,
    loop_index,
    read_access,
)
from berth._ir.types import index, shape_of
from berth._sizes import Shape, Size, is_empty, known

from .build import Reads, extracted
from .index_arithmetic import affine_term
from .results import Result, reduction, update
from .scope import Scope, converts
from .terms import Converted, Refusal, ScalarTerm, walk


@converts("linalg.index")
def loop_position(scope: Scope, op: linalg.IndexOp) -> ScalarTerm:
    return scope.indices[op.dim.value]


@converts("linalg.*")
def structured(scope: Scope, op: ir.OpView, *operands: Converted) -> list[ir.Value]:
    attribute = linalg.get_indexing_maps(op)
    if attribute is None or not op.results:
        raise Refusal(f"Berth can't compile {op.operation.name}")
    maps = [each.value for each in attribute]
    extents = _extents(scope, maps, operands)
    first = len(operands) - len(op.results)
    kept = [_kept_loops(maps[n], operands[n]) for n in range(first, len(operands))]
    results: dict[int, ir.Value] = {}
    # The results that keep the same loops are one generic, and it has those loops first.
    for group in dict.fromkeys(map(frozenset, kept)):
        members = [n for n, loops in enumerate(kept) if frozenset(loops) == group]
        order = [*kept[members[0]], *(n for n in range(len(extents)) if n not in group)]
        shape, reduced = (
            tuple(extents[n] for n in part) for part in (order[: len(group)], order[len(group) :])
        )
        arguments, reads, terms = _read_payload(scope, op, operands, maps, order, extents)
        parts = []
        for n in members:
            initial = views.reshape(operands[first + n], [extents[each] for each in kept[n]])
            initial = views.transpose(initial, [kept[n].index(each) for each in kept[members[0]]])
            parts.append(Result(initial, arguments[first + n], terms[n]))
        others = {arguments[first + n] for n in range(len(kept)) if n not in members}
        if not others.isdisjoint(walk([part.term for part in parts])):
            raise Refusal("a result reads another one that is reduced over other loops")
        if is_empty(shape + reduced):
            built = [part.initial for part in parts]
        else:
            built = (
                reduction(scope, shape, reduced, parts, reads)
                if reduced
                else update(scope, shape, parts, reads)
            )
        for n, value in zip(members, built, strict=True):
            value = views.transpose(value, [order.index(each) for each in kept[n]])
            results[n] = views.reshape(value, shape_of(operands[first + n]))
    return [results[n] for n in sorted(results)]


def _extents(scope: Scope, maps: list[ir.AffineMap], operands: Sequence[Converted]) -> Shape:
    extents: dict[int, Size] = {}
    for affine_map, operand in zip(maps, operands, strict=True):
        shape = shape_of(operand) if isinstance(operand, ir.Value) else ()
        for expression, size in zip(affine_map.results, shape, strict=True):
            if isinstance(expression, ir.AffineDimExpr):
                extent = extents.setdefault(expression.position, size)
                scope.sizes.require_equal(extent, size, "the sizes that one loop runs over")
    return tuple(extents[number] for number in range(len(extents)))


def _kept_loops(affine_map: ir.AffineMap, output: ir.Value) -> list[int]:
    loops = [each.position for each in affine_map.results if isinstance(each, ir.AffineDimExpr)]
    others = (
        size
        for each, size in zip(affine_map.results, shape_of(output), strict=True)
        if not isinstance(each, ir.AffineDimExpr)
    )
    if len(set(loops)) < len(loops) or any(size != 1 for size in others):
        raise Refusal(
            f"each index of a result must be a loop of its own, but they are {affine_map}"
        )
    return loops


def _read_payload(
    scope: Scope,
    op: ir.OpView,
    operands: Sequence[Converted],
    maps: list[ir.AffineMap],
    order: list[int],
    extents: Shape,
) -> tuple[list[ScalarTerm], Reads, list[ScalarTerm]]:
    """Its arguments, what they read, and what it yields, with the loops in `order`."""
    places = [order.index(number) for number in range(len(order))]
    indices = [ScalarTerm(index(), lambda place=place: loop_index(place)) for place in places]
    arguments, reads = [], {}
    for number, (old, operand) in enumerate(zip(op.operands, operands, strict=True)):
        if isinstance(operand, ScalarTerm):
            arguments.append(operand)
            continue
        argument = ScalarTerm(old.type.element_type)
        if number < len(operands) - len(op.results):
            if (access := _linear_access(scope, maps[number], operand, extents)) is None:
                position = [affine_term(each, indices, []) for each in maps[number].results]
                argument = extracted(operand, position, argument.type)
            else:
                renumbered = tuple(at.substitute(list(map(loop, places))) for at in access)
                reads[argument] = operand, renumbered
        arguments.append(argument)
    outer, scope.indices = scope.indices, indices
    terms = scope.run(op.regions[0].blocks[0], arguments)
    scope.indices = outer
    return arguments, reads, terms


def _linear_access(
    scope: Scope, affine_map: ir.AffineMap, source: ir.Value, extents: Shape
) -> Access | None:
    """None if the map divides or runs backwards, as Berth's maps never do."""
    try:
        access = read_access(affine_map)
    except ValueError:
        return None
    if any(at.constant < 0 or any(step < 0 for _, step in at.terms) for at in access):
        return None
    running = [extent >= 1 for extent in extents]
    for at, size in zip(access, shape_of(source), strict=True):
        last = at.constant + sum(step * (extents[number] - 1) for number, step in at.terms)
        if not is_empty(extents) and not known(last < size, running):
            scope.sizes.require(last < size, "its loops must stay within its operands")
    return access
