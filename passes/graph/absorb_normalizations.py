"""Computes a small normalisation in each product that reads it, which saves its launch.

A product may read it as its first factor, or in its epilogue as a residual. Every workgroup then
finds the statistics of its own rows. That repeats work, so the products must be small enough, at
the typical sizes, for a launch to cost more. A run at far larger sizes makes that launch after all.
"""

from collections.abc import Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, func

from berth._codegen.emitters import Emitters
from berth._ir import views
from berth._ir.contraction import find_contraction
from berth._ir.generic import Access, Linear, identity, point, splat, splat_value
from berth._ir.kernel import KernelFunction, combiner
from berth._ir.normalized import find_normalized_product
from berth._ir.types import shape_of, tensor_type
from berth._sizes import Shape, known, product, typical

from .._registry import register_pass
from .._support import host_ops
from ._accesses import loops_of
from ._blocks import program_blocks, sort_and_prune
from ._calls import Callees, call_in_place_of, inline, is_plain, readers, take_over
from ._generics import Generic

_LONGEST_ROW = 2048
_MOST_WEIGHTS = 2  # a gain and a bias: a workgroup loads each beside the factor


@register_pass("absorb-normalizations")
def absorb_normalizations(module: ir.Operation) -> None:
    if not (most_results := Emitters(module).backend.launch_elements):
        return
    kernels, joined = Callees(module), dict[tuple[str, str, int], KernelFunction]()

    def joined_kernel(rows: KernelFunction, use: ir.OpOperand) -> KernelFunction | None:
        if not isinstance(call := use.owner.operation.opview, func.CallOp):
            return None
        kernel, number = kernels.of(call), use.operand_number
        is_small = typical(product(kernel.shape)) <= most_results
        if not is_small or not find_contraction(kernel) or not _keeps_rows(call.operands[number]):
            return None
        if (key := (rows.name, kernel.name, number)) not in joined:
            joined[key] = _joined_kernel(kernels, rows, kernel, number)
        return joined[key] if find_normalized_product(joined[key]) else None

    for block in program_blocks(module):
        for call in [op for op in block if isinstance(op, func.CallOp)]:
            if not _is_normalization(call, rows := kernels.of(call)):
                continue
            with call.location:
                uses = list(readers(call.result))
                offers = [kernel for use in uses if (kernel := joined_kernel(rows, use))]
                if len(offers) == len(uses) == len({use.owner.operation for use in uses}):
                    for use, kernel in zip(uses, offers, strict=True):
                        _absorb(call, use, kernel)
        sort_and_prune(block)
    names = {name for key, kernel in joined.items() for name in (*key[:2], kernel.name)}
    kernels.erase_replaced(names, iter(host_ops(module, func.CallOp)))


def _is_normalization(call: func.CallOp, kernel: KernelFunction) -> bool:
    """Whether each row of its one result comes from the same row of one tensor, and weights."""
    activations = [value for value in call.operands if not views.weight_source(value)]
    if len(call.results) != 1 or list(map(shape_of, activations)) != [kernel.shape]:
        return False
    if kernel.rows.inner != (len(kernel.shape) - 1,) or len(call.operands) > 1 + _MOST_WEIGHTS:
        return False
    if not kernel.reductions or not all(map(combiner, kernel.reductions)) or not is_plain(kernel):
        return False
    *leading, length = kernel.shape
    rank, own = len(leading), point(tuple(leading))

    def stays_in_row(tensor: ir.Value, access: Access) -> bool:
        if _has_rows(tensor, kernel):
            sizes = zip(access[:rank], own, leading, strict=True)
            if any(at != expected and size != 1 for at, expected, size in sizes):
                return False
            access = access[rank:]
        return all(number >= rank for number in loops_of(access))

    generics = list(map(Generic.of, kernel.loops))
    return (
        known(length <= _LONGEST_ROW)
        and all(_has_rows(op.results[0], kernel) for op in kernel.loops)
        and all(stays_in_row(e.tensor, e.access) for each in generics for e in each.inputs)
    )


def _has_rows(tensor: ir.Value, kernel: KernelFunction) -> bool:
    return shape_of(tensor)[: len(kernel.shape) - 1] == kernel.shape[:-1]


def _keeps_rows(value: ir.Value) -> bool:
    root, chain = views.view_chain(value)
    is_reshaped = all(view.kind == "reshape" for view in chain)
    return is_reshaped and shape_of(root)[-1:] == shape_of(value)[-1:]


def _with_rows(tensor: ir.Value, rows: KernelFunction, leading: Shape) -> Shape:
    """The tensor's shape when other dimensions number the rows."""
    shape = shape_of(tensor)
    return (*leading, *shape[len(rows.shape) - 1 :]) if _has_rows(tensor, rows) else shape


def _absorb(rows: func.CallOp, use: ir.OpOperand, kernel: KernelFunction) -> None:
    call = use.owner.operation.opview
    operands = [value for n, value in enumerate(call.operands) if n != use.operand_number]
    with ir.InsertionPoint(call):
        added = zip(rows.operands, kernel.arguments[len(operands) :], strict=True)
        operands += [views.reshape(value, shape_of(argument)) for value, argument in added]
        new = call_in_place_of(kernel, operands, [rows, call])
    take_over(new, call)


def _joined_kernel(
    kernels: Callees, rows: KernelFunction, consumer: KernelFunction, number: int
) -> KernelFunction:
    """Takes the consumer's other arguments, and then those of the normalisation."""
    leading = shape_of(consumer.arguments[number])[:-1]
    kept = [value for n, value in enumerate(consumer.arguments) if n != number]

    def build(arguments: Sequence[ir.Value]) -> list[ir.Value]:
        built = _build_rows(rows, arguments[len(kept) :], leading)
        return inline(consumer, [*arguments[:number], built, *arguments[number : len(kept)]])

    types = [value.type for value in kept]
    types += [
        tensor_type(_with_rows(v, rows, leading), v.type.element_type) for v in rows.arguments
    ]
    return kernels.add(f"{consumer.name}_{rows.name}", types, build)


def _build_rows(rows: KernelFunction, arguments: Sequence[ir.Value], leading: Shape) -> ir.Value:
    copies, rank = dict(zip(rows.arguments, arguments, strict=True)), len(rows.shape) - 1

    def copy_of(value: ir.Value) -> ir.Value:
        if value in copies:
            return copies[value]
        if isinstance(value.type, ir.RankedTensorType):
            return splat(_with_rows(value, rows, leading), splat_value(value))
        return arith.ConstantOp(value.type, value.owner.value).result

    def new_access(tensor: ir.Value, access: Access) -> Access:
        return (*identity(len(leading)), *access[rank:]) if _has_rows(tensor, rows) else access

    for op in rows.loops:
        old = Generic.of(op)
        later = identity(len(leading) + len(old.extents) - rank)[len(leading) :]
        new = old.over((*leading, *old.shape[rank:]), old.reduced, (*[Linear()] * rank, *later))
        inputs = (
            replace(each, tensor=copy_of(each.tensor), access=new_access(each.tensor, each.access))
            for each in new.inputs
        )
        built = replace(new, inputs=tuple(inputs)).build(copy_of)
        copies.update(zip(op.results, built, strict=True))
    return copies[rows.results[0]]
