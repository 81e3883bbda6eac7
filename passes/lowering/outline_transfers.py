"""Turn fills and copies into launches, so that a device needs only one kind of command."""

from functools import cache

from mlir import ir
from mlir.dialects import arith, func, tensor
from mlir.rewrite import PatternRewriter

from berth._codegen.device_module import FILLS
from berth._ir import ops
from berth._ir.generic import build_parallel, identity, loop_index
from berth._ir.layout import Layout
from berth._ir.scalar import Scalar, constant
from berth._ir.types import i, index, shape_of, tensor_type
from berth._ir.views import reshape
from berth._sizes import Shape, product

from .._registry import register_pass
from .._support import MATCHED, rewrite_each


def _element_by_number(source: ir.Value, shape: Shape) -> Scalar:
    """In a payload over `shape`: the element of `source` with the same row-major number."""
    number = constant(0, i(64))
    for dim, size in enumerate(shape):
        number = number * size + loop_index(dim)
    sizes = shape_of(source)
    position = (number / product(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))
    return Scalar(tensor.extract(source, [at.cast(index()).value for at in position]))


def _copied(shape: Shape, element: ir.Type, source: ir.Value) -> ir.Value:
    if shape_of(source) == shape:
        inputs = [(source, identity(len(shape)))]
        return build_parallel(shape, inputs, [element], lambda x: x.cast(element))[0]
    return build_parallel(
        shape, [], [element], lambda: _element_by_number(source, shape).cast(element)
    )[0]


def _common_shape(*layouts: Layout) -> Shape:
    """A shape that all can take without moving data; flat where possible, for long vectors."""
    shapes = [(layouts[0].count,), *(layout.shape for layout in layouts)]
    possible = (s for s in shapes if all(layout.reshaped(s) for layout in layouts))
    return next(possible, layouts[0].shape)


def _logical(buffer: ir.Value) -> ir.Type:
    return tensor_type(shape_of(buffer), buffer.type.element_type)


def _filled(shape: Shape, value: ir.Attribute) -> ir.Value:
    return build_parallel(
        shape, [], [value.type], lambda: Scalar(arith.ConstantOp(value.type, value).result)
    )[0]


def _build_kernel(
    inputs: list[ir.Type], result: ir.Type, value: ir.Attribute | None
) -> func.FuncOp:
    name, shape = "copy" if value is None else "fill", shape_of(result)
    kernel = func.FuncOp(name, (inputs, [result]), visibility="private")
    with ir.InsertionPoint(kernel.add_entry_block()):
        if value is None:
            func.ReturnOp([_copied(shape, result.element_type, *kernel.arguments)])
        else:
            func.ReturnOp([_filled(shape, value)])
    return kernel


@register_pass("outline-transfers")
def outline_transfers(module: ir.Operation) -> None:
    symbols = ir.SymbolTable(module)

    @cache
    def kernel_name(inputs: tuple[ir.Type], result: ir.Type, value: ir.Attribute | None) -> str:
        with ir.InsertionPoint(module.regions[0].blocks[0]):
            return symbols.insert(_build_kernel(list(inputs), result, value)).value

    def launch_instead(op: ops.FillOp | ops.CopyOp, rewriter: PatternRewriter) -> bool:
        if not Layout.of(op.destination).count:
            rewriter.replace_op(op, [op.destination])
            return MATCHED
        sources, value = ([], op.value) if isinstance(op, ops.FillOp) else ([op.source], None)
        shape = _common_shape(*map(Layout.of, [op.destination, *sources]))
        with rewriter.ip, op.location:
            destination = reshape(op.destination, shape)
            inputs = [reshape(s, shape) if Layout.of(s).reshaped(shape) else s for s in sources]
            kernel = kernel_name(tuple(map(_logical, inputs)), _logical(destination), value)
            launch = ops.LaunchOp([destination.type], kernel, inputs, [destination])
            if value is not None:
                launch.attributes[FILLS] = value
            written = launch.result
            if written.type != op.result.type:
                written = ops.ViewOp(op.result.type, written, "reshape").result
        rewriter.replace_op(op, [written])
        return MATCHED

    rewrite_each(module, ops.FillOp, launch_instead)
    rewrite_each(module, ops.CopyOp, launch_instead)
