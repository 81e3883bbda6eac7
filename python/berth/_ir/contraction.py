"""Recognises products and convolutions by their indexing maps and payload."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from .._sizes import Shape, Size, product
from .generic import Access, Loops, loop, read_loops
from .kernel import KernelFunction, combiner, payload, yielded
from .padding import low_padding
from .types import f32, i, is_float, shape_of


@dataclass(frozen=True)
class Factor:
    """`tensor` is `source`, or a `tensor.pad` of it that puts `low` elements before each axis."""

    tensor: ir.Value
    source: ir.Value
    access: Access  # into `tensor`, over the contraction's loops
    low: Shape

    @property
    def is_padded(self) -> bool:
        return self.tensor != self.source

    @property
    def is_byte(self) -> bool:
        """Whether it holds unsigned bytes, which the payload converts to f32."""
        return not is_float(self.tensor.type.element_type)

    @property
    def argument(self) -> int:
        return self.source.arg_number


@dataclass(frozen=True)
class Contraction:
    """`total[batch, m, n] += lhs[batch, m, k] * rhs[batch, k, n]` in floats.

    Each of the four is a group of loops, without those of extent 1, and may be empty. `rhs` is
    the second factor: a convolution's filter, whose output channels are `n`.
    """

    op: linalg.GenericOp
    extents: Shape
    lhs: Factor
    rhs: Factor
    batch: tuple[int, ...]
    m: tuple[int, ...]
    n: tuple[int, ...]
    k: tuple[int, ...]

    def size(self, loops: tuple[int, ...]) -> Size:
        return product(self.extents[number] for number in loops)


def as_contraction(op: linalg.GenericOp, loops: Loops | None = None) -> Contraction | None:
    loops = loops or read_loops(op)
    combine = combiner(op) if loops.reduced else None
    if not combine or combine.name != "arith.addf" or not is_float(op.result.type.element_type):
        return None
    total, (new_total,) = list(payload(op).arguments)[-1], yielded(payload(op))
    term = next(each for each in new_total.owner.operands if each != total).owner
    if not isinstance(term, arith.MulFOp):
        return None
    lhs, rhs = _factor(op, loops, _before_conversion(term.lhs)), _factor(op, loops, term.rhs)
    if not lhs or not rhs:
        return None
    left, right = ({n for at in factor.access for n in at.loops} for factor in (lhs, rhs))
    moving = [number for number, extent in enumerate(loops.extents) if extent != 1]
    parallel = [number for number in moving if number < loops.rank]
    return Contraction(
        op,
        loops.extents,
        lhs,
        rhs,
        batch=tuple(d for d in parallel if (d in left) == (d in right)),
        m=tuple(d for d in parallel if d in left - right),
        n=tuple(d for d in parallel if d in right - left),
        k=tuple(d for d in moving if d >= loops.rank),
    )


def _before_conversion(element: ir.Value) -> ir.Value:
    """Only the left factor may be bytes."""
    is_converted = isinstance(element.owner, arith.UIToFPOp) and element.type == f32()
    source = element.owner.operands[0] if is_converted else element
    return source if source.type == i(8) else element


def _factor(op: linalg.GenericOp, loops: Loops, element: ir.Value) -> Factor | None:
    if isinstance(element.owner, arith.ExtFOp):
        element = element.owner.operands[0]
    if not isinstance(element, ir.BlockArgument) or element.arg_number >= len(op.inputs):
        return None
    value, access = op.inputs[element.arg_number], loops.accesses[element.arg_number]
    if isinstance(value.owner, tensor.PadOp):
        return Factor(value, value.owner.source, access, low_padding(value.owner))
    return Factor(value, value, access, (0,) * len(access))


def is_depthwise(contraction: Contraction) -> bool:
    if contraction.n or len(contraction.batch) != 1 or not contraction.k:
        return False
    moving, access = {*contraction.m, *contraction.k}, contraction.lhs.access
    slides = any(len(moving.intersection(at.loops)) > 1 for at in access)
    return slides and loop(contraction.batch[0]) in access


def integer_bits(contraction: Contraction, factor: Factor) -> int | None:
    """The size of the signed integers that the factor's elements are promised to be."""
    if factor.is_byte:
        return 9
    bits = _promise(contraction, factor, "berth.integer_bits")
    return None if bits is None else int(bits.value)


def is_e4m3(contraction: Contraction, factor: Factor) -> bool:
    """Whether its elements are promised to be numbers of the type `float8_e4m3fn`."""
    return _promise(contraction, factor, "berth.is_e4m3") is not None


def _promise(contraction: Contraction, factor: Factor, name: str) -> ir.Attribute | None:
    for op in payload(contraction.op):
        if isinstance(op, arith.ExtFOp) and name in op.attributes:
            source = contraction.op.inputs[op.operands[0].arg_number]
            if source == factor.tensor:
                return op.attributes[name]
    return None


def find_contraction(kernel: KernelFunction) -> Contraction | None:
    """The kernel's contraction, if its factors are arguments and the rest is its epilogue.

    The contraction starts from a splat constant, or from an argument if the launch accumulates.
    """
    if kernel.root or len(kernel.reductions) != 1:
        return None
    (op,) = kernel.reductions
    found = as_contraction(op, kernel.loops[op])
    if not found or shape_of(op.result) != kernel.shape:
        return None
    factors = (found.lhs, found.rhs)
    if not all(isinstance(factor.source, ir.BlockArgument) for factor in factors):
        return None
    reads = (read for read in kernel.reads if read.tensor == op.result)
    return found if all(read.access == kernel.point for read in reads) else None
