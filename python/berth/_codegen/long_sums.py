"""When a sum needs a wider total.

Each addition to an f32 total rounds by up to 6e-8 of it. With terms of one sign those errors can
all lean one way, so a long sum is taken in short blocks, which are added up in f64.
"""

from mlir import ir

from .._ir.kernel import combiner
from .._ir.types import f32
from .._sizes import Size, known

# So many additions stay within 3e-6 of the exact sum.
BLOCK_TERMS = 128


def f64() -> ir.Type:
    return ir.F64Type.get()


def drifts(op: ir.OpView, terms: Size) -> bool:
    """Whether a reduction or a scan adds in f32, and one total may get too many terms."""
    found = combiner(op)
    is_sum = found is not None and found.name == "arith.addf"
    return is_sum and op.results[0].type.element_type == f32() and not known(terms <= BLOCK_TERMS)
