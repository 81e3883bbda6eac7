"""When a sum needs a wider total, and the loops that keep one.

Each addition to an f32 total rounds by up to 6e-8 of it. With terms of one sign those errors can
all lean one way, so a long sum is taken in short blocks, which are added up in f64.
"""

from collections.abc import Sequence

from mlir import ir

from .._ir.control import fold
from .._ir.generic import Linear
from .._ir.kernel import combiner
from .._ir.scalar import Scalar
from .._ir.types import f32
from .._sizes import Size, ceil_div, known, product
from .indexing import NestStep, Variables

# So many additions stay within 3e-6 of the exact sum.
BLOCK_TERMS = 128


def f64() -> ir.Type:
    return ir.F64Type.get()


def drifts(op: ir.OpView, terms: Size) -> bool:
    """Whether a reduction or a scan adds in f32, and one total may get too many terms."""
    found = combiner(op)
    is_sum = found is not None and found.name == "arith.addf"
    return is_sum and op.results[0].type.element_type == f32() and not known(terms <= BLOCK_TERMS)


def sum_nest(
    variables: Variables,
    extents: Sequence[Size],
    totals: list[Scalar],
    body: NestStep,
    block: int = BLOCK_TERMS,
) -> list[Scalar]:
    """As `Variables.fold`, for a body that only adds to the totals.

    It takes at most `block` steps in f32, and adds the sums of those blocks in f64.
    """
    if totals[0].element != f32() or known(product(extents) <= block):
        return variables.fold(extents, totals, body)
    outer, inner = list(extents), list[int]()
    while isinstance(outer[-1], int) and 0 < outer[-1] <= block:
        block //= outer[-1]
        inner.insert(0, outer[-1])
        outer.pop()
    extent, double = outer.pop(), f64()

    def add_block(steps: Sequence[Linear], wide: list[Scalar]) -> list[Scalar]:
        def add_step(index: Scalar, sums: list[Scalar]) -> list[Scalar]:
            at = (*steps[:-1], variables.variable(index, extent))
            return variables.fold(inner, sums, lambda rest, sums: body((*at, *rest), sums))

        first, zeros = variables.value(steps[-1] * block), [total.like(0) for total in totals]
        sums = fold(first, (first + block).minimum(extent), zeros, add_step)
        return [total + part.cast(double) for total, part in zip(wide, sums, strict=True)]

    wide = [total.cast(double) for total in totals]
    wide = variables.fold([*outer, ceil_div(extent, block)], wide, add_block)
    return [total.cast(f32()) for total in wide]
