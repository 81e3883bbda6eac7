"""Attention for a decoding step, where a group of heads shares its keys and values.

A unit takes one chunk of a group's keys, and reads it once for all the group's heads. So a long
cache is dealt evenly to the threads, however few groups there are. A second entry joins the chunks.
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
from ..._sizes import Size, ceil_div, product
from ..evaluator import Evaluator
from ..indexing import Buffer
from ..long_sums import sum_nest
from .attention import AttentionEmitter, Head, larger, softmax_weight
from .base import Thread, units_per_task
from .loops import each_width, row_major
from .place import Place
from .prefetch import prefetch
from .scratch import as_memref_of
from .vectors import each_vector, reduce_vectors

_CHUNK = 64  # keys
_KEYS_AT_ONCE = 4  # whose sums across lanes share their shuffles
_MOST_MEMBERS = 4  # of a group, whose sums of values all stay in registers
_LOWEST = -3.4028234663852886e38


class _Chunked(AttentionEmitter):
    """The workspace has a *share* for each query and chunk.

    A share holds the weighted sum of the chunk's values, then its largest score and total weight.
    """

    name = "shared-keys-attention"

    @property
    def chunks(self) -> Size:
        return ceil_div(self.keys, _CHUNK)

    @property
    def share_size(self) -> Size:
        return self.value_size + self.machine.lanes

    def workspace_bytes(self) -> Size:
        return 4 * product((*self.batch, self.queries, self.chunks, self.share_size))

    def first_share(self, evaluator: Evaluator, query: Sequence[Linear]) -> Place:
        memory = evaluator.parameters[len(self.site.inputs) + len(self.site.results)]
        number = row_major(query, [*self.batch, self.queries]) * self.chunks
        return Place(Buffer(evaluator, as_memref_of(memory, f32())), number * self.share_size)


class SharedKeysEmitter(_Chunked):
    def applies(self) -> bool:
        ports = (self.site.arguments[v.arg_number] for v in (self.op.key, self.op.value))
        strides = [port.layout.strides for port in ports]
        if not self.batch or not isinstance(self.batch[-1], int) or self.members == 1:
            return False
        sizes = (self.key_size, self.value_size)
        has_vectors = all(isinstance(n, int) and n % self.machine.lanes == 0 for n in sizes)
        return has_vectors and all(own[-3] == 0 and own[-1] == 1 for own in strides)

    @cached_property
    def members(self) -> int:
        return max(n for n in range(1, _MOST_MEMBERS + 1) if self.batch[-1] % n == 0)

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {"scores": self.members * _CHUNK}

    @property
    def units(self) -> list[Size]:
        return [*self.batch[:-1], self.chunks, self.batch[-1] // self.members, self.queries]

    def emit(self, symbol: str) -> list[Entry]:
        joiner = _Joiner(self.site, self.machine)
        joiner.sizes = self.sizes
        return [*super().emit(symbol), *joiner.emit(f"{symbol}_join")]

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, scores = thread.evaluator, thread.scratch["scores"]
        *outer, chunk, group, query = unit
        first, members = chunk * _CHUNK, [group * self.members + n for n in range(self.members)]
        count = evaluator.value(first * -1 + self.keys).minimum(_CHUNK)

        def share(member: Linear) -> Place:
            return self.first_share(evaluator, (*outer, member, query)) + chunk * self.share_size

        heads = [self.head(evaluator, (*outer, member)) for member in members]
        self._multiply_keys(evaluator, heads, query, first, count, scores)
        for width in each_width(evaluator, chunk, self.keys, _CHUNK):
            with evaluator.loops(self.members) as (number,):
                member, own = members[0] + number, scores + number * _CHUNK
                head = self.head(evaluator, (*outer, member))
                weights = self._exponentiate(evaluator, head, query, first, width, own)
                (share(member) + self.value_size).store_every(1, weights)
        self._sum_values(evaluator, heads[0], first, count, scores, [*map(share, members)])

    def _multiply_keys(
        self,
        evaluator: Evaluator,
        heads: list[Head],
        query: Linear,
        first: Linear,
        count: Scalar,
        scores: Place,
    ) -> None:
        """Past the chunk's end, its last key is taken again."""
        lanes, size, head = self.machine.lanes, int(self.key_size), heads[0]
        with counted(0, count, _KEYS_AT_ONCE) as start:
            steps = ((start + n).minimum(count - 1) for n in range(_KEYS_AT_ONCE))
            keys = [first + evaluator.variable(step) for step in steps]
            for key in keys:
                prefetch(head.value.at(key, Linear()), int(self.value_size))
            totals = [constant(0, f32(), lanes)] * (len(heads) * len(keys))
            for at in (evaluator.lane(lanes) + offset for offset in range(0, size, lanes)):
                rows = [head.key.at(key, at).load() for key in keys]
                pairs = (
                    (q, row) for q in (h.query.at(query, at).load() for h in heads) for row in rows
                )
                totals = [fma(*pair, total) for pair, total in zip(pairs, totals, strict=True)]
            target = scores + evaluator.variable(start) + evaluator.lane(len(keys))
            for number in range(len(heads)):
                own = totals[number * len(keys) : (number + 1) * len(keys)]
                (target + number * _CHUNK).store(_sum_of_each(own))

    def _exponentiate(
        self,
        evaluator: Evaluator,
        head: Head,
        query: Linear,
        first: Linear,
        count: Size,
        scores: Place,
    ) -> tuple[Scalar, Scalar]:
        """Turns products into weights. Returns the shift, which is always finite, and the sum."""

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

        lanes, lowest, zero = self.machine.lanes, constant(_LOWEST, f32()), constant(0, f32())
        top = reduce_vectors(evaluator, [count], lanes, lowest, larger, score_keys)
        return top, reduce_vectors(evaluator, [count], lanes, zero, lambda a, b: a + b, add_weights)

    def _sum_values(
        self,
        evaluator: Evaluator,
        head: Head,
        first: Linear,
        count: Scalar,
        weights: Place,
        shares: list[Place],
    ) -> None:
        vectors = self.machine.registers // 2 // _MOST_MEMBERS
        for at in each_vector(evaluator, self.value_size, vectors * self.machine.lanes):

            def add_value(step: Scalar, totals: list[Scalar], at: Linear = at) -> list[Scalar]:
                key = evaluator.variable(step)
                # The next unit's keys, which the values of this one leave time for.
                ahead = head.key.at(first + key + _CHUNK, evaluator.in_lane(at, 0))
                prefetch(ahead, evaluator.lanes(at) or 1)
                value = head.value.at(first + key, at).load()
                own = (weights + key).load_every(_CHUNK, len(totals))
                return [fma(value, *pair) for pair in zip(own, totals, strict=True)]

            zeros = [constant(0, f32(), evaluator.lanes(at))] * len(shares)
            for share, total in zip(shares, fold(0, count, zeros, add_value), strict=True):
                (share + at).store(total)


