"""Stores a tensor as bf16 if only products, convolutions and attention read it, as a factor.

They would round it anyway, and so read and write half as much. A tensor that anything else reads,
such as a residual, stays f32. The pass does nothing without `precision="bf16"`, or for a target
that it doesn't help.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, linalg, tensor

from berth._codegen.emitters import Emitters
from berth._codegen.precision import allows_bf16
from berth._ir import ops
from berth._ir.buffers import number, user
from berth._ir.contraction import find_contraction
from berth._ir.generic import build_parallel, point
from berth._ir.kernel import KernelFunction, payload
from berth._ir.padding import build_pad, high_padding, low_padding, padding_value
from berth._ir.types import f32, shape_of, tensor_type

from .._registry import register_pass
from .._support import host_ops
from ._calls import Callees, readers


@dataclass(frozen=True)
class _Form:
    """A kernel function, and which of its arguments and results are narrow."""

    name: str
    arguments: tuple[int, ...]
    results: tuple[int, ...]


@register_pass("narrow-factors")
def narrow_factors(module: ir.Operation) -> None:
    if not allows_bf16(module) or not Emitters(module).backend.stores_narrow_factors:
        return
    kernels, calls = Callees(module), host_ops(module, func.CallOp)

    def is_factor(use: ir.OpOperand) -> bool:
        call = user(use)
        return isinstance(call, func.CallOp) and _is_factor(kernels.of(call), use.operand_number)

    for call in calls:
        for value, own in zip(call.results, kernels.of(call).results, strict=True):
            uses = list(readers(value))
            if _can_narrow(kernels.of(call), own) and uses and all(map(is_factor, uses)):
                _retype(value)
    built: dict[_Form, str] = {}
    for call in calls:
        kernel = kernels.of(call)
        form = _Form(
            kernel.name,
            _changed([*call.operands], [*kernel.arguments]),
            _changed([*call.results], [*kernel.results]),
        )
        if form.arguments or form.results:
            with call.location:
                if form not in built:
                    built[form] = _narrow_kernel(kernels.copy(kernel, f"{kernel.name}_bf16"), form)
            call.attributes["callee"] = ir.FlatSymbolRefAttr.get(built[form])
    kernels.erase_replaced({form.name for form in built}, iter(calls))


def _is_factor(kernel: KernelFunction, position: int) -> bool:
    argument, root = kernel.arguments[position], kernel.root
    if len(list(argument.uses)) != 1:
        return False
    if isinstance(root, ops.AttentionOp):
        return argument in (root.query, root.key, root.value)
    product = find_contraction(kernel)
    if not product or not product.m or product.lhs.source != argument:
        return False
    return not product.lhs.is_padded or padding_value(product.lhs.tensor.owner).value == 0


def _can_narrow(kernel: KernelFunction, result: ir.Value) -> bool:
    """A reduction that ends its kernel may still be split, and then accumulates in its result."""
    if result.type.element_type != f32() or kernel.root:
        return isinstance(kernel.root, ops.AttentionOp) and result.type.element_type == f32()
    return result.owner not in kernel.reductions or find_contraction(kernel) is not None


def _changed(outside: list[ir.Value], inside: list[ir.Value]) -> tuple[int, ...]:
    return tuple(n for n, value in enumerate(outside) if value.type != inside[n].type)


def _retype(value: ir.Value) -> None:
    value.set_type(tensor_type(shape_of(value), ir.BF16Type.get()))
    for view in map(user, value.uses):
        if isinstance(view, ops.ViewOp):
            _retype(view.result)


def _narrow_kernel(function: func.FuncOp, form: _Form) -> str:
    block = function.entry_block
    *_, terminator = block
    for position in form.arguments:
        _retype(block.arguments[position])
        _widen_in_users(block.arguments[position])
    for position in form.results:
        with ir.InsertionPoint(terminator):
            terminator.operands[position] = _narrowed(terminator.operands[position])
    types = ([value.type for value in values] for values in (block.arguments, terminator.operands))
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    return function.sym_name.value


def _narrowed(value: ir.Value) -> ir.Value:
    if isinstance(value.owner, ops.AttentionOp):
        _retype(value)
        return value
    shape, bfloat = shape_of(value), ir.BF16Type.get()
    return build_parallel(shape, [(value, point(shape))], [bfloat], lambda x: [x.cast(bfloat)])[0]


def _widen_in_users(value: ir.Value) -> None:
    for use in list(value.uses):
        op = user(use)
        if isinstance(op, tensor.PadOp):
            with ir.InsertionPoint(op):
                zero = number(ir.BF16Type.get(), 0)
                padded = build_pad(value, low_padding(op), high_padding(op), zero)
            op.result.replace_all_uses_with(padded)
            op.erase()
            _widen_in_users(padded)
        elif isinstance(op, linalg.GenericOp):
            element = payload(op).arguments[use.operand_number]
            element.set_type(ir.BF16Type.get())
            with ir.InsertionPoint.at_block_begin(payload(op)):
                wide = arith.ExtFOp(f32(), element, fastmath=arith.FastMathFlags.contract)
            element.replace_all_uses_except(wide.result, wide.operation)
