"""What a kernel computes, read from its function. Nothing here knows a layout or a target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from mlir import ir
from mlir.dialects import func, linalg, tensor

from .._sizes import Size, product
from . import ops
from .generic import Access, Linear, Loops, loop, point, read_loops
from .padding import low_padding
from .scalar import Scalar, select
from .types import shape_of

# Ops that stand alone at the end of a kernel and have an emitter of their own.
ROOT_OPS = (ops.AttentionOp, ops.ScatterOp, ops.ScanOp, ops.TopKOp)


@dataclass(frozen=True)
class TensorRead:
    """One way in which the element of the results at `KernelFunction.point` reads a tensor.

    The access is over the result's dimensions and, numbered after them, the loops of the
    reductions on the way. It is None where the position depends on data.
    """

    tensor: ir.Value
    access: Access | None
    reduction: linalg.GenericOp | None  # the innermost one on the way


@dataclass(frozen=True)
class RowReductions:
    """The reductions of a kernel, and the dimensions of the result on which they depend.

    Those dimensions number the rows. An emitter computes each reduction once per row, in order,
    and then the row's elements, which the `inner` dimensions number.
    """

    dimensions: tuple[int, ...]
    inner: tuple[int, ...]
    reductions: tuple[tuple[linalg.GenericOp, Access], ...]


@dataclass(frozen=True)
class Combiner:
    """An associative and commutative op with which a reduction adds terms to its total."""

    name: str
    identity: float
    combine: Callable[[Scalar, Scalar], Scalar]


def _combiners(width: int) -> dict[str, tuple[float, Callable[[Scalar, Scalar], Scalar]]]:
    half = 1 << (width - 1)
    return {
        "arith.addf": (0, Scalar.__add__),
        "arith.addi": (0, Scalar.__add__),
        "arith.mulf": (1, Scalar.__mul__),
        "arith.muli": (1, Scalar.__mul__),
        "arith.maximumf": (-inf, Scalar.maximum),
        "arith.minimumf": (inf, Scalar.minimum),
        "arith.maxsi": (-half, Scalar.maximum),
        "arith.minsi": (half - 1, Scalar.minimum),
        "arith.maxui": (0, lambda a, b: a.unsigned().maximum(b)),
        "arith.minui": (-1, lambda a, b: a.unsigned().minimum(b)),
    }


def payload(op: linalg.GenericOp) -> ir.Block:
    return op.regions[0].blocks[0]


def yielded(block: ir.Block) -> list[ir.Value]:
    return list(block.operations[len(block.operations) - 1].operands)


def combiner(op: linalg.GenericOp) -> Combiner | None:
    """How partial totals of the reduction can be merged; None if its order matters."""
    if len(op.results) != 1:
        return None
    total, (new_total,) = list(payload(op).arguments)[-1], yielded(payload(op))
    if isinstance(new_total, ir.BlockArgument) or len(list(total.uses)) != 1:
        return None
    name = new_total.owner.operation.name
    known = _combiners(total.type.width).get(name)
    return Combiner(name, *known) if known and total in list(new_total.owner.operands) else None


def filled(op: ops.AttentionOp, score: Scalar, bias: Scalar) -> Scalar:
    """The biased `score`, or the bias alone where the op says that it takes the score's place."""
    return score if op.fill_level is None else select(bias <= op.fill_level.value, bias, score)


