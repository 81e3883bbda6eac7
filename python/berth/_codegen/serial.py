"""Scatter, scan and top-k: loops that run in order, along a *line* at each point of a domain.

A back end decides which thread takes which point, or has several threads share one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import ClassVar

from mlir import ir
from mlir.dialects import arith, math, vector

from .._ir import ops
from .._ir.control import as_index, counted, fold, update_if, when
from .._ir.generic import Access, Linear
from .._ir.kernel import Combiner, KernelFunction, combiner
from .._ir.layout import Layout
from .._ir.scalar import Scalar, select
from .._ir.types import i, index, shape_of
from .._sizes import Size
from .evaluator import Evaluator
from .indexing import address, extract
from .long_sums import drifts, f64


class SerialKernel(ABC):
    name: ClassVar[str]

    def __init__(self, op: ir.OpView, serial: Sequence[int]) -> None:
        self.op, self.shape, self.serial = op, shape_of(op.operands[0]), serial
        # The first operand's shape, with 1 for the dimensions that one thread walks.
        self.domain = tuple(1 if dim in serial else n for dim, n in enumerate(self.shape))
        self.lines, self.length = prod(self.domain), prod(self.shape[dim] for dim in serial)

    def position(self, point: Sequence[Linear], *steps: Linear) -> tuple[Linear, ...]:
        walked = dict(zip(self.serial, steps, strict=True))
        return tuple(walked.get(dim, at) for dim, at in enumerate(point))

    def combine(self, evaluator: Evaluator, *operands: Scalar) -> Scalar:
        block = self.op.combine.blocks[0]
        return evaluator.inline(block, dict(zip(block.arguments, operands, strict=True)))[0]

    @abstractmethod
    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None: ...


class Scatter(SerialKernel):
    """The destination already holds `data`, because the launch accumulates."""

    name = "scatter"

    def __init__(self, op: ops.ScatterOp) -> None:
        dimensions = range(len(shape_of(op.updates)))
        super().__init__(op, [dim for dim in dimensions if dim not in list(op.independent)])

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        with evaluator.loops(*(self.shape[dim] for dim in self.serial)) as steps:
            self.apply(evaluator, *self.update(evaluator, self.position(point, *steps)))

    def update(self, evaluator: Evaluator, position: Access) -> tuple[Scalar, Scalar]:
        """The row-major number of the element that it goes to, and its value."""
        number = evaluator.element(self.op.positions, position).cast(index())
        return number, evaluator.element(self.op.updates, position)

    def apply(self, evaluator: Evaluator, number: Scalar, update: Scalar) -> None:
        layout, data = evaluator.site.results[0].layout, evaluator.results[0]

        def place(number: Scalar) -> Linear:
            if layout == Layout.dense(layout.shape):
                return evaluator.variable(number)
            return address(layout, tuple(evaluator.unflatten(number, layout.shape)))

        def change(target: Linear) -> None:
            data.store(target, self.combine(evaluator, data.load(target), update))

        if not number.lanes or layout.strides[-1:] != (1,):
            change(place(number))
            return
        # Neighbours in one row, as when a cache gets new rows, move as one vector.
        first, lanes, row = extract(number, 0), evaluator.lane(number.lanes), layout.shape[-1]
        in_order = number.eq(evaluator.value(lanes) + first).value
        is_run = Scalar(vector.reduction(i(1), vector.CombiningKind.AND, in_order))
        is_run &= first.unsigned() % row + number.lanes <= row
        with when(is_run):
            change(place(first) + lanes)
        with when(~is_run):
            change(place(number))


class Scan(SerialKernel):
    name = "scan"

    def __init__(self, op: ops.ScanOp) -> None:
        super().__init__(op, [op.axis.value])

    @property
    def combiner(self) -> Combiner | None:
        """None unless the elements may be combined in any order."""
        block = self.op.combine.blocks[0]
        takes_both = set(block.operations[0].operands) == set(block.arguments)
        return combiner(self.op) if len(block.operations) == 2 and takes_both else None

    def start(self) -> Scalar:
        """The first total. That of a long sum is wider than the elements."""
        identity = Scalar(arith.ConstantOp(self.op.identity.type, self.op.identity).result)
        return identity.cast(f64()) if self.combiner and drifts(self.op, self.length) else identity

    def at_step(self, point: Sequence[Linear], step: Linear) -> Access:
        return self.position(point, step * -1 + (self.length - 1) if self.op.reverse else step)

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        def advance(count: Scalar, totals: list[Scalar]) -> list[Scalar]:
            at = self.at_step(point, evaluator.variable(count, self.length))
            before, element = totals[0], evaluator.element(self.op.input, at)
            if before.element == element.element:
                total = self.combine(evaluator, before, element)
            else:
                total = before + element.cast(before.element)
            evaluator.store(0, at, (before if self.op.exclusive else total).cast(element.element))
            return [total]

        fold(0, self.length, [self.start().spread(evaluator.lanes(*point))], advance)


Item = tuple[Scalar, Scalar]  # a value and its index


class TopK(SerialKernel):
    """Heapsort in the destinations, with the worst item kept at the root."""

    name = "top_k"

    def __init__(self, op: ops.TopKOp) -> None:
        super().__init__(op, [op.axis.value])
        self.kept = shape_of(op.values)[op.axis.value]
        self.lanes = 1  # how many items one test may skip

    def emit(self, evaluator: Evaluator, point: Sequence[Linear]) -> None:
        kept, root = self.kept, as_index(0)

        def at(slot: Scalar) -> tuple[Linear, ...]:
            return self.position(point, evaluator.variable(slot))

        def candidate(slot: Scalar) -> Item:
            return evaluator.element(self.op.input, at(slot)), slot.cast(i(64))

        def load(slot: Scalar) -> Item:
            return self.load(evaluator, at(slot))

        def store(slot: Scalar, item: Item) -> None:
            self.store(evaluator, at(slot), item)

        def sink(item: Item, start: Scalar, size: Scalar | Size) -> None:
            def descend(_: Scalar, carried: list[Scalar]) -> list[Scalar]:
                """The path goes on below the hole, so that no level waits for the item's test."""
                parent, hole = carried
                left, right = parent * 2 + 1, parent * 2 + 2
                # A missing child stands for a slot that has been written and can't win.
                has_child = left < size
                left = select(has_child, left, kept - 1)
                right = select(right < size, right, left)
                child = select(self.is_ahead(load(left), load(right)), right, left)
                worst = load(child)
                rises = has_child & self.is_ahead(item, worst)
                store(hole, worst)  # unless it rises, the item will overwrite it
                return [child, select(rises, child, hole)]

            levels = as_index(last_bit(size)) - last_bit(start + 1)
            store(fold(0, levels, [start, start], descend)[1], item)

        with counted(0, kept) as count:
            slot = as_index(kept - 1) - count
            sink(candidate(slot), slot, kept)
        with self.each_contender(evaluator, point) as slot:
            item = candidate(slot)
            with when(self.is_ahead(item, load(root))):
                sink(item, root, kept)
        with counted(1, kept) as count:
            last = as_index(kept) - count
            item = load(last)
            store(last, load(root))
            sink(item, root, last)

    @contextmanager
    def each_contender(self, evaluator: Evaluator, point: Sequence[Linear]) -> Iterator[Scalar]:
        """Loops over the items after the first `kept`, and may skip those that the root beats."""
        if self.lanes == 1:
            with counted(self.kept, self.length) as slot:
                yield slot
            return
        with counted(self.kept, self.length, self.lanes) as first:
            stop = (first + self.lanes).minimum(self.length)

            def any_is_ahead() -> list[Scalar]:
                at = self.position(point, evaluator.variable(first) + evaluator.lane(self.lanes))
                item = evaluator.element(self.op.input, at), first.cast(i(64))
                ahead = self.is_ahead(item, self.load(evaluator, self.position(point, Linear())))
                return [
                    Scalar(
                        vector.reduction(
                            i(1), vector.CombiningKind.OR, ahead.spread(self.lanes).value
                        )
                    )
                ]

            is_whole = (stop - first).eq(self.lanes)
            (may_enter,) = update_if(is_whole, [~is_whole], any_is_ahead)
            with when(may_enter), counted(first, stop) as slot:
                yield slot

    def load(self, evaluator: Evaluator, position: Access) -> Item:
        value, place = (
            evaluator.results[n].load(address(evaluator.site.results[n].layout, position))
            for n in map(evaluator.kernel.results.index, self.op.results)
        )
        return value, place

    def store(self, evaluator: Evaluator, position: Access, item: Item) -> None:
        for result, part in zip(self.op.results, item, strict=True):
            evaluator.store(evaluator.kernel.results.index(result), position, part)

    def is_ahead(self, first: Item, second: Item) -> Scalar:
        a, b = (item[0].widened() for item in (first, second))
        a, b = (a.unsigned(), b.unsigned()) if self.op.is_unsigned else (a, b)
        a, b = (b, a) if self.op.smallest else (a, b)

        def in_general() -> list[Scalar]:
            return [_is_greater(a, b) | (~_is_greater(b, a) & (first[1] < second[1]))]

        if a.lanes or b.lanes or not a.is_float:
            return in_general()[0]
        # Ties and NaNs are rare, and testing for them would hold up every level of the heap.
        return update_if(~((a > b) | (a < b)), [a > b], in_general)[0]


def last_bit(count: Scalar | Size) -> Scalar | int:
    """The number of the highest bit that is set, in a count of at least 1."""
    if isinstance(count, int):
        return count.bit_length() - 1
    return (63 - as_index(count).cast(i(64)).apply(math.ctlz)).cast(index())


def _is_greater(a: Scalar, b: Scalar) -> Scalar:
    return (a > b) | (a.ne(a) & b.eq(b)) if a.is_float else a > b


_KINDS: dict[type, Callable[[ir.OpView], SerialKernel]] = {
    ops.ScatterOp: Scatter,
    ops.ScanOp: Scan,
    ops.TopKOp: TopK,
}


def serial_kernel(kernel: KernelFunction) -> SerialKernel | None:
    kind = _KINDS.get(type(kernel.root))
    return kind(kernel.root) if kind else None
