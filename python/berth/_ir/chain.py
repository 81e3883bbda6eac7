"""Recognises a depthwise convolution of a product that the same kernel computes."""

from dataclasses import dataclass

from mlir import ir

from .contraction import Contraction, as_contraction, integer_bits, is_depthwise
from .generic import loop, splat_value
from .kernel import KernelFunction
from .types import f32, shape_of


@dataclass(frozen=True)
class Chain:
    """`depthwise` reads what the epilogue makes of `product`, whose columns are its channels."""

    product: Contraction
    depthwise: Contraction

    def is_plain(self) -> bool:
        """Whether both are in f32, and the product starts from 0 and has no padding or batch."""
        product, depthwise = self.product, self.depthwise
        factors = [(each, f) for each in (product, depthwise) for f in (each.lhs, each.rhs)]
        if any(f.tensor.type.element_type != f32() or integer_bits(c, f) for c, f in factors):
            return False
        if product.batch or product.lhs.is_padded or not is_depthwise(depthwise):
            return False
        initial, image = splat_value(product.op.outputs[0]), depthwise.lhs
        channel = image.access.index(loop(*depthwise.batch))
        return (
            initial is not None
            and initial.value == 0
            and bool(product.k)
            and product.n == (channel,)
            and shape_of(product.op.result) == shape_of(image.source)
            and shape_of(image.source)[channel] == depthwise.size(depthwise.batch)
            and image.low[channel] == 0
        )


def find_chain(kernel: KernelFunction) -> Chain | None:
    if kernel.root or len(kernel.reductions) != 2:
        return None
    product, depthwise = (as_contraction(op, kernel.loops[op]) for op in kernel.reductions)
    if not product or not depthwise or shape_of(depthwise.op.result) != kernel.shape:
        return None
    sources = (product.lhs, product.rhs, depthwise.rhs, depthwise.lhs)
    if [isinstance(f.source, ir.BlockArgument) for f in sources] != [True, True, True, False]:
        return None
    return chain if (chain := Chain(product, depthwise)).is_plain() else None
