"""Attention for a decoding step, split over the keys.

A unit takes one *split* of the keys, so a long cache is dealt evenly to the threads however few
heads there are. It reads them chunk by chunk, and once for all the heads that share them. A second
entry joins the splits. Neither needs more memory for a longer cache.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf

from mlir.dialects import vector

from ..._ir.control import counted, fold
from ..._ir.generic import Linear
from ..._ir.kernel import filled
from ..._ir.scalar import Scalar, constant, fma
from ..._ir.types import f32
from ..._plan import Entry
from ..._sizes import Shape, Size, ceil_div, maximum, minimum, most, multiple_of, product, typical
from ..evaluator import Evaluator
from ..indexing import Buffer, extract
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .base import Thread, units_per_task
from .loops import each_width, row_major
from .place import Place
from .prefetch import prefetch
from .scratch import as_memref_of
from .vectors import each_vector, reduce_vectors

_CHUNK = 64  # keys
_KEYS_AT_ONCE = 4  # whose sums across lanes share their shuffles
_MOST_MEMBERS = 4  # heads at once, whose sums of values all stay in registers
_WANTED_UNITS, _MOST_SPLITS = 24, 16
_LOWEST = -3.4028234663852886e38


class _Split(AttentionEmitter):
    """The workspace has a *share* for each query and split.

    A share holds the weighted sum of the split's values, then its largest score and total weight.
    """

    name = "split-attention"

    @property
    def _strides(self) -> list[Shape]:
        ports = (self.site.arguments[v.arg_number] for v in (self.op.key, self.op.value))
        return [port.layout.strides for port in ports]

    @cached_property
    def are_keys_shared(self) -> bool:
        """By the heads along the last batch dimension."""
        return bool(self.batch) and all(own[-3] == 0 for own in self._strides)

    @property
    def groups(self) -> list[Size]:
        """The batch dimensions along which the keys differ."""
        return self.batch[:-1] if self.are_keys_shared else self.batch

    @cached_property
    def most_splits(self) -> int:
        groups = max(typical(product(self.groups)), 1)
        return min(ceil_div(_WANTED_UNITS, groups), most(self.chunks) or _MOST_SPLITS, _MOST_SPLITS)

    @property
    def chunks(self) -> Size:
        return ceil_div(self.keys, _CHUNK)

    @property
    def splits(self) -> Size:
        return minimum(self.chunks, self.most_splits)

    @property
    def share_size(self) -> Size:
        return self.value_size + self.machine.lanes

    def workspace_bytes(self) -> Size:
        return 4 * product((*self.batch, self.queries, self.most_splits, self.share_size))

    def first_share(self, evaluator: Evaluator, query: Sequence[Linear]) -> Place:
        memory = evaluator.parameters[len(self.site.inputs) + len(self.site.results)]
        number = row_major(query, [*self.batch, self.queries]) * self.most_splits
        return Place(Buffer(evaluator, as_memref_of(memory, f32())), number * self.share_size)


class SplitAttentionEmitter(_Split):
    def applies(self) -> bool:
        sizes = (self.key_size, self.value_size)
        has_vectors = all(isinstance(n, int) and n % self.machine.lanes == 0 for n in sizes)
        return has_vectors and all(own[-1] == 1 for own in self._strides)

    @property
    def heads(self) -> Size:
        """Of a group."""
        return self.batch[-1] if self.are_keys_shared else 1

    @cached_property
    def members(self) -> int:
        return max(n for n in range(1, _MOST_MEMBERS + 1) if multiple_of(self.heads) % n == 0)

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"scores": self.members * _CHUNK, "factors": self.members}

    @property
    def units(self) -> list[Size]:
        return [*self.groups, self.splits]

    @property
    def grain(self) -> Size:
        keys = ceil_div(self.keys, self.most_splits)
        return units_per_task(maximum(keys, minimum(self.keys, _CHUNK)) * self.key_size, 4096)

    def emit(self, symbol: str) -> list[Entry]:
        joiner = _Joiner(self.site, self.machine)
        joiner.sizes = self.sizes
        return [*super().emit(symbol), *joiner.emit(f"{symbol}_join")]

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, split = thread.evaluator, unit[-1]
        with evaluator.loops(self.heads, self.queries) as (head, query):
            share = self._share(evaluator, unit, head, query)
            for at in each_vector(evaluator, self.value_size, self.machine.lanes):
                (share + at).store(constant(0, f32()))
            (share + self.value_size).store_every(1, [constant(n, f32()) for n in (_LOWEST, 0)])
        ends = (evaluator.value(split + n) * self.chunks for n in (0, 1))
        with (
            counted(*(end.unsigned() / self.splits for end in ends)) as chunk,
            evaluator.loops(self.heads // self.members, self.queries) as (some, query),
        ):
            self._add_chunk(thread, unit, evaluator.variable(chunk), some * self.members, query)

    def _position(self, unit: list[Linear], head: Linear) -> list[Linear]:
        return [*unit[:-1], head] if self.are_keys_shared else unit[:-1]

    def _share(
        self, evaluator: Evaluator, unit: list[Linear], head: Linear, query: Linear
    ) -> Place:
        first = self.first_share(evaluator, (*self._position(unit, head), query))
        return first + unit[-1] * self.share_size

    def _add_chunk(
        self, thread: Thread, unit: list[Linear], chunk: Linear, first_head: Linear, query: Linear
    ) -> None:
        (evaluator, scratch), first = thread, chunk * _CHUNK
        members = [first_head + n for n in range(self.members)]
        count = evaluator.value(first * -1 + self.keys).minimum(_CHUNK)
        heads = [self.head(evaluator, self._position(unit, member)) for member in members]
        self._multiply_keys(evaluator, heads, query, first, count, scratch["scores"])
        for width in each_width(evaluator, chunk, self.keys, _CHUNK):
            with evaluator.loops(self.members) as (number,):
                head = self.head(evaluator, self._position(unit, first_head + number))
                tail = self._share(evaluator, unit, first_head + number, query) + self.value_size
                old_top, old_weight = tail.load_every(1, 2)
                own = scratch["scores"] + number * _CHUNK
                top, weight = self._exponentiate(evaluator, head, query, first, width, own, old_top)
                factor = softmax_weight(old_top, top)
                (scratch["factors"] + number).store(factor)
                tail.store_every(1, [top, fma(old_weight, factor, weight)])
        shares = [self._share(evaluator, unit, member, query) for member in members]
        self._sum_values(thread, heads[0], first, count, shares)

    def _multiply_keys(
        self,
        evaluator: Evaluator,
        heads: list[Head],
        query: Linear,
        first: Linear,
        count: Scalar,
        scores: Place,
    ) -> None:
        """It reads the keys, and prefetches the values, as several streams that lie apart.

        Past the chunk's end, its last key is taken again.
        """
        lanes, size, head = self.machine.lanes, int(self.key_size), heads[0]
        apart = (count + (_KEYS_AT_ONCE - 1)).unsigned() / _KEYS_AT_ONCE
        with counted(0, apart) as start:
            ends = ((start + apart * n).minimum(count - 1) for n in range(_KEYS_AT_ONCE))
            steps = [evaluator.variable(end) for end in ends]
            keys = [first + step for step in steps]
            for key in keys:
                prefetch(head.value.at(key, Linear()), int(self.value_size))
            totals = [constant(0, f32(), lanes)] * (len(heads) * len(keys))
            for at in (evaluator.lane(lanes) + offset for offset in range(0, size, lanes)):
                rows = [head.key.at(key, at).load() for key in keys]
                pairs = (
                    (q, row) for q in (h.query.at(query, at).load() for h in heads) for row in rows
                )
                totals = [fma(*pair, total) for pair, total in zip(pairs, totals, strict=True)]
            for number in range(len(heads)):
                own = totals[number * len(keys) : (number + 1) * len(keys)]
                sums = _sum_of_each(own)
                for lane, step in enumerate(steps):
                    (scores + step + number * _CHUNK).store(extract(sums, lane))

    def _exponentiate(
        self,
        evaluator: Evaluator,
        head: Head,
        query: Linear,
        first: Linear,
        count: Size,
        scores: Place,
        lowest: Scalar,
    ) -> tuple[Scalar, Scalar]:
        """Turns products into weights. Returns the shift, at least `lowest`, and the sum."""

        def score_keys(at: Sequence[Linear], top: Scalar) -> Scalar:
            score = (scores + at[0]).load() * self.op.scale.value
            if self.op.bias:
                bias = self.bias(evaluator, head, query, first + at[0])
                score = filled(self.op, score + bias, bias)
            (scores + at[0]).store(score)
            return larger(score, top)

        def add_weights(at: Sequence[Linear], total: Scalar) -> Scalar:
            weight = softmax_weight((scores + at[0]).load(), top)
            (scores + at[0]).store(weight)
            return total + weight

        lanes, zero = self.machine.lanes, constant(0, f32())
        top = reduce_vectors(evaluator, [count], lanes, lowest, larger, score_keys)
        return top, reduce_vectors(evaluator, [count], lanes, zero, lambda a, b: a + b, add_weights)

    def _sum_values(
        self, thread: Thread, head: Head, first: Linear, count: Scalar, shares: list[Place]
    ) -> None:
        """Meanwhile it prefetches the next chunk's keys, in the order in which they are read."""
        evaluator, scratch = thread
        vectors = self.machine.registers // 2 // _MOST_MEMBERS
        for at in each_vector(evaluator, self.value_size, vectors * self.machine.lanes):

            def add_value(step: Scalar, totals: list[Scalar], at: Linear = at) -> list[Scalar]:
                key, step = evaluator.variable(step), step.unsigned()
                ahead = step % _KEYS_AT_ONCE * (_CHUNK // _KEYS_AT_ONCE) + step / _KEYS_AT_ONCE
                ahead = (evaluator.value(first + _CHUNK) + ahead).minimum(self.keys - 1)
                row = head.key.at(evaluator.variable(ahead), evaluator.in_lane(at, 0))
                prefetch(row, evaluator.lanes(at) or 1)
                value = head.value.at(first + key, at).load()
                own = (scratch["scores"] + key).load_every(_CHUNK, len(totals))
                return [fma(value, *pair) for pair in zip(own, totals, strict=True)]

            zeros = [constant(0, f32(), evaluator.lanes(at))] * len(shares)
            totals = fold(0, count, zeros, add_value)
            factors = scratch["factors"].load_every(1, len(shares))
            for share, factor, total in zip(shares, factors, totals, strict=True):
                (share + at).store(fma((share + at).load(), factor, total))


class _Joiner(_Split):
    @property
    def units(self) -> list[Size]:
        return [*self.batch, self.queries]

    @property
    def grain(self) -> Size:
        return units_per_task(self.splits * self.share_size, 1 << 15)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, shares = thread.evaluator, self.first_share(thread.evaluator, unit)
        tops = shares + self.value_size

        def raise_top(split: Sequence[Linear], top: list[Scalar]) -> list[Scalar]:
            return [larger((tops + split[0] * self.share_size).load(), top[0])]

        (top,) = evaluator.fold([self.splits], [constant(-inf, f32())], raise_top)
        result = self.head(evaluator, unit[:-1]).result
        for at in each_vector(evaluator, self.value_size, 4 * self.machine.lanes):

            def add_share(
                split: Sequence[Linear], sums: list[Scalar], at: Linear = at
            ) -> list[Scalar]:
                offset = split[0] * self.share_size
                own_top, weight = (tops + offset).load_every(1, 2)
                factor = softmax_weight(own_top, top)
                return [
                    fma((shares + offset + at).load(), factor, sums[0]),
                    fma(weight, factor, sums[1]),
                ]

            zeros = [constant(0, f32(), evaluator.lanes(at)), constant(0, f32())]
            total, weight = evaluator.fold([self.splits], zeros, add_share)
            result.at(unit[-1], at).store(self.normalizer(weight)(total))


def _sum_of_each(vectors: list[Scalar]) -> Scalar:
    """A vector with the sum of each one's lanes. Each step adds the halves of two at once."""
    count, width = len(vectors), vectors[0].lanes or 1
    while width > 1:
        is_alone = len(vectors) == 1
        length = (vectors[0].lanes or 1) * (1 if is_alone else 2)
        low = [lane for lane in range(length) if lane % width < width // 2]
        high = [lane + width // 2 for lane in low]
        pairs = zip(vectors[::2], vectors if is_alone else vectors[1::2], strict=True)
        vectors = [
            Scalar(vector.shuffle(a.value, b.value, low))
            + Scalar(vector.shuffle(a.value, b.value, high))
            for a, b in pairs
        ]
        width //= 2
    assert vectors[0].lanes == count
    return vectors[0]
