"""Calls, which are inlined; loops, which are unrolled; and branches."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, scf, tensor

from berth._ir.scalar import Scalar, select
from berth._ir.types import i, shape_of

from .build import derived, elementwise, extracted
from .scope import Scope, converts
from .terms import Converted, NotStatic, Refusal, ScalarTerm, size_term

_MOST_TRIPS = 4096
_MOST_NESTED_CALLS = 40


@converts("func.call")
def call(scope: Scope, op: func.CallOp, *operands: Converted) -> list[Converted]:
    name = op.callee.value
    if scope.functions[name].is_external:
        raise Refusal(f"@{name} has no body")
    if name in scope.callers or len(scope.callers) > _MOST_NESTED_CALLS:
        raise Refusal(
            f"Berth inlines calls, so they can't recur or nest over {_MOST_NESTED_CALLS} deep"
        )
    scope.callers.append(name)
    results = scope.run(scope.functions[name].entry_block, operands)
    scope.callers.pop()
    return results


@converts("scf.execute_region")
def region(scope: Scope, op: ir.OpView) -> list[Converted]:
    return scope.run(op.regions[0].blocks[0], [])


@converts("scf.for")
def loop(
    scope: Scope,
    op: scf.ForOp,
    start: ScalarTerm,
    stop: ScalarTerm,
    step: ScalarTerm,
    *carried: Converted,
) -> Sequence[Converted]:
    bounds = [term.size for term in (start, stop, step) if isinstance(term.size, int)]
    if len(bounds) < 3 and all(term.size is not None for term in (start, stop, step)):
        raise NotStatic("Berth unrolls loops, so their bounds can't be open sizes")
    if len(bounds) < 3 or bounds[2] < 1 or ("unsignedCmp" in op.attributes and min(bounds) < 0):
        raise Refusal("Berth unrolls loops, so their bounds and their step must be constants")
    if (bounds[1] - bounds[0]) // bounds[2] > _MOST_TRIPS:
        raise Refusal(f"Berth unrolls loops, and only those of up to {_MOST_TRIPS:,} trips")
    values: Sequence[Converted] = carried
    for counter in range(*bounds):
        values = scope.run(op.body, [size_term(counter, start.type), *values])
    return values


@converts("scf.if")
def branch(scope: Scope, op: scf.IfOp, condition: ScalarTerm) -> Sequence[Converted]:
    if not op.results:
        return []
    then, otherwise = (region.blocks[0] for region in op.regions)
    if isinstance(condition.size, int):
        return scope.run(then if condition.size else otherwise, [])
    if any(isinstance(result.type, ir.ShapedType) for result in op.results):
        return _branch_on_tensors(scope, op, condition)
    with scope.speculating():
        pairs = zip(scope.run(then, []), scope.run(otherwise, []), strict=True)
    return [derived(a.type, _either, condition, a, b) for a, b in pairs]


def _either(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return select(condition, a.widened(), b.widened())


def _branch_on_tensors(scope: Scope, op: scf.IfOp, condition: ScalarTerm) -> list[Converted]:
    """Its scalar results pass through tensors of rank 0."""
    (flag,) = elementwise(scope, (), [condition], {})
    is_set = Scalar(tensor.extract(flag, [])).ne(0)
    new = scf.IfOp(is_set.value, [i(1)] * len(op.results), has_else=True)
    yields = []
    for old, block in zip(op.regions, (new.then_block, new.else_block), strict=True):
        with ir.InsertionPoint(block):
            yields.append([as_tensor(scope, value) for value in scope.run(old.blocks[0], [])])
            scf.YieldOp(yields[-1])
    for result, first, second in zip(new.results, *yields, strict=True):
        for a, b in zip(shape_of(first), shape_of(second), strict=True):
            scope.sizes.require_equal(a, b, "the sizes that its two branches yield")
        result.set_type(first.type)
    return [
        from_tensor(result, old.type) for result, old in zip(new.results, op.results, strict=True)
    ]


def as_tensor(scope: Scope, value: Converted) -> ir.Value:
    return elementwise(scope, (), [value], {})[0] if isinstance(value, ScalarTerm) else value


def from_tensor(value: ir.Value, written: ir.Type) -> Converted:
    return value if isinstance(written, ir.ShapedType) else extracted(value, [], written)
