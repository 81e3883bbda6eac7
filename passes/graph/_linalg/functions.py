"""The scalar ops that the back ends lack or that could trap, in terms of those that they have."""

import math as numbers
from collections.abc import Callable

from mlir import ir
from mlir.dialects import math

from berth._ir.scalar import Scalar, constant, select
from berth._ir.types import i

_CONTINUED_FRACTION_TERMS = 60


def _safe_divisor(a: Scalar, b: Scalar) -> Scalar:
    """Where MLIR leaves the quotient undefined, the CPU would end the process."""
    is_undefined = b.eq(0)
    if b.signed:
        is_undefined |= b.eq(-1) & a.eq(-(1 << (a.element.width - 1)))
    return select(is_undefined, 1, b)


def _quotient(a: Scalar, b: Scalar) -> Scalar:
    return a / _safe_divisor(a, b)


def remainder(a: Scalar, b: Scalar) -> Scalar:
    return a % _safe_divisor(a, b)


def floor_quotient(a: Scalar, b: Scalar) -> Scalar:
    rest = remainder(a, b)
    return _quotient(a, b) - (rest.ne(0) & ((rest < 0) ^ (b < 0))).cast(a.element)


def ceil_quotient(a: Scalar, b: Scalar) -> Scalar:
    rest = remainder(a, b)
    return _quotient(a, b) + (rest.ne(0) & (rest < 0).eq(b < 0)).cast(a.element)


def _unsigned(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: Scalar(function(*(each.unsigned() for each in operands)).value)


def _ignoring_nan(function: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda a, b: select(a.ne(a), b, select(b.ne(b), a, function(a, b)))


def _round(x: Scalar) -> Scalar:
    """Halves go away from zero."""
    whole = x.apply(math.trunc)
    return select(abs(x - whole) >= 0.5, whole + x.like(1).apply(math.copysign, x), whole)


def _cbrt(x: Scalar) -> Scalar:
    root = abs(x).apply(math.powf, 1 / 3)
    better = root - (root - abs(x) / root / root) / 3  # a third is not exact
    return select((root > 0) & (root < numbers.inf), better, root).apply(math.copysign, x)


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    ratio = select(abs(y).eq(abs(x)), select(y.eq(0), y.like(0), 1), abs(y) / abs(x))
    angle, is_left = ratio.apply(math.atan), x.like(1).apply(math.copysign, x) < 0
    return select(is_left, numbers.pi - angle, angle).apply(math.copysign, y)


def _erfc(x: Scalar) -> Scalar:
    """Past 2, `1 - erf(x)` has few digits left, and Laplace's continued fraction takes over."""
    wide = x.cast(ir.F64Type.get())
    denominator = wide
    for term in range(_CONTINUED_FRACTION_TERMS, 0, -1):
        denominator = wide + term / 2 / denominator
    tail = (-wide * wide).apply(math.exp) / denominator / numbers.sqrt(numbers.pi)
    return select(wide > 2, tail, 1 - wide.apply(math.erf)).cast(x.element)


def _logarithm(base: int) -> Callable[[Scalar], Scalar]:
    """In f64, so that an exact power of the base gives a whole number in f32."""
    return lambda x: (x.cast(ir.F64Type.get()).apply(math.log) / numbers.log(base)).cast(x.element)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    power, square = base.like(1), base
    for bit in range(exponent.element.width):
        power = select(((exponent >> bit) & 1).ne(0), power * square, power)
        square = square * square
    return select((exponent < 0) & abs(base).ne(1), 0, power)


def _ones(x: Scalar) -> Scalar:
    bits = x.unsigned().cast(i(64), signed=False)
    for step in (1, 2, 4, 8, 16, 32):
        mask = (2**64 - 1) // (2**step + 1)  # the lower half of each group of 2 * step bits
        bits = (bits & mask) + ((bits >> step) & mask)
    return bits.cast(x.element)


def _leading_zeros(x: Scalar) -> Scalar:
    bits = x.unsigned()
    for step in (step for step in (1, 2, 4, 8, 16, 32) if step < x.element.width):
        bits |= bits >> step
    return _ones(~bits)


def _high_half(a: Scalar, b: Scalar) -> Scalar:
    wide = i(2 * a.element.width)
    return ((a.cast(wide) * b.cast(wide)) >> a.element.width).cast(a.element)


def is_normal(x: Scalar, written: ir.Type) -> Scalar:
    exponent = {"f16": -14, "f64": -1022}.get(str(written), -126)
    return (abs(x) >= constant(2.0**exponent, x.element)) & (abs(x) < numbers.inf)


# One function for each of the op's results.
FUNCTIONS: dict[str, tuple[Callable[..., Scalar], ...]] = {
    "arith.addui_extended": (Scalar.__add__, lambda a, b: (a + b).unsigned() < a),
    "arith.ceildivsi": (ceil_quotient,),
    "arith.ceildivui": (_unsigned(ceil_quotient),),
    "arith.divsi": (_quotient,),
    "arith.divui": (_unsigned(_quotient),),
    "arith.floordivsi": (floor_quotient,),
    "arith.maxnumf": (_ignoring_nan(Scalar.maximum),),
    "arith.minnumf": (_ignoring_nan(Scalar.minimum),),
    "arith.mulsi_extended": (Scalar.__mul__, _high_half),
    "arith.mului_extended": (Scalar.__mul__, _unsigned(_high_half)),
    "arith.remsi": (remainder,),
    "arith.remui": (_unsigned(remainder),),
    "math.absi": (abs,),
    "math.atan2": (_atan2,),
    "math.cbrt": (_cbrt,),
    "math.clampf": (lambda x, low, high: x.minimum(high).maximum(low),),
    "math.ctlz": (_leading_zeros,),
    "math.ctpop": (_ones,),
    "math.cttz": (lambda x: _ones(~x & (x - 1)),),
    "math.erfc": (_erfc,),
    "math.fpowi": (lambda x, n: x.apply(math.powf, n.cast(x.element)),),
    "math.ipowi": (_integer_power,),
    "math.isfinite": (lambda x: abs(x) < numbers.inf,),
    "math.isinf": (lambda x: abs(x).eq(numbers.inf),),
    "math.isnan": (lambda x: x.ne(x),),
    "math.log10": (_logarithm(10),),
    "math.log2": (_logarithm(2),),
    "math.round": (_round,),
    "math.sincos": (lambda x: x.apply(math.sin), lambda x: x.apply(math.cos)),
}
