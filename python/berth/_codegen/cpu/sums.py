"""Long sums of f32. A running total rounds the same way at each of many like terms, and drifts."""

from collections.abc import Sequence

from mlir import ir

from ..._ir.control import fold
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import f32
from ..._sizes import Size, ceil_div, known, product
from ..indexing import NestStep, Variables

BLOCK = 128  # n terms of one sign err by at most 3e-8 * n of their sum


def sum_nest(
    variables: Variables,
    extents: Sequence[Size],
    totals: list[Scalar],
    body: NestStep,
    block: int = BLOCK,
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
    extent, double = outer.pop(), ir.F64Type.get()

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
