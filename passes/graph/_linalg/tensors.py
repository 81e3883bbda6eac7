"""The ops that make, measure and reshape tensors, and the `berth` dialect's own ops on them."""

from collections.abc import Sequence
from math import prod

from mlir import ir
from mlir.dialects import arith, tensor

from berth._ir import ops, views
from berth._ir.generic import splat
from berth._ir.types import index, is_float, shape_of, tensor_type
from berth._ir.weights import read_elements
from berth._sizes import Shape, Size, is_empty, product

from .._blocks import captured
from .build import elementwise, extracted, loop_term, zeros
from .scope import Scope, converts, known_size
from .terms import Converted, Refusal, ScalarTerm, constant_term, emit, size_term, storage_type

_LONGEST_SHAPE = 32


def mixed(static: Sequence[int], operands: Sequence[Converted]) -> list[ScalarTerm]:
    """Upstream's ops list their static sizes, with a mark for each that is an operand."""
    pending, mark = iter(operands), ir.ShapedType.get_dynamic_size()
    return [next(pending) if size == mark else size_term(size, index()) for size in static]


def reshaped(scope: Scope, source: ir.Value, shape: Shape) -> ir.Value:
    counts = product(shape_of(source)), product(shape)
    scope.sizes.require_equal(*counts, "the numbers of elements of its source and its result")
    return (
        zeros(shape, source.type.element_type) if is_empty(shape) else views.reshape(source, shape)
    )


def joined(parts: Sequence[ir.Value], axis: int) -> ir.Value:
    shape = list(shape_of(parts[0]))
    shape[axis] = sum(shape_of(part)[axis] for part in parts)
    element = parts[0].type.element_type
    if len(kept := [part for part in parts if not is_empty(shape_of(part))]) < 2:
        return kept[0] if kept else zeros(tuple(shape), element)
    return tensor.ConcatOp(tensor_type(shape, element), axis, kept).result


@converts("arith.constant")
def constant(scope: Scope, op: arith.ConstantOp) -> Converted:
    attribute, written = op.attributes["value"], op.result.type
    if not isinstance(written, ir.ShapedType):
        return constant_term(attribute)
    shape, element = scope.shape(written.shape), written.element_type
    if is_empty(shape):
        return zeros(shape, element)
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        terms = [constant_term(attribute.get_splat_value())]
        (result,) = elementwise(scope, shape, terms, {})
        scope.known_elements[result] = terms * min(prod(shape), _LONGEST_SHAPE + 1)
        return result
    try:
        array = read_elements(attribute)
    except ValueError as error:
        raise Refusal(str(error)) from None
    result = ops.WeightOp(tensor_type(shape, storage_type(element)), scope.add_weight(array)).result
    if not is_float(element) and array.size <= _LONGEST_SHAPE:
        scope.known_elements[result] = [size_term(int(n), element) for n in array.flat]
    return result


@converts("tensor.empty", "bufferization.alloc_tensor")
def empty(scope: Scope, op: ir.OpView, *sizes: Converted) -> ir.Value:
    """Its elements are zeros, should anything read them."""
    if sizes and isinstance(sizes[-1], ir.Value):
        return sizes[-1]
    written = op.result.type
    return zeros(scope.shape(mixed(written.shape, sizes)), written.element_type)


@converts("tensor.splat")
def filled(
    scope: Scope, op: tensor.SplatOp, element: ScalarTerm, *sizes: ScalarTerm
) -> list[ir.Value]:
    return elementwise(scope, scope.shape(mixed(op.result.type.shape, sizes)), [element], {})


@converts("tensor.generate")
def generate(scope: Scope, op: tensor.GenerateOp, *sizes: ScalarTerm) -> list[ir.Value]:
    shape = scope.shape(mixed(op.result.type.shape, sizes))
    terms = scope.run(op.body.blocks[0], [loop_term(number) for number in range(len(shape))])
    return elementwise(scope, shape, terms, {})


@converts("tensor.from_elements")
def from_elements(scope: Scope, op: tensor.FromElementsOp, *elements: ScalarTerm) -> ir.Value:
    shape = scope.shape(op.result.type.shape)
    if not elements:
        return zeros(shape, op.result.type.element_type)
    parts = [elementwise(scope, (1,), [element], {})[0] for element in elements]
    result = views.reshape(joined(parts, 0), shape)
    scope.known_elements[result] = elements
    return result


