"""The ops of `arith` and `math`, on scalars and element by element on tensors."""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith

from berth._ir import ops
from berth._ir.attributes import has_fastmath, read_size
from berth._ir.scalar import Scalar, select
from berth._ir.types import compute_type, i, shape_of

from .build import Reads, element_of, elementwise
from .functions import FUNCTIONS, is_normal
from .index_arithmetic import fold
from .scope import Scope, converts
from .terms import Converted, Refusal, ScalarTerm, size_term, value_type

_AS_THEY_ARE = (
    "addf addi andi cmpf cmpi divf extsi extui fptosi fptoui maximumf maxsi maxui minimumf minsi "
    "minui mulf muli negf ori remf shli shrsi shrui sitofp subf subi trunci uitofp xori",
    "absf acos acosh asin asinh atan atanh ceil copysign cos cosh erf exp exp2 expm1 floor fma log "
    "log1p powf roundeven rsqrt sin sinh sqrt tan tanh trunc",
)
_COPIED = {
    f"{dialect}.{name}"
    for dialect, names in zip(("arith", "math"), _AS_THEY_ARE, strict=True)
    for name in names.split()
}


@converts("arith.*", "math.*", "tensor.bitcast")
def scalar_op(scope: Scope, op: ir.OpView, *operands: Converted) -> Sequence[Converted]:
    if (folded := fold(scope, op, operands)) is not None:
        return [folded]
    tensors = [operand for operand in operands if isinstance(operand, ir.Value)]
    reads: Reads = {}
    terms = []
    for old, operand in zip(op.operands, operands, strict=True):
        if isinstance(operand, ir.Value):
            for a, b in zip(shape_of(operand), shape_of(tensors[0]), strict=True):
                scope.sizes.require_equal(a, b, "the sizes of its operands")
            operand, read = element_of(operand, old.type.element_type)
            reads = {**reads, **read}
        terms.append(operand)
    types = [getattr(result.type, "element_type", result.type) for result in op.results]
    results = [
        ScalarTerm(type_, build, tuple(terms), op.operation.name)
        for type_, build in zip(types, _builders(op, terms, types[0]), strict=True)
    ]
    return elementwise(scope, shape_of(tensors[0]), results, reads) if tensors else results


def _builders(
    op: ir.OpView, operands: list[ScalarTerm], written: ir.Type
) -> list[Callable[..., Scalar]]:
    name, result = op.operation.name, value_type(written)
    if name in _COPIED:
        attributes = {key: op.attributes[key] for key in op.attributes}
        return [_in_f32(partial(_copy, name, attributes, compute_type(result)))]
    if name in FUNCTIONS:
        if name.startswith("arith.mul") and result.width == 64:
            raise Refusal("Berth has no products of 128 bits")
        return list(map(_in_f32, FUNCTIONS[name]))
    match name:
        case "arith.extf":
            return [lambda x: x.widened().cast(compute_type(result))]
        case "arith.truncf" if op.roundingmode is not None:
            raise Refusal("Berth takes no rounding mode; it rounds to the nearest even")
        case "arith.truncf":
            may_skip = has_fastmath(op, arith.FastMathFlags.contract)
            return [lambda x: x.narrowed(result) if may_skip else x.cast(result)]
        case "arith.index_cast":
            return [lambda x: -x.cast(result) if x.element == i(1) else x.cast(result)]
        case "arith.index_castui":
            return [lambda x: x.unsigned().cast(result)]
        case "arith.bitcast" | "tensor.bitcast":
            return [lambda x: x.cast(value_type(operands[0].type)).bitcast(result)]
        case "arith.select":
            return [_in_f32(select)]
        case "math.isnormal":
            return [_in_f32(partial(is_normal, written=operands[0].type))]
    raise Refusal(f"Berth can't compile {name}")


def _in_f32(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: function(*(each.widened() for each in operands))


def _copy(
    name: str, attributes: dict[str, ir.Attribute], result: ir.Type, *operands: Scalar
) -> Scalar:
    values = [each.value for each in operands]
    return Scalar(ir.Operation.create(name, [result], values, attributes).result)


@converts("berth.size")
def size(scope: Scope, op: ops.SizeOp) -> ScalarTerm:
    return size_term(read_size(op.size), op.result.type)


@converts("berth.check_index")
def check_index(scope: Scope, op: ops.CheckIndexOp, at: ScalarTerm) -> ScalarTerm:
    def build(at: Scalar) -> Scalar:
        return Scalar(ops.CheckIndexOp(i(64), at.value, read_size(op.size)).result)

    return ScalarTerm(at.type, build, (at,), op.operation.name)
