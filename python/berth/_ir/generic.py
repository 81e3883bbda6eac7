"""`linalg.generic` in the one form that Berth uses: build it, and read it back.

The parallel loops come first and are the result's dimensions, in order; the reduction loops
follow. Every indexing expression is linear. A reduction starts from a splat constant, or from
an argument of its kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from .._sizes import Polynomial, Shape, Size, is_unit, same
from . import ops
from .attributes import is_open
from .scalar import Scalar
from .types import i, shape_of, tensor_type


@dataclass(frozen=True)
class Linear:
    """`constant + sum(coefficient * loop)` over `terms`, sorted pairs of loop and coefficient.

    An address may have open sizes for those numbers, but an indexing map may not.
    """

    terms: tuple[tuple[int, Size], ...] = ()
    constant: Size = 0

    def __add__(self, other: "Linear | Size") -> "Linear":
        if not isinstance(other, Linear):
            return Linear(self.terms, self.constant + other)
        sums = dict(self.terms)
        for number, coefficient in other.terms:
            sums[number] = sums.get(number, 0) + coefficient
        terms = tuple(sorted(term for term in sums.items() if _is_nonzero(term[1])))
        return Linear(terms, self.constant + other.constant)

    def __mul__(self, factor: Size) -> "Linear":
        terms = tuple((n, c * factor) for n, c in self.terms) if _is_nonzero(factor) else ()
        return Linear(terms, self.constant * factor)

    @property
    def loops(self) -> tuple[int, ...]:
        return tuple(number for number, _ in self.terms)

    @property
    def is_open(self) -> bool:
        return is_open((self.constant, *(coefficient for _, coefficient in self.terms)))

    def coefficient(self, number: int) -> Size:
        return dict(self.terms).get(number, 0)

    def substitute(self, loops: Sequence["Linear"]) -> "Linear":
        return sum((loops[n] * c for n, c in self.terms), Linear((), self.constant))


def _is_nonzero(size: Size) -> bool:
    return isinstance(size, Polynomial) or size != 0


Access = tuple[Linear, ...]  # one expression per dimension of a tensor
Payload = Callable[..., Scalar | Sequence[Scalar]]


def loop(number: int) -> Linear:
    return Linear(((number, 1),))


def identity(rank: int) -> Access:
    return tuple(map(loop, range(rank)))


def point(shape: Shape) -> Access:
    """The position of an element. A dimension of size 1 needs no loop."""
    return without_unit_dimensions(identity(len(shape)), shape)


def without_unit_dimensions(access: Sequence[Linear], shape: Shape) -> Access:
    return tuple(Linear() if is_unit(n) else at for at, n in zip(access, shape, strict=True))


def broadcast_access(source: Sequence[Size], result: Sequence[Size]) -> Access:
    """How a tensor of shape `source` is read when NumPy's rules broadcast it to `result`."""
    added = len(result) - len(source)
    return tuple(
        loop(added + d) if same(n, result[added + d]) else Linear() for d, n in enumerate(source)
    )


def loop_index(number: int) -> Scalar:
    """In a payload: the position in a loop, as an i64."""
    return Scalar(linalg.IndexOp(number).result).cast(i(64))


def splat(shape: Sequence[Size], value: ir.Attribute) -> ir.Value:
    if is_open(shape):
        return ops.SplatOp(tensor_type(shape, value.type), value=value).result
    dense = ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get(shape, value.type), value)
    return arith.ConstantOp(dense.type, dense).result


def empty(shape: Sequence[Size], element: ir.Type) -> ir.Value:
    """A tensor whose elements are never read."""
    if is_open(shape):
        return ops.SplatOp(tensor_type(shape, element)).result
    return tensor.EmptyOp(list(shape), element).result


def splat_value(value: ir.Value) -> ir.Attribute | None:
    """The one element of a splat constant; None for any other tensor."""
    if not isinstance(op := value.owner, arith.ConstantOp):
        return op.value if isinstance(op, ops.SplatOp) else None
    dense = op.value
    return dense.get_splat_value() if dense.is_splat else None


