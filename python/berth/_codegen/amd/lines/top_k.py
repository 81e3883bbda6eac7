"""The best elements of a line: a radix select finds them, and a bitonic network sorts them."""

from itertools import accumulate

from mlir.dialects import arith

from ...._ir.control import as_index, counted, fold, when
from ...._ir.generic import Access, Linear
from ...._ir.scalar import Scalar, constant, select
from ...._ir.types import i, index
from ...serial import TopK, last_bit
from ..workgroup import Workgroup
from .base import LineEmitter, Step

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS  # no more than a workgroup has threads


class TopKEmitter(LineEmitter[TopK]):
    name = "top_k"

    def emit_group(self, group: Workgroup) -> None:
        line = self.line(group, group.id)
        self._collect(group, line, *self._select(group, line))
        self._sort(group, line)

    def _at(self, group: Workgroup, line: Access, slot: Scalar) -> Access:
        return self.kernel.position(line, group.evaluator.variable(slot))

    def _elements(self, group: Workgroup, line: Access, steps: list[Step]) -> list[Scalar]:
        source = self.kernel.op.input
        return [group.evaluator.element(source, self._at(group, line, at)) for at, _ in steps]

    def _key(self, element: Scalar) -> Scalar:
        """An unsigned number that is larger for a better element, and equal for an equal one."""
        op, width = self.kernel.op, element.element.width
        key, sign = element.bitcast(i(width)), 1 << width - 1
        if element.is_float:
            value = element.widened()
            key = select(value.eq(0), sign, select(key < 0, ~key, key | sign))
            key = select(value.ne(value), -1, key)
        elif not op.is_unsigned:
            key = key ^ sign
        return (~key if op.smallest else key).unsigned().cast(i(max(width, 32)), signed=False)

    def _select(self, group: Workgroup, line: Access) -> tuple[Scalar, Scalar]:
        """The key of the worst element that is kept, and how many with that key are."""
        evaluator, width = group.evaluator, self.kernel.op.input.type.element_type.width
        key_type, zero = i(max(width, 32)), constant(0, i(32))
        counts, found = group.shared(_DIGITS, i(32)), group.shared(2, i(32))
        # The best digit comes first.
        has_digit, own_digit = group.thread < _DIGITS, ~group.thread % _DIGITS
        own = evaluator.variable(own_digit)

        def next_digit(number: Scalar, carried: list[Scalar]) -> list[Scalar]:
            digits, wanted = carried
            shift = (width - _DIGIT_BITS - number * _DIGIT_BITS).cast(key_type)

            def count(steps: list[Step], unused: list[Scalar]) -> list[Scalar]:
                keys = [self._key(each) >> shift for each in self._elements(group, line, steps)]
                for key, (_, exists) in zip(keys, steps, strict=True):
                    with when(exists & (key >> _DIGIT_BITS).eq(digits)):
                        digit = evaluator.variable((key % _DIGITS).cast(index()))
                        group.update_shared(arith.AtomicRMWKind.addi, counts, digit, zero + 1)
                return []

            with when(has_digit):
                counts.store(own, zero)
            group.barrier()
            self.sweep(group, [], count)
            group.barrier()
            equal = select(has_digit, counts.load(own), 0)
            better = group.scan(equal, Scalar.__add__, zero)[0]
            with when((better < wanted) & (wanted <= better + equal)):
                found.store(Linear(), own_digit.cast(i(32)))
                found.store(Linear((), 1), wanted - better)
            group.barrier()
            digit, left = (found.load(Linear((), n)) for n in range(2))
            return [digits << _DIGIT_BITS | digit.cast(key_type), left]

        start = [constant(0, key_type), constant(self.kernel.kept, i(32))]
        worst, ties = fold(0, width // _DIGIT_BITS, start, next_digit)
        return worst.unsigned(), ties

    def _collect(self, group: Workgroup, line: Access, worst: Scalar, ties: Scalar) -> None:
        """Stores the better elements, and then the earliest of those that tie with the worst."""
        kept, zero = constant(self.kernel.kept, i(32)), constant(0, i(32))

        def take_round(steps: list[Step], ends: list[Scalar]) -> list[Scalar]:
            elements = self._elements(group, line, steps)
            keys, new_ends = list(map(self._key, elements)), []
            for end, compare in zip(ends, (Scalar.__gt__, Scalar.eq), strict=True):
                takes = [e & compare(key, worst) for key, (_, e) in zip(keys, steps, strict=True)]
                own = [zero, *accumulate(each.cast(i(32)) for each in takes)]
                before, whole = group.scan(own[-1], Scalar.__add__, zero)
                for n, (element, (at, _)) in enumerate(zip(elements, steps, strict=True)):
                    slot = end + before + own[n]
                    with when(takes[n] & (slot < kept)):
                        position = self._at(group, line, slot.cast(index()))
                        self.kernel.store(group.evaluator, position, (element, at.cast(i(64))))
                new_ends.append(end + whole)
            return new_ends

        self.sweep(group, [zero, kept - ties], take_round)

    def _sort(self, group: Workgroup, line: Access) -> None:
        """Every comparison puts the better item first, so the count need be no power of two."""
        top_k, evaluator, one = self.kernel, group.evaluator, as_index(1).unsigned()
        stages = as_index(last_bit(2 * top_k.kept - 1))
        with counted(0, stages) as stage, counted(0, stage + 1) as step:
            distance = one << stage - step
            mask = select(step.eq(0), 2 * distance - 1, distance)
            group.global_barrier()
            with counted(group.thread, one << stages - 1, group.size) as pair:
                low = pair.unsigned() * 2 - (pair & distance - 1)
                with when((high := low ^ mask) < top_k.kept):
                    positions = [self._at(group, line, slot) for slot in (low, high)]
                    first, second = (top_k.load(evaluator, at) for at in positions)
                    with when(top_k.is_ahead(second, first)):
                        top_k.store(evaluator, positions[0], second)
                        top_k.store(evaluator, positions[1], first)