@converts("tensor.extract")
def extract(
    scope: Scope, op: tensor.ExtractOp, source: ir.Value, *position: ScalarTerm
) -> ScalarTerm:
    elements = scope.known_elements.get(source, ())
    if len(position) == 1 and position[0].size in range(len(elements)):
        return elements[int(known_size(position[0]))]
    return extracted(source, position, op.result.type, may_fail=not scope.is_speculative)


@converts("tensor.dim")
def dim(scope: Scope, op: tensor.DimOp, source: ir.Value, axis: ScalarTerm) -> ScalarTerm:
    if not isinstance(axis.size, int) or not 0 <= axis.size < source.type.rank:
        raise Refusal("its index must be a constant below the tensor's rank")
    return size_term(shape_of(source)[axis.size], index())


@converts("tensor.rank")
def rank(scope: Scope, op: tensor.RankOp, source: ir.Value) -> ScalarTerm:
    return size_term(source.type.rank, index())


@converts("tensor.cast", "bufferization.materialize_in_destination")
def unchanged(scope: Scope, op: ir.OpView, source: ir.Value, *destination: Converted) -> ir.Value:
    return source


@converts("tensor.collapse_shape")
def collapse(scope: Scope, op: tensor.CollapseShapeOp, source: ir.Value) -> ir.Value:
    sizes = shape_of(source)
    groups = ([sizes[dim.value] for dim in group] for group in op.reassociation)
    return reshaped(scope, source, tuple(map(product, groups)))


@converts("tensor.expand_shape")
def expand(
    scope: Scope, op: tensor.ExpandShapeOp, source: ir.Value, *sizes: ScalarTerm
) -> ir.Value:
    shape = scope.shape(mixed(op.static_output_shape, sizes))
    for size, group in zip(shape_of(source), op.reassociation, strict=True):
        parts: Size = product(shape[dim.value] for dim in group)
        scope.sizes.require_equal(size, parts, "a size and the product of its parts")
    return reshaped(scope, source, shape)


@converts("tensor.reshape")
def reshape(scope: Scope, op: tensor.ReshapeOp, source: ir.Value, sizes: ir.Value) -> ir.Value:
    shape = (
        op.result.type.shape if op.result.type.has_static_shape else scope.known_elements.get(sizes)
    )
    if shape is None:
        raise Refusal("its shape must be a constant, or a tensor.from_elements of sizes")
    return reshaped(scope, source, scope.shape(shape))


@converts("tensor.concat")
def concat(scope: Scope, op: tensor.ConcatOp, *parts: ir.Value) -> ir.Value:
    for dim, (first, *others) in enumerate(zip(*map(shape_of, parts), strict=True)):
        for size in others if dim != op.dim.value else ():
            scope.sizes.require_equal(first, size, "the other sizes of its operands")
    return joined(parts, op.dim.value)


@converts("berth.splat")
def open_splat(scope: Scope, op: ops.SplatOp) -> ir.Value:
    shape = shape_of(op.result)
    return zeros(shape, op.result.type.element_type) if op.value is None else splat(shape, op.value)


@converts(
    *(f"berth.{name}" for name in ("attention", "scan", "scatter", "top_k", "view", "weight"))
)
def own_op(scope: Scope, op: ir.OpView, *operands: ir.Value) -> list[ir.Value]:
    values = [*op.operands, *op.results]
    types = [*(operand.type for operand in operands), *(result.type for result in op.results)]
    for old, new in zip(values, types, strict=True):
        if old.type != new or storage_type(new.element_type) != new.element_type:
            raise Refusal(f"in Berth's own ops, write {new} and not {old.type}; an i1 is an i8")
    outer = {value: scope[value] for value in captured(op)}
    copy = op.operation.clone()
    for number, operand in enumerate(operands):
        copy.operands[number] = operand
    for block in (region.blocks[0] for region in copy.regions):
        for inner in list(block):
            for number, operand in enumerate(inner.operands):
                if isinstance(term := outer.get(operand), ScalarTerm):
                    with ir.InsertionPoint(inner):
                        inner.operands[number] = emit([term], {})[0].cast(operand.type).value
                elif term is not None:
                    raise Refusal("its region may use scalars, but no tensor")
    return list(copy.results)
