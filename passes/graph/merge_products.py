"""Makes one launch of equal products that differ only in their weights, such as Q, K and V.

The weights are stacked, the kernel gets a new outermost dimension, and each old result becomes a
slice. Products merge only if one kernel reads them all, so no result lives longer than before.
The pass does nothing for a target whose launches cost little.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, func

from berth._codegen.emitters import Emitters
from berth._ir import ops, views
from berth._ir.contraction import find_contraction
from berth._ir.generic import Access, identity, loop, splat, splat_value
from berth._ir.kernel import KernelFunction
from berth._ir.layout import Layout
from berth._ir.types import shape_of, tensor_type
from berth._sizes import fixed
from berth._weights import joined_key

from .._registry import register_pass
from .._support import host_ops
from ._blocks import program_blocks, sort_and_prune
from ._calls import Callees, call_in_place_of, is_plain, readers
from ._generics import Generic


@register_pass("merge-products")
def merge_products(module: ir.Operation) -> None:
    if not Emitters(module).backend.launch_elements:
        return
    kernels, stacked = Callees(module), dict[tuple[str, int, tuple[int, ...]], KernelFunction]()
    for block in program_blocks(module):
        for calls in _siblings(block, kernels):
            kernel, count = kernels.of(calls[0]), len(calls)
            varying = tuple(n for n, value in enumerate(calls[0].operands) if _stored(value))
            with calls[0].location:
                if (key := (kernel.name, count, varying)) not in stacked:
                    stacked[key] = _stacked_kernel(kernels, kernel, count, varying)
                _merge(calls, stacked[key], varying)
        sort_and_prune(block)
    kernels.erase_replaced({name for name, *_ in stacked}, iter(host_ops(module, func.CallOp)))


def _stored(value: ir.Value) -> tuple[str, Layout] | None:
    """The key and layout of a weight that is all of a stored array, in some order."""
    source, root = views.weight_source(value), views.view_chain(value)[0]
    if not source or root.owner.strides is not None or source[1].is_open:
        return None
    is_whole = source[1].is_dense and source[1].count == Layout.dense(shape_of(root)).count
    return source if is_whole else None


def _siblings(block: ir.Block, kernels: Callees) -> list[list[func.CallOp]]:
    groups: dict[Hashable, list[func.CallOp]] = defaultdict(list)
    for call in block:
        if not isinstance(call, func.CallOp) or len(call.results) != 1:
            continue
        kernel, users = kernels.of(call), {use.owner.operation for use in readers(call.result)}
        product = find_contraction(kernel)
        if not product or not _stored(call.operands[product.rhs.argument]) or not is_plain(kernel):
            continue
        if len(users) == 1 and isinstance(next(iter(users)).opview, func.CallOp):
            operands = (s[1] if (s := _stored(value)) else value for value in call.operands)
            groups[kernel.name, *users, *operands].append(call)
    return [calls for calls in groups.values() if len(calls) > 1]


def _merge(calls: Sequence[func.CallOp], kernel: KernelFunction, varying: Sequence[int]) -> None:
    with ir.InsertionPoint(calls[0]):
        operands = list(calls[0].operands)
        for number in varying:
            operands[number] = _stacked_weight([call.operands[number] for call in calls])
        merged = call_in_place_of(kernel, operands, calls).result
        for number, call in enumerate(calls):
            shape = shape_of(call.result)
            with call.location:
                part = views.sliced(merged, (number, *[0] * len(shape)), (1, *shape))
                call.result.replace_all_uses_with(views.reshape(part, shape))


def _stacked_weight(weights: Sequence[ir.Value]) -> ir.Value:
    sources = [source for weight in weights if (source := _stored(weight))]
    layout, key = sources[0][1], joined_key(key for key, _ in sources)
    stacked = tensor_type((len(weights), *layout.shape), weights[0].type.element_type)
    return ops.WeightOp(
        stacked, key, start=0, strides=fixed((layout.count, *layout.strides))
    ).result


def _stacked_kernel(
    kernels: Callees, kernel: KernelFunction, count: int, varying: Sequence[int]
) -> KernelFunction:
    shared = {value for number, value in enumerate(kernel.arguments) if number not in varying}

    def build(arguments: Sequence[ir.Value]) -> list[ir.Value]:
        copies = dict(zip(kernel.arguments, arguments, strict=True))

        def copy_of(value: ir.Value) -> ir.Value:
            if value in copies:
                return copies[value]
            if isinstance(value.type, ir.RankedTensorType):
                return splat((count, *shape_of(value)), splat_value(value))
            return arith.ConstantOp(value.type, value.owner.value).result

        def stacked_access(tensor: ir.Value, access: Access) -> Access:
            return access if tensor in shared else (loop(0), *access)

        for op in kernel.loops:
            old = Generic.of(op)
            new = old.over((count, *old.shape), old.reduced, identity(len(old.extents) + 1)[1:])
            inputs = (
                replace(e, tensor=copy_of(e.tensor), access=stacked_access(e.tensor, e.access))
                for e in new.inputs
            )
            built = replace(new, inputs=tuple(inputs)).build(copy_of)
            copies.update(zip(op.results, built, strict=True))
        return [copies[result] for result in kernel.results]

    types = [
        v.type if v in shared else tensor_type((count, *shape_of(v)), v.type.element_type)
        for v in kernel.arguments
    ]
    return kernels.add(f"{kernel.name}_x{count}", types, build)
