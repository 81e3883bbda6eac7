"""Scatter, scan and top-k: loops that run in order, once per point of a parallel domain.

A back end only decides which thread takes which point.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from mlir import ir
from mlir.dialects import arith

from .._ir import ops
from .._ir.control import as_index, counted, fold, when
from .._ir.generic import Linear
from .._ir.kernel import KernelFunction
from .._ir.layout import Layout
from .._ir.scalar import Scalar, select
from .._ir.types import i, index, shape_of
from .evaluator import Evaluator
from .indexing import address


class SerialKernel(ABC):
    name: ClassVar[str]

    def __init__(self, op: ir.OpView, serial: Sequence[int]) -> None:
        self.op, self.shape, self.serial = op, shape_of(op.operands[0]), serial
        # The first operand's shape, with 1 for the dimensions that one thread walks.
        self.domain = tuple(1 if dim in serial else n for dim, n in enumerate(self.shape))

    def position(self, point: Sequence[Linear], *steps: Linear) -> tuple[Linear, ...]:
        walked = dict(zip(self.serial, steps, strict=True))
        return tuple(walked.get(dim, at) for dim, at in enumerate(point))

    def combine(self, evaluator: Evaluator, *operands: Scalar) -> Scalar:
        block = self.op.combine.blocks[0]
        return evaluator.inline(block, dict(zip(block.arguments, operands, strict=True)))[0]

    @abstractmethod
    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None: ...


class _Scatter(SerialKernel):
    """The destination already holds `data`, because the launch accumulates."""

    name = "scatter"

    def __init__(self, op: ops.ScatterOp) -> None:
        dimensions = range(len(shape_of(op.updates)))
        super().__init__(op, [dim for dim in dimensions if dim not in list(op.independent)])

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        layout, data = evaluator.site.results[0].layout, evaluator.results[0]
        with evaluator.loops(*(self.shape[dim] for dim in self.serial)) as steps:
            at = self.position(point, *steps)
            number = evaluator.element(self.op.positions, at).cast(index())
            if layout == Layout.dense(layout.shape):
                target = evaluator.variable(number)
            else:
                target = address(layout, tuple(evaluator.unflatten(number, layout.shape)))
            update = evaluator.element(self.op.updates, at)
            data.store(target, self.combine(evaluator, data.load(target), update))


class _Scan(SerialKernel):
    name = "scan"

    def __init__(self, op: ops.ScanOp) -> None:
        super().__init__(op, [op.axis.value])

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        op, length = self.op, self.shape[self.serial[0]]

        def advance(count: Scalar, totals: list[Scalar]) -> list[Scalar]:
            step = evaluator.variable(count, length)
            at = self.position(point, step * -1 + (length - 1) if op.reverse else step)
            total = self.combine(evaluator, totals[0], evaluator.element(op.input, at))
            evaluator.store(0, at, totals[0] if op.exclusive else total)
            return [total]

        identity = Scalar(arith.ConstantOp(op.identity.type, op.identity).result)
        fold(0, length, [identity.spread(evaluator.lanes(*point))], advance)


_Item = tuple[Scalar, Scalar]  # a value and its index


class _TopK(SerialKernel):
    """Heapsort in the destinations, with the worst item kept at the root."""

    name = "top_k"

    def __init__(self, op: ops.TopKOp) -> None:
        super().__init__(op, [op.axis.value])
        self.kept = shape_of(op.values)[op.axis.value]

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        kept, root = self.kept, as_index(0)
        numbers = [evaluator.kernel.results.index(result) for result in self.op.results]

        def at(slot: Scalar) -> tuple[Linear, ...]:
            return self.position(point, evaluator.variable(slot))

        def candidate(slot: Scalar) -> _Item:
            return evaluator.element(self.op.input, at(slot)), slot.cast(i(64))

        def load(slot: Scalar) -> _Item:
            value, place = (
                evaluator.results[n].load(address(evaluator.site.results[n].layout, at(slot)))
                for n in numbers
            )
            return value, place

        def store(slot: Scalar, item: _Item) -> None:
            for number, part in zip(numbers, item, strict=True):
                evaluator.store(number, at(slot), part)

        def sink(item: _Item, start: Scalar, size: Scalar | int) -> None:
            def descend(_: Scalar, holes: list[Scalar]) -> list[Scalar]:
                (hole,) = holes
                left, right = hole * 2 + 1, hole * 2 + 2
                # A missing child stands for a slot that has been written and can't win.
                has_child = left < size
                left = select(has_child, left, kept - 1)
                right = select(right < size, right, left)
                child = select(self._is_ahead(load(left), load(right)), right, left)
                worst = load(child)
                rises = has_child & self._is_ahead(item, worst)
                with when(rises):
                    store(hole, worst)
                return [select(rises, child, hole)]

            store(fold(0, kept.bit_length() - 1, [start], descend)[0], item)

        with counted(0, kept) as count:
            slot = kept - 1 - count
            sink(candidate(slot), slot, kept)
        with counted(kept, self.shape[self.serial[0]]) as slot:
            item = candidate(slot)
            with when(self._is_ahead(item, load(root))):
                sink(item, root, kept)
        with counted(1, kept) as count:
            last = kept - count
            item = load(last)
            store(last, load(root))
            sink(item, root, last)

    def _is_ahead(self, first: _Item, second: _Item) -> Scalar:
        a, b = (item[0].widened() for item in (first, second))
        a, b = (a.unsigned(), b.unsigned()) if self.op.is_unsigned else (a, b)
        a, b = (b, a) if self.op.smallest else (a, b)
        return _is_greater(a, b) | (~_is_greater(b, a) & (first[1] < second[1]))


def _is_greater(a: Scalar, b: Scalar) -> Scalar:
    return (a > b) | (a.ne(a) & b.eq(b)) if a.is_float else a > b


_KINDS: dict[type, Callable[[ir.OpView], SerialKernel]] = {
    ops.ScatterOp: _Scatter,
    ops.ScanOp: _Scan,
    ops.TopKOp: _TopK,
}


def serial_kernel(kernel: KernelFunction) -> SerialKernel | None:
    kind = _KINDS.get(type(kernel.root))
    return kind(kernel.root) if kind else None
