"""Computes a shallow product in the depthwise convolution that reads it, a patch at a time.

Mobile networks widen an image with a 1x1 convolution only to filter it at once. The wide image
then needs no place in the arena, and never leaves the cache. Neighbouring patches overlap, which
repeats work, so the pass takes only images that would not fit the cache, and only on the CPU.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from berth._codegen.emitters import Emitters
from berth._codegen.precision import allows_bf16
from berth._ir import views
from berth._ir.chain import Chain
from berth._ir.contraction import find_contraction
from berth._ir.kernel import KernelFunction
from berth._sizes import known, typical

from .._registry import register_pass
from .._support import host_ops
from ._blocks import program_blocks, sort_and_prune
from ._calls import Callees, call_in_place_of, inline, take_over

_DEEPEST = 48  # in a deeper product, the overlap costs more than the memory did


@register_pass("chain-convolutions")
def chain_convolutions(module: ir.Operation) -> None:
    backend = Emitters(module).backend
    if not backend.cache_bytes or (allows_bf16(module) and backend.stores_narrow_factors):
        return
    kernels, joined = Callees(module), dict[tuple[str, str], KernelFunction]()
    for block in program_blocks(module):
        for call in [op for op in block if isinstance(op, func.CallOp)]:
            if not (found := _find(kernels, call)) or not _pays(found[1], backend.cache_bytes):
                continue
            producer, number = found[0], found[1].depthwise.lhs.argument
            first, second = kernels.of(producer), kernels.of(call)
            with call.location:
                if (key := (first.name, second.name)) not in joined:
                    joined[key] = _joined_kernel(kernels, first, second, number)
                _replace(producer, call, number, joined[key])
        sort_and_prune(block)
    names = {name for key in joined for name in key}
    kernels.erase_replaced(names, iter(host_ops(module, func.CallOp)))


def _find(kernels: Callees, call: func.CallOp) -> tuple[func.CallOp, Chain] | None:
    """The call whose one result nothing but this call's convolution reads."""
    kernel = kernels.of(call)
    if not (depthwise := find_contraction(kernel)):
        return None
    image = call.operands[depthwise.lhs.argument]
    producer, uses = image.owner, [*image.uses, *depthwise.lhs.source.uses]
    if not isinstance(producer, func.CallOp) or len(producer.results) != 1 or len(uses) != 2:
        return None
    product = find_contraction(first := kernels.of(producer))
    if (
        not product
        or first.checks
        or kernel.checks
        or producer.operation.block != call.operation.block
    ):
        return None
    has_weights = views.weight_source(producer.operands[product.rhs.argument]) is not None
    chain = Chain(product, depthwise)
    return (producer, chain) if has_weights and chain.is_plain() else None


def _pays(chain: Chain, cache_bytes: int) -> bool:
    """The batch stays out of it, so that all batch sizes share their packed weights."""
    product = chain.product
    image = product.size(tuple(number for number in product.m + product.n if number))
    return known(product.size(product.k) <= _DEEPEST) and 4 * typical(image) > cache_bytes


def _joined_kernel(
    kernels: Callees, first: KernelFunction, second: KernelFunction, number: int
) -> KernelFunction:
    """Takes the arguments of the first, and then the others of the second."""

    def build(arguments: Sequence[ir.Value]) -> list[ir.Value]:
        own, others = arguments[: len(first.arguments)], arguments[len(first.arguments) :]
        return inline(second, [*others[:number], *inline(first, own), *others[number:]])

    kept = [value for n, value in enumerate(second.arguments) if n != number]
    types = [value.type for value in (*first.arguments, *kept)]
    return kernels.add(f"{first.name}_{second.name}", types, build)


def _replace(first: func.CallOp, second: func.CallOp, number: int, kernel: KernelFunction) -> None:
    kept = [value for n, value in enumerate(second.operands) if n != number]
    with ir.InsertionPoint(second):
        new = call_in_place_of(kernel, [*first.operands, *kept], [first, second])
    take_over(new, second)
