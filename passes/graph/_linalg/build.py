"""Builds tensors from terms, and terms from tensors' elements."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir
from mlir.dialects import tensor

from berth._ir import ops
from berth._ir.buffers import number
from berth._ir.generic import Access, build_parallel, empty, identity, loop_index, splat
from berth._ir.scalar import Scalar, constant
from berth._ir.types import i, index, is_float, shape_of
from berth._sizes import Shape, Size, is_empty, known

from .scope import Scope
from .terms import ScalarTerm, emit, loaded, storage_type, stored, walk

Reads = Mapping[ScalarTerm, tuple[ir.Value, Access]]  # the element that each argument stands for


def derived(type_: ir.Type, build: Callable[..., Scalar], *operands: ScalarTerm) -> ScalarTerm:
    return ScalarTerm(type_, build, operands)


def loop_term(number: int) -> ScalarTerm:
    return ScalarTerm(index(), lambda: loop_index(number))


def element_of(source: ir.Value, written: ir.Type | None = None) -> tuple[ScalarTerm, Reads]:
    """The argument that reads `source` in step with the result."""
    argument = ScalarTerm(written or source.type.element_type)
    return argument, {argument: (source, identity(len(shape_of(source))))}


def zeros(shape: Shape, element: ir.Type) -> ir.Value:
    storage = storage_type(element)
    return empty(shape, storage) if is_empty(shape) else splat(shape, number(storage, 0))


def stored_constant(term: ScalarTerm) -> ir.Attribute | None:
    if term.attribute is None or is_float(term.type):
        return term.attribute
    assert isinstance(term.size, int)
    return number(storage_type(term.type), term.size)


def elementwise(
    scope: Scope, shape: Shape, terms: Sequence[ScalarTerm], reads: Reads
) -> list[ir.Value]:
    """A tensor of each term's values."""
    if is_empty(shape):
        return [zeros(shape, term.type) for term in terms]
    constants = [stored_constant(term) for term in terms]
    if all(each is not None for each in constants):
        return [splat(shape, each) for each in constants]
    arguments = used_arguments(scope, shape, terms, reads)
    types = [storage_type(term.type) for term in terms]

    def payload(*elements: Scalar) -> list[Scalar]:
        values = emit(terms, bind(arguments, elements))
        return list(map(stored, values, types))

    return build_parallel(shape, [reads[each] for each in arguments], types, payload)


def used_arguments(
    scope: Scope, extents: Shape, terms: Sequence[ScalarTerm], reads: Reads
) -> list[ScalarTerm]:
    """Also makes sure that the terms take no element of a tensor that has none."""
    used, running = list(walk(terms)), [extent >= 1 for extent in extents]
    for size in (size for term in used if term.table is not None for size in shape_of(term.table)):
        if not known(size >= 1, running):
            scope.sizes.require(size >= 1, "the tensor that it takes elements of must have some")
    return [argument for argument in reads if argument in used]


def bind(arguments: Sequence[ScalarTerm], elements: Sequence[Scalar]) -> dict[ScalarTerm, Scalar]:
    return {a: loaded(element, a.type) for a, element in zip(arguments, elements, strict=True)}


def extracted(
    source: ir.Value, position: Sequence[ScalarTerm], written: ir.Type, *, may_fail: bool = False
) -> ScalarTerm:
    """An index out of range is clamped. With `may_fail`, one from data also ends the run."""
    if is_empty(shape := shape_of(source)):
        return derived(written, lambda: loaded(constant(0, storage_type(written)), written))

    def within(at: ScalarTerm, size: Size) -> ScalarTerm:
        while at.name.startswith("arith.index_cast") and {at.type, at.operands[0].type} == {
            i(64),
            index(),
        }:
            (at,) = at.operands
        if at.name == ops.CheckIndexOp.OPERATION_NAME or (
            at.size is not None and known(at.size >= 0) and known(at.size < size)
        ):
            return at
        if may_fail and any(each.build is None or each.table is not None for each in walk([at])):
            return derived(
                i(64), lambda at: Scalar(ops.CheckIndexOp(i(64), at.value, size).result), at
            )
        return derived(i(64), lambda at: at.minimum(size - 1).maximum(0), at)

    def build(*indices: Scalar) -> Scalar:
        element = tensor.extract(source, [at.cast(index()).value for at in indices])
        return loaded(Scalar(element), written)

    return ScalarTerm(written, build, tuple(map(within, position, shape)), table=source)