def build_parallel(
    shape: Sequence[Size],
    inputs: Sequence[tuple[ir.Value, Access]],
    results: Sequence[ir.Type],
    payload: Payload,
) -> list[ir.Value]:
    """Tensors of `shape` with the element types `results`. `payload` takes one element an input."""
    empties = [empty(shape, element) for element in results]
    return _build(len(shape), 0, inputs, empties, lambda *v: payload(*v[: len(inputs)]))


def build_reduction(
    extents: Sequence[Size],
    inputs: Sequence[tuple[ir.Value, Access]],
    initial: Sequence[ir.Value],
    payload: Payload,
) -> list[ir.Value]:
    """Reduces over loops of `extents`. `payload` takes the inputs' elements, then the totals."""
    rank = len(shape_of(initial[0]))
    plain = {expression for _, access in inputs for expression in access}
    if any(loop(rank + number) not in plain for number in range(len(extents))):
        # linalg infers a loop's extent from a tensor that it indexes alone; a window has none.
        window = empty(extents, i(8))
        count = len(inputs)
        inputs = [*inputs, (window, identity(rank + len(extents))[rank:])]
        return _build(
            rank, len(extents), inputs, initial, lambda *v: payload(*v[:count], *v[count + 1 :])
        )
    return _build(rank, len(extents), inputs, initial, payload)


def _build(
    rank: int,
    reductions: int,
    inputs: Sequence[tuple[ir.Value, Access]],
    outputs: Sequence[ir.Value],
    payload: Payload,
) -> list[ir.Value]:
    accesses = [access for _, access in inputs] + [identity(rank)] * len(outputs)
    maps = [ir.AffineMap.get(rank + reductions, 0, list(map(_affine, a))) for a in accesses]
    kinds = [linalg.IteratorType.parallel] * rank + [linalg.IteratorType.reduction] * reductions
    values = [value for value, _ in inputs]
    op = linalg.GenericOp([out.type for out in outputs], values, outputs, maps, kinds)
    block = op.region.blocks.append(*(value.type.element_type for value in (*values, *outputs)))
    with ir.InsertionPoint(block):
        yielded = payload(*map(Scalar, block.arguments))
        linalg.YieldOp([s.value for s in ([yielded] if isinstance(yielded, Scalar) else yielded)])
    return list(op.results)


def _affine(linear: Linear) -> ir.AffineExpr:
    expression = ir.AffineConstantExpr.get(0)
    for number, coefficient in linear.terms:
        expression = expression + ir.AffineDimExpr.get(number) * int(coefficient)
    return expression + int(linear.constant)


def read_access(affine_map: ir.AffineMap) -> Access:
    """Raises ValueError if the map is not linear."""
    return tuple(map(_linear, affine_map.results))


def _linear(expression: ir.AffineExpr) -> Linear:
    if isinstance(expression, ir.AffineDimExpr):
        return loop(expression.position)
    if isinstance(expression, ir.AffineConstantExpr):
        return Linear((), expression.value)
    if isinstance(expression, ir.AffineAddExpr):
        return _linear(expression.lhs) + _linear(expression.rhs)
    if isinstance(expression, ir.AffineMulExpr):
        return _linear(expression.lhs) * _linear(expression.rhs).constant
    raise ValueError(f"the indexing expression {expression} is not linear")


@dataclass(frozen=True)
class Loops:
    """The loop nest of a `linalg.generic`."""

    extents: Shape
    rank: int  # how many of the loops are parallel
    accesses: tuple[Access, ...]  # one per input

    @property
    def reduced(self) -> Shape:
        return self.extents[self.rank :]


def read_loops(op: linalg.GenericOp) -> Loops:
    """Raises ValueError if `op` doesn't have the form that this module builds."""
    maps = [attribute.value for attribute in op.indexing_maps]
    accesses = list(map(read_access, maps))
    count, rank = len(op.inputs), len(accesses[-1])
    if any(access != identity(rank) for access in accesses[count:]):
        raise ValueError("the first loops of a linalg.generic must be its results' dimensions")
    extents: dict[Linear, Size] = {}
    for operand, access in zip(op.operands, accesses, strict=True):
        extents.update(zip(access, shape_of(operand), strict=True))
    return Loops(tuple(extents[d] for d in identity(maps[0].n_dims)), rank, tuple(accesses[:count]))