class _Joiner(_Chunked):
    @property
    def units(self) -> list[Size]:
        return [*self.batch, self.queries]

    @property
    def grain(self) -> Size:
        return units_per_task(self.chunks * self.share_size, 1 << 15)

    def emit_unit(self, thread: Thread, unit: list[Linear]) -> None:
        evaluator, shares = thread.evaluator, self.first_share(thread.evaluator, unit)
        tops = shares + self.value_size

        def raise_top(chunk: Sequence[Linear], top: list[Scalar]) -> list[Scalar]:
            return [larger((tops + chunk[0] * self.share_size).load(), top[0])]

        (top,) = evaluator.fold([self.chunks], [constant(-inf, f32())], raise_top)
        result = self.head(evaluator, unit[:-1]).result
        for at in each_vector(evaluator, self.value_size, 4 * self.machine.lanes):

            def add_share(
                chunk: Sequence[Linear], sums: list[Scalar], at: Linear = at
            ) -> list[Scalar]:
                offset = chunk[0] * self.share_size
                own_top, weight = (tops + offset).load_every(1, 2)
                factor = softmax_weight(own_top, top)
                return [
                    fma((shares + offset + at).load(), factor, sums[0]),
                    fma(weight, factor, sums[1]),
                ]

            zeros = [constant(0, f32(), evaluator.lanes(at)), constant(0, f32())]
            total, weight = sum_nest(evaluator, [self.chunks], zeros, add_share)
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
