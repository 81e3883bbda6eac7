"""For `verify-stage`: the form that Berth asks of each op on tensors, beyond MLIR's own rules."""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import arith, func, linalg, scf, tensor

from berth._ir import ops
from berth._ir.attributes import cached_by_type, read_size
from berth._ir.generic import Linear, Loops, read_loops, splat_value
from berth._ir.kernel import payload, yielded
from berth._ir.padding import low_padding
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Dims, Shape, Size, active_dims, known, names_in

from .._support import PassError
from ..memory._verifier.addresses import not_empty, stays_inside

_ELEMENTS = ("i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
_IN_PAYLOAD = (
    *("arith.", "math.", "linalg.index", "linalg.yield", "tensor.extract"),
    *("berth.check_index", "berth.size", "berth.yield"),
)
_REDUCTION = "#linalg.iterator_type<reduction>"


def check_types(op: ir.OpView, values: Iterable[ir.Value]) -> None:
    dims = active_dims()
    for shaped in (value.type for value in values if isinstance(value.type, ir.ShapedType)):
        if problem := _type_problem(shaped, dims):
            raise PassError(op, f"has a {shaped}, {problem}")


@cached_by_type
def _type_problem(shaped: ir.Type, dims: Dims) -> str:
    if str(shaped.element_type) not in _ELEMENTS:
        return f"but elements must be {', '.join(_ELEMENTS)}"
    try:
        shape = shape_of(shaped)
    except ValueError:
        return "which doesn't say what its open sizes are"
    for size in shape:
        if unknown := set(names_in(size)) - set(dims.dimensions):
            return f"but the module has no dim {min(unknown)!r}"
        if not known(size >= 0):
            return f"whose size {size} may be negative"
    return ""


def check_op(op: ir.OpView, is_in_kernel: bool = False) -> None:
    if not isinstance(op, func.ReturnOp | scf.YieldOp | scf.IfOp | tensor.EmptyOp | ops.SplatOp):
        for value in (*op.operands, *op.results):
            if isinstance(value.type, ir.RankedTensorType) and 0 in shape_of(value):
                raise PassError(op, "reads or makes a tensor that is always empty")
    match op:
        case linalg.GenericOp():
            _check_generic(op, is_in_kernel)
        case ops.ViewOp():
            if not stays_inside(View.of(op), shape_of(op.source)):
                sizes = f"{_shown(op.source)} to {_shown(op.result)}"
                raise PassError(op, f"can't be proved to {op.kind.value} {sizes} at every size")
        case tensor.ConcatOp():
            _check_concat(op)
        case tensor.PadOp():
            _check_pad(op)
        case arith.ConstantOp() if isinstance(op.result.type, ir.ShapedType):
            if not getattr(op.value, "is_splat", False):
                raise PassError(op, "must be a splat; any other constant is a berth.weight")
        case scf.IfOp():
            _check_condition(op)
        case ops.IterateOp():
            _check_rows(op)
        case ops.AttentionOp():
            _check_attention(op)
        case ops.ScatterOp():
            _check_same(op, shape_of(op.updates), op.positions)
            _check_payload(op.combine.blocks[0])
        case ops.ScanOp():
            _check_payload(op.combine.blocks[0])
        case ops.TopKOp():
            _check_top_k(op)


def _shown(value: ir.Value) -> str:
    return str(list(shape_of(value)))


def _check_same(op: ir.OpView, shape: Shape, value: ir.Value) -> None:
    if shape_of(value) != shape:
        raise PassError(op, f"has a tensor of {_shown(value)} where it needs {list(shape)}")


def _check_generic(op: linalg.GenericOp, is_in_kernel: bool) -> None:
    try:
        loops = read_loops(op)
    except (ValueError, KeyError, IndexError) as error:
        raise PassError(op, f"is not in Berth's form: {error}") from None
    kinds = [str(kind) == _REDUCTION for kind in op.iterator_types]
    if kinds != [number >= loops.rank for number in range(len(kinds))]:
        raise PassError(op, "must have its parallel loops first, one per dimension of a result")
    arguments, count = list(payload(op).arguments), len(loops.accesses)
    for value, access, element in zip(op.inputs, loops.accesses, arguments, strict=False):
        if not isinstance(value.type, ir.RankedTensorType):
            raise PassError(op, f"has an input of {value.type}; its payload may use that directly")
        if _is_undefined(value) and _is_used(element):
            raise PassError(op, "reads a tensor whose elements are undefined")
        for at, size in zip(access, shape_of(value), strict=True):
            _check_index(op, loops, at, size)
    for initial, element in zip(op.outputs, arguments[count:], strict=True):
        _check_same(op, loops.extents[: loops.rank], initial)
        is_argument = is_in_kernel and isinstance(initial, ir.BlockArgument)
        if loops.reduced and not is_argument and splat_value(initial) is None:
            raise PassError(op, "is a reduction, so it must start from a splat")
        if not loops.reduced and _is_used(element):
            raise PassError(op, "reads its outs, which only a reduction may do")
    _check_payload(payload(op))


def _is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def _is_undefined(value: ir.Value) -> bool:
    return isinstance(value.owner, tensor.EmptyOp | ops.SplatOp) and splat_value(value) is None


def _check_index(op: linalg.GenericOp, loops: Loops, at: Linear, size: Size) -> None:
    if len(at.terms) == 1 and (at.terms[0][1], at.constant) == (1, 0):
        if (extent := loops.extents[at.loops[0]]) != size:
            raise PassError(op, f"has a loop over both {size} and {extent} elements")
        return
    reaches = [(c, c * (loops.extents[number] - 1)) for number, c in at.terms]
    first = at.constant + sum(reach for c, reach in reaches if c < 0)
    last = at.constant + sum(reach for c, reach in reaches if c > 0)
    given = not_empty(loops.extents)
    if not (known(first >= 0, given) and known(last < size, given)):
        raise PassError(op, f"reads from {first} to {last}, perhaps outside {size} elements")


def _check_payload(block: ir.Block) -> None:
    for op in block:
        if not op.operation.name.startswith(_IN_PAYLOAD) or len(op.results) > 1:
            raise PassError(op, "can't stand in a payload")
        if op.results and isinstance(op.result.type, ir.ShapedType):
            raise PassError(op, "can't stand in a payload, where all values are scalars")
        size = read_size(op.size) if isinstance(op, ops.SizeOp | ops.CheckIndexOp) else 0
        if unknown := set(names_in(size)) - set(active_dims().dimensions):
            raise PassError(op, f"names {min(unknown)!r}, but the module has no such dim")


def _check_concat(op: tensor.ConcatOp) -> None:
    axis, shape = op.dim.value, shape_of(op.result)
    sizes = [shape_of(part)[axis] for part in op.operands]
    for part, size in zip(op.operands, sizes, strict=True):
        _check_same(op, (*shape[:axis], size, *shape[axis + 1 :]), part)
    if sum(sizes) != shape[axis]:
        raise PassError(op, f"has parts of {sum(sizes)} in all, but a result of {shape[axis]}")


def _check_pad(op: tensor.PadOp) -> None:
    block = op.region.blocks[0]
    value = block.operations[len(block.operations) - 1].value
    amounts = (amount.owner for amount in (*op.low, *op.high))
    if not isinstance(value.owner, arith.ConstantOp) or not all(
        isinstance(amount, ops.SizeOp) for amount in amounts
    ):
        raise PassError(op, "must pad with a constant, and by numbers or berth.size")
    sides = zip(low_padding(op), shape_of(op.source), shape_of(op.result), strict=True)
    if not all(known(low >= 0) and known(low + size <= padded) for low, size, padded in sides):
        raise PassError(op, "may pad by a negative amount")


def _check_condition(op: scf.IfOp) -> None:
    test = op.condition.owner
    if not (
        isinstance(test, arith.CmpIOp)
        and test.predicate.value == arith.CmpIPredicate.ne
        and isinstance(test.lhs.owner, tensor.ExtractOp)
        and str(test.lhs.owner.tensor.type) == "tensor<i8>"
        and isinstance(test.rhs.owner, arith.ConstantOp)
        and test.rhs.owner.value.value == 0
    ):
        raise PassError(op, "needs a condition that compares the element of a tensor<i8> as ne 0")


def _check_rows(loop: ops.IterateOp) -> None:
    rows = zip(yielded(loop.step.blocks[0]), loop.results, strict=True)
    for row, result in list(rows)[len(loop.initial) :]:
        _check_same(loop, (read_size(loop.trips), *shape_of(row)), result)


def _check_attention(op: ops.AttentionOp) -> None:
    (*batch, rows, depth), (keys, width) = shape_of(op.query), shape_of(op.value)[-2:]
    _check_same(op, (*batch, keys, depth), op.key)
    _check_same(op, (*batch, keys, width), op.value)
    _check_same(op, (*batch, rows, width), op.result)
    if op.bias is not None:
        _check_same(op, (*batch, rows, keys), op.bias)


def _check_top_k(op: ops.TopKOp) -> None:
    axis, shape = op.axis.value, shape_of(op.input)
    kept = shape_of(op.values)[axis]
    for result in op.results:
        _check_same(op, (*shape[:axis], kept, *shape[axis + 1 :]), result)
    if not known(kept <= shape[axis]):
        raise PassError(op, f"keeps {kept} elements, perhaps of fewer: {shape[axis]}")
