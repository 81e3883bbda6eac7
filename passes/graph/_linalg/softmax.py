"""`linalg.softmax`, as the four generics that fuse into one kernel."""

from math import inf

from mlir import ir
from mlir.dialects import linalg, math

from berth._ir.buffers import number
from berth._ir.generic import (
    Linear,
    Payload,
    build_parallel,
    build_reduction,
    identity,
    loop,
    splat,
)
from berth._ir.scalar import Scalar
from berth._ir.types import compute_type, is_float, shape_of
from berth._sizes import is_empty

from .build import zeros
from .scope import Scope, converts
from .terms import Refusal


@converts("linalg.softmax")
def softmax(scope: Scope, op: linalg.SoftmaxOp, source: ir.Value, _: ir.Value) -> ir.Value:
    shape, axis, element = shape_of(source), op.dimension.value, source.type.element_type
    if not is_float(element):
        raise Refusal("Berth takes the softmax of floats only")
    if is_empty(shape):
        return zeros(shape, element)
    wide, rank = compute_type(element), len(shape)
    rows, row = (*shape[:axis], 1, *shape[axis + 1 :]), list(identity(rank))
    along = (*row[:axis], loop(rank), *row[axis + 1 :])
    row[axis] = Linear()

    def per_row(terms: ir.Value, start: float, add: Payload) -> ir.Value:
        initial = [splat(rows, number(wide, start))]
        step = lambda x, total: add(total, x.widened())  # noqa: E731
        return build_reduction([shape[axis]], [(terms, along)], initial, step)[0]

    def with_row(values: ir.Value, totals: ir.Value, result: ir.Type, payload: Payload) -> ir.Value:
        inputs = [(values, identity(rank)), (totals, tuple(row))]
        return build_parallel(shape, inputs, [result], payload)[0]

    largest = per_row(source, -inf, Scalar.maximum)
    powers = with_row(source, largest, wide, lambda x, top: (x.widened() - top).apply(math.exp))
    sums = per_row(powers, 0, Scalar.__add__)
    return with_row(powers, sums, element, lambda x, total: (x / total).narrowed(element))
