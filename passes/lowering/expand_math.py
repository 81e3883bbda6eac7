"""Expand the ops that would call a math library, since device code links with none.

Elementary functions and `arith.remf` become arithmetic and intrinsics that every target has. They
are within a few units in the last place, and treat NaN, infinities and signed zeros as C does.
`math.exp` with `fastmath<afn>` is shorter, and may give 0 for a subnormal result.

Conversions of bf16 become integer arithmetic, as do those of f16 on a CPU with no instruction for
them; arithmetic in those types happens in f32. Only the device modules are changed.
"""

from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import arith, math
from mlir.rewrite import PatternRewriter, RewritePatternSet, walk_and_apply_patterns

from berth._codegen.device_module import device_modules
from berth._codegen.emitters import Emitters
from berth._ir.attributes import has_fastmath
from berth._ir.scalar import Scalar, shaped
from berth._ir.types import compute_type, f32

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH
from ._math import conversions, exponential, hyperbolic, logarithm, sigmoids, trigonometric
from ._math.floats import intrinsic, is_double, magnitude, nearest, sqrt, with_sign
from ._math.power import power
from ._math.remainder import remainder

_FUNCTIONS: dict[type[ir.OpView], Callable[..., Scalar]] = {
    arith.RemFOp: remainder,
    math.AbsFOp: magnitude,
    math.AcosOp: trigonometric.acos,
    math.AcoshOp: hyperbolic.acosh,
    math.AsinOp: trigonometric.asin,
    math.AsinhOp: hyperbolic.asinh,
    math.AtanOp: trigonometric.atan,
    math.AtanhOp: hyperbolic.atanh,
    math.CeilOp: partial(intrinsic, "ceil"),
    math.CopySignOp: with_sign,
    math.CosOp: trigonometric.cos,
    math.CoshOp: hyperbolic.cosh,
    math.ErfOp: sigmoids.erf,
    math.Exp2Op: exponential.exp2,
    math.ExpM1Op: exponential.expm1,
    math.ExpOp: exponential.exp,
    math.FloorOp: partial(intrinsic, "floor"),
    math.FmaOp: partial(intrinsic, "fmuladd"),  # rounds twice where there is no FMA
    math.Log1pOp: logarithm.log1p,
    math.LogOp: logarithm.log,
    math.PowFOp: power,
    math.RoundEvenOp: nearest,
    math.RsqrtOp: lambda x: 1 / sqrt(x),
    math.SinOp: trigonometric.sin,
    math.SinhOp: hyperbolic.sinh,
    math.SqrtOp: sqrt,
    math.TanOp: trigonometric.tan,
    math.TanhOp: sigmoids.tanh,
    math.TruncOp: partial(intrinsic, "trunc"),
}
# LLVM computes these in f32 for a 16-bit type, with conversions that it may take from a library.
_ARITHMETIC = (
    *(arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.DivFOp, arith.NegFOp, arith.CmpFOp),
    *(arith.MaximumFOp, arith.MinimumFOp, arith.MaxNumFOp, arith.MinNumFOp),
    *(arith.SIToFPOp, arith.UIToFPOp, arith.FPToSIOp, arith.FPToUIOp),
)


class _Patterns:
    def __init__(self, has_f16: bool) -> None:
        self._emulated = {ir.BF16Type.get()} | (set() if has_f16 else {ir.F16Type.get()})

    def expand_function(self, op: ir.OpView, rewriter: PatternRewriter) -> bool:
        function = _FUNCTIONS[type(op)]
        if isinstance(op, math.ExpOp) and has_fastmath(op, arith.FastMathFlags.afn):
            function = exponential.exp_flushed
        if isinstance(op, math.ErfOp):
            _allow_reciprocal(op.operands[0])
        with rewriter.ip, op.location:
            result = function(*(self._widen(Scalar(operand)) for operand in op.operands))
            rewriter.replace_op(op, [self._narrow(result, _element(op.result)).value])
        return MATCHED

    def expand_conversion(self, op: ir.OpView, rewriter: PatternRewriter) -> bool:
        source, result = _element(op.operands[0]), _element(op.result)
        rounds_twice = (source.width, result.width) == (64, 16)
        if not rounds_twice and self._emulated.isdisjoint((source, result)):
            return NO_MATCH
        with rewriter.ip, op.location:
            converted = self._narrow(self._widen(Scalar(op.operands[0])), result)
            rewriter.replace_op(op, [converted.value])
        return MATCHED

    def widen_arithmetic(self, op: ir.OpView, rewriter: PatternRewriter) -> bool:
        element = _element(op.result)
        if self._emulated.isdisjoint((element, _element(op.operands[0]))):
            return NO_MATCH
        with rewriter.ip, op.location:
            operands = [self._widen(Scalar(operand)).value for operand in op.operands]
            wide = shaped(compute_type(element), Scalar(op.result).lanes)
            attributes = {name: op.attributes[name] for name in op.attributes}
            result = ir.Operation.create(op.operation.name, [wide], operands, attributes).result
            rewriter.replace_op(op, [self._narrow(Scalar(result), element).value])
        return MATCHED

    def _widen(self, x: Scalar) -> Scalar:
        if x.element not in self._emulated:
            return x.cast(compute_type(x.element))
        is_bfloat = isinstance(x.element, ir.BF16Type)
        return conversions.from_bfloat16(x) if is_bfloat else conversions.from_float16(x)

    def _narrow(self, x: Scalar, element: ir.Type) -> Scalar:
        if compute_type(element) == element:
            return x.cast(element)
        x = conversions.to_odd_float32(x) if is_double(x) else x.cast(f32())
        if element not in self._emulated:
            return x.cast(element)
        is_bfloat = isinstance(element, ir.BF16Type)
        return conversions.to_bfloat16(x) if is_bfloat else conversions.to_float16(x)


def _allow_reciprocal(argument: ir.Value) -> None:
    """GELU divides by the root of 2, which would take as long as all the rest of it."""
    division = argument.owner
    if isinstance(division, arith.DivFOp) and len(list(argument.uses)) == 1:
        division.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<arcp>")


def _element(value: ir.Value) -> ir.Type:
    return Scalar(value).element


@register_pass("expand-math")
def expand_math(module: ir.Operation) -> None:
    rules = _Patterns(Emitters(module).backend.converts_f16)
    patterns = RewritePatternSet()
    for kind in _FUNCTIONS:
        patterns.add(kind, rules.expand_function)
    for kind in (arith.ExtFOp, arith.TruncFOp):
        patterns.add(kind, rules.expand_conversion)
    for kind in _ARITHMETIC:
        patterns.add(kind, rules.widen_arithmetic)
    frozen = patterns.freeze()
    for device_module in device_modules(module):
        walk_and_apply_patterns(device_module.operation, frozen)