class KernelFunction:
    """A private function on tensors, all of whose results have one shape.

    It holds `linalg.generic`s, `tensor.pad`s and splat constants, and at most one of `ROOT_OPS`,
    whose results are then the function's. It holds no views.
    """

    def __init__(self, function: func.FuncOp) -> None:
        self.function = function
        self.name: str = function.sym_name.value
        self.arguments: list[ir.Value] = list(function.arguments)
        self.results = yielded(function.entry_block)
        self.shape = shape_of(self.results[0])
        body = list(function.entry_block)
        self.loops: dict[linalg.GenericOp, Loops] = {
            op: read_loops(op) for op in body if isinstance(op, linalg.GenericOp)
        }
        self.root: ir.OpView = next((op for op in body if isinstance(op, ROOT_OPS)), None)

    @property
    def reductions(self) -> list[linalg.GenericOp]:
        return [op for op, loops in self.loops.items() if loops.reduced]

    @property
    def point(self) -> Access:
        """The position of an element of the results."""
        return point(self.shape)

    @cached_property
    def checks(self) -> list[ops.CheckIndexOp]:
        """In the order of the launch's `checks`."""
        return [op for g in self.loops for op in payload(g) if isinstance(op, ops.CheckIndexOp)]

    @cached_property
    def flops(self) -> Size:
        """Float operations as written, counting a call such as `exp` as one."""
        total: Size = 0
        for op, loops in self.loops.items():
            names = (inner.operation.name for inner in payload(op))
            total += product(loops.extents) * sum(name.startswith(_FLOAT_OPS) for name in names)
        if isinstance(self.root, ops.AttentionOp):
            keys, depth = shape_of(self.root.key)[-2:]
            total += 2 * product(self.shape[:-1]) * keys * (depth + self.shape[-1])
        return total

    @cached_property
    def reads(self) -> list[TensorRead]:
        """How the results read every tensor of the kernel; a tensor comes after its sources."""
        return self.reads_of(self.results, self.point)

    def reads_of(self, tensors: Sequence[ir.Value], access: Access) -> list[TensorRead]:
        """As `reads`, for the elements of any tensors at `access`."""
        found: dict[tuple[ir.Value, Access | None], TensorRead] = {}
        pending = [(TensorRead(each, access, None), False) for each in tensors]
        while pending:
            read, is_expanded = pending.pop()
            if is_expanded:
                found.setdefault((read.tensor, read.access), read)
            elif (read.tensor, read.access) not in found:
                pending += [(read, True), *((source, False) for source in self._sources(read))]
        return list(found.values())

    def reduction_loops(self, op: linalg.GenericOp) -> Access:
        """The variables that stand for the reduction's own loops in `reads`."""
        earlier = self.reductions[: self.reductions.index(op)]
        first = len(self.shape) + sum(len(self.loops[other].reduced) for other in earlier)
        extents = self.loops[op].reduced
        return tuple(loop(first + n) if size != 1 else Linear() for n, size in enumerate(extents))

    def _sources(self, read: TensorRead) -> Iterator[TensorRead]:
        op, access, reduction = read.tensor.owner, read.access, read.reduction
        if isinstance(op, tensor.PadOp):
            if access is not None:
                access = tuple(at + -low for at, low in zip(access, low_padding(op), strict=True))
            yield TensorRead(op.source, access, reduction)
        elif isinstance(op, linalg.GenericOp):
            if self.loops[op].reduced:
                yield from (TensorRead(initial, access, reduction) for initial in op.outputs)
                access = None if access is None else access + self.reduction_loops(op)
                reduction = op
            for source, inner in zip(op.inputs, self.loops[op].accesses, strict=True):
                composed = None if access is None else tuple(e.substitute(access) for e in inner)
                yield TensorRead(source, composed, reduction)
            extracts = (inner for inner in payload(op) if isinstance(inner, tensor.ExtractOp))
            yield from (TensorRead(extract.tensor, None, reduction) for extract in extracts)
        elif isinstance(op, ROOT_OPS):
            yield from (TensorRead(source, None, None) for source in op.operands)

    @cached_property
    def rows(self) -> RowReductions:
        reductions, rank = self.reductions, len(self.shape)
        hoisted = dict.fromkeys(
            (read.tensor.owner, read.access)
            for read in self.reads
            if isinstance(read.tensor.owner, linalg.GenericOp)
            and read.tensor.owner in reductions
            and read.access is not None
            and all(number < rank for at in read.access for number in at.loops)
        )
        used = {number for _, access in hoisted for at in access for number in at.loops}
        inner = tuple(dim for dim in range(rank) if dim not in used and self.shape[dim] != 1)
        return RowReductions(tuple(sorted(used)), inner, tuple(hoisted))

    @cached_property
    def overwritable(self) -> frozenset[int]:
        """The arguments that a result of the same layout and element size may overwrite.

        Such an argument is read only for the same element of the results, or by a reduction over
        that element's row. So every emitter finishes a row's reductions, and computes all
        results at a position, before it stores there, and stores there just once.
        """
        rows, point = self.rows, self.point
        hoisted = [op for op, _ in rows.reductions]

        def is_safe(read: TensorRead) -> bool:
            if read.access is None:
                return False
            if read.reduction is None:
                return read.access == point
            in_row = all(read.access[dim] == point[dim] for dim in rows.dimensions)
            return in_row and bool(rows.inner) and read.reduction in hoisted

        return frozenset(
            number
            for number, argument in enumerate(self.arguments)
            if shape_of(argument) == self.shape
            and all(is_safe(read) for read in self.reads if read.tensor == argument)
        )


_FLOAT_OPS = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.maximumf", "math.")
