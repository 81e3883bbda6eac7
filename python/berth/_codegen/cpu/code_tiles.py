"""Register tiles that multiply a few staged rows with one block of a panel of packed codes.

A *word* is four bytes of one column's codes, and a vector holds one word of each of its columns.
A staged block of a row is ordered by part and then by byte, so the four codes that one shift and
one mask take out of a word meet four neighbours.

A block's vectors are dealt to up to eight *streams*, which lie far apart. A core that reads that
many at once gets half as much again from DRAM as it gets from one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from math import gcd
from operator import add

from mlir.dialects import llvm, math

from ..._ir.generic import Linear
from ..._ir.quantized import Dequantization
from ..._ir.scalar import Scalar, constant, fma, select, shaped
from ..._ir.types import f32, i
from ..._sizes import Size, ceil_div
from ..._tiles import Digit
from .dots import Dot, reinterpret
from .loops import rolled_fold, unrolled_fold
from .machine import VNNI, Machine
from .place import Place
from .prefetch import prefetch
from .scratch import Scratch
from .vectors import each_vector, reduce_vectors

WORD_BYTES = 4
VECTORS = 2  # of a panel. A narrow one deals a small matrix evenly to the threads
AHEAD_VECTORS = 8  # that are prefetched in each stream
_STREAM_WORDS = 4
_MULTIPLY_BYTES = {
    16: "llvm.x86.ssse3.pmadd.ub.sw.128",
    32: "llvm.x86.avx2.pmadd.ub.sw",
    64: "llvm.x86.avx512.pmaddubs.w.512",
}
_TWO_TO_23 = 0x4B000000  # the f32 whose lowest bit counts 1

# From the number of a word, its vectors and the sums so far, the next sums.
_WordStep = Callable[[Linear, list[Scalar], list[Scalar]], list[Scalar]]


class CodeTile(ABC):
    """A *slot* numbers one block of one staged row."""

    extension: str | None = None

    def __init__(self, machine: Machine, weight: Dequantization) -> None:
        self.machine, self.weight, self.lanes = machine, weight, machine.lanes
        self.words = weight.block_bytes // WORD_BYTES
        self.height = machine.registers // 4
        self.mask = (1 << weight.bits) - 1
        self.panels = int(ceil_div(weight.columns, VECTORS * self.lanes))
        # A *turn* takes one vector from each stream.
        self.turn_words = gcd(self.words, _STREAM_WORDS)
        self.turns = self.words // self.turn_words
        self.block_stride = self.turns * machine.vector_bytes
        self.stream_bytes = self.panels * weight.blocks * self.block_stride

    @property
    def code_digits(self) -> list[Digit]:
        return [
            Digit(2, WORD_BYTES, self.turn_words),
            Digit(0, self.lanes, VECTORS),
            Digit(0, VECTORS * self.lanes, self.panels),
            Digit(1, 1, self.weight.blocks),
            Digit(2, self.turn_words * WORD_BYTES, self.turns),
            Digit(0, 1, self.lanes),
            Digit(2, 1, WORD_BYTES),
        ]

    def start_streams(self, codes: Place) -> None:
        """Asks for what the loads of a panel's first blocks come too late to ask for."""
        with codes.buffer.variables.loops(self.turn_words * VECTORS) as (stream,):
            prefetch(codes + stream * self.stream_bytes, AHEAD_VECTORS * self.machine.vector_bytes)

    @abstractmethod
    def scratch_sizes(self, slots: Size) -> dict[str, Size]: ...

    @abstractmethod
    def stage(self, scratch: Scratch, slot: Linear, source: Place, strides: Sequence[Size]) -> None:
        """Stages a block of the left-hand side, whose bytes and parts have these strides."""

    @abstractmethod
    def multiply(
        self, scratch: Scratch, slots: Sequence[Linear], codes: Place, zeros: Sequence[Scalar]
    ) -> list[Scalar]:
        """The block's sums before the weights' scales, by row and vector, as f32."""

    def _load_words(self, codes: Place, turn: Linear, word: Linear) -> list[Scalar]:
        """Of that word within the turn."""
        size, stride = self.machine.vector_bytes, self.stream_bytes
        first = codes + turn * size + word * (VECTORS * stride)
        for vector in range(VECTORS):
            prefetch(first + (vector * stride + AHEAD_VECTORS * size), 1)
        loaded = (first + codes.buffer.variables.lane(size)).load_every(stride, VECTORS)
        return [reinterpret(each, i(32)).unsigned() for each in loaded]

    def _over_words(
        self, codes: Place, turn: Linear, totals: list[Scalar], step: _WordStep
    ) -> list[Scalar]:
        def one_word(number: Scalar, totals: list[Scalar]) -> list[Scalar]:
            word = codes.buffer.variables.variable(number, self.turn_words)
            return step(turn * self.turn_words + word, self._load_words(codes, turn, word), totals)

        is_tight = not self.extension and 2 * len(totals) >= self.machine.registers
        return (rolled_fold if is_tight else unrolled_fold)(self.turn_words, totals, one_word)


class FloatTile(CodeTile):
    """Turns each code into a float, once for all rows of the tile."""

    def scratch_sizes(self, slots: Size) -> dict[str, Size]:
        return {"rows": slots * self.weight.block_size}

    def stage(self, scratch: Scratch, slot: Linear, source: Place, strides: Sequence[Size]) -> None:
        _copy_block(self, source, strides, scratch["rows"] + slot * self.weight.block_size)

    def multiply(
        self, scratch: Scratch, slots: Sequence[Linear], codes: Place, zeros: Sequence[Scalar]
    ) -> list[Scalar]:
        weight, count = self.weight, len(slots) * VECTORS
        rows = [scratch["rows"] + slot * weight.block_size for slot in slots]
        is_whole = has_whole_zeros(weight)
        offsets = [zero + 2.0**23 if is_whole else zero for zero in zeros]

        def centered(words: Scalar, shift: Scalar, offset: Scalar) -> Scalar:
            code = words >> shift & self.mask
            return ((code | _TWO_TO_23).bitcast(f32()) if is_whole else code.cast(f32())) - offset

        def add_word(word: Linear, words: list[Scalar], totals: list[Scalar]) -> list[Scalar]:
            def add_code(number: Scalar, totals: list[Scalar]) -> list[Scalar]:
                number, variables = number.unsigned(), codes.buffer.variables
                shift = (number * weight.bits).cast(i(32), signed=False)
                byte = number % weight.parts * weight.block_bytes + number / weight.parts
                at = variables.variable(byte) + word * WORD_BYTES
                columns = [centered(w, shift, o) for w, o in zip(words, offsets, strict=True)]
                pairs = (((row + at).load(), column) for row in rows for column in columns)
                added = [fma(*pair, t) for pair, t in zip(pairs, totals[:count], strict=True)]
                return totals[count:] + added

            return unrolled_fold(WORD_BYTES * weight.parts, totals, add_code)

        # A low tile has too few sums to hide their latency, so two sets of them take turns.
        initial = [constant(0, f32(), self.lanes)] * count * (2 if count <= 4 else 1)
        variables = codes.buffer.variables
        totals = variables.fold(
            [self.turns, self.turn_words],
            initial,
            lambda at, t: add_word(
                at[0] * self.turn_words + at[1], self._load_words(codes, *at), t
            ),
        )
        return [reduce(add, totals[number::count]) for number in range(count)]


class ByteTile(CodeTile):
    """Rounds each block of a row to signed bytes, and multiplies those with the codes exactly.

    A sum's *shift* is what the zero point takes away: itself times the sum of the row's bytes.
    """

    @staticmethod
    def applies(machine: Machine, weight: Dequantization) -> bool:
        """Without VNNI, products are first summed in 16 bits, which codes of eight would leave."""
        fits = weight.block_size * 255 * 127 < 2**27 and (
            weight.bits < 8 or VNNI in machine.extensions
        )
        return machine.is_x86 and fits and has_whole_zeros(weight)

    @cached_property
    def extension(self) -> str | None:  # type: ignore[override]
        return VNNI if VNNI in self.machine.extensions else None

    def scratch_sizes(self, slots: Size) -> dict[str, Size]:
        size = self.weight.block_size
        return {"block": size, "rows": slots * (size // 4), "steps": slots, "offsets": slots}

    def stage(self, scratch: Scratch, slot: Linear, source: Place, strides: Sequence[Size]) -> None:
        variables, size, block = source.buffer.variables, self.weight.block_size, scratch["block"]
        staged, zero = scratch.as_type("rows", i(8)) + slot * size, constant(0, i(32))
        _copy_block(self, source, strides, block)

        # As integers, magnitudes keep their order and NaN is the largest.
        def include(at: Sequence[Linear], top: Scalar) -> Scalar:
            return abs((block + at[0]).load()).bitcast(i(32)).maximum(top)

        top = reduce_vectors(variables, [size], self.lanes, zero, Scalar.maximum, include)
        step = top.bitcast(f32()) / 127

        def round_to_bytes(at: Sequence[Linear], total: Scalar) -> Scalar:
            steps = ((block + at[0]).load() / step).apply(math.roundeven)
            whole = select(abs(steps) <= 127, steps, 0).cast(i(32))
            (staged + at[0]).store(whole)
            return total + whole

        total = reduce_vectors(variables, [size], self.lanes, zero, add, round_to_bytes)
        shared = self.weight.zeros if isinstance(self.weight.zeros, float) else 1
        (scratch["steps"] + slot).store(step)
        (scratch.as_type("offsets", i(32)) + slot).store(total * -int(shared))

    def multiply(
        self, scratch: Scratch, slots: Sequence[Linear], codes: Place, zeros: Sequence[Scalar]
    ) -> list[Scalar]:
        weight, count = self.weight, len(slots) * VECTORS
        rows = [scratch.as_type("rows", i(32)) + slot * (weight.block_size // 4) for slot in slots]
        # A low tile keeps a set of sums for each part, and shifts those in place of the codes.
        sets = weight.parts if self.extension and count <= 4 else 1

        def add_word(word: Linear, words: list[Scalar], totals: list[Scalar]) -> list[Scalar]:
            totals, mask = list(totals), self.mask * 0x01010101
            for part in range(weight.parts):
                bit, first = part * weight.bits, part % sets * count
                columns = [w & mask << bit if sets > 1 else w >> bit & mask for w in words]
                for number, row in enumerate(rows):
                    group = (row + word + part * self.words).load().spread(self.lanes)
                    for at, column in enumerate(columns, first + number * VECTORS):
                        totals[at] = self._add(totals[at], column, group)
            return totals

        def add_turn(turn: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            if self.extension:
                return self._over_words(codes, turn[0], totals, add_word)
            # A turn's sums fit in 16 bits: at most 16 products of 15 * 127, or 32 of 3 * 127.
            narrow = [constant(0, i(16), 2 * self.lanes)] * count
            narrow, widen = self._over_words(codes, turn[0], narrow, add_word), Dot(i(16), i(32))
            return [widen.add(t, n, n.like(1)) for t, n in zip(totals, narrow, strict=True)]

        def shifts() -> list[Scalar]:
            offsets = [(scratch.as_type("offsets", i(32)) + slot).load() for slot in slots]
            if isinstance(weight.zeros, float):
                return [offset.spread(self.lanes) for offset in offsets for _ in zeros]
            return [zero.cast(i(32)) * offset for offset in offsets for zero in zeros]

        # Without VNNI the shifts come last, which leaves the registers to the narrow sums.
        initial = shifts() if self.extension else []
        initial += [constant(0, i(32), self.lanes)] * (count * sets - len(initial))
        totals, sums = codes.buffer.variables.fold([self.turns], initial, add_turn), []
        if not self.extension:
            totals = [*map(add, totals, shifts())]
        for at in range(count):
            parts = (total >> part * weight.bits for part, total in enumerate(totals[at::count]))
            step = (scratch["steps"] + slots[at // VECTORS]).load()
            sums.append(reduce(add, parts).cast(f32()) * step)
        return sums

    def _add(self, total: Scalar, codes: Scalar, group: Scalar) -> Scalar:
        if self.extension:
            return Dot.of_bytes().add(total, codes, group)
        name, result = _MULTIPLY_BYTES[self.machine.vector_bytes], shaped(i(16), 2 * self.lanes)
        factors = [reinterpret(factor, i(8)).value for factor in (codes, group)]
        return total + Scalar(llvm.CallIntrinsicOp(result, name, factors, [], []).result)


def has_whole_zeros(weight: Dequantization) -> bool:
    zeros = weight.zeros
    if isinstance(zeros, float):
        return zeros.is_integer() and 0 <= zeros <= 255
    return bool(zeros.type.element_type == i(8))


def _copy_block(tile: CodeTile, source: Place, strides: Sequence[Size], target: Place) -> None:
    size = tile.weight.block_bytes
    for byte in each_vector(source.buffer.variables, size, tile.lanes):
        for part in range(tile.weight.parts):
            element = (source + byte * strides[0] + part * strides[1]).load()
            (target + byte + part * size).store(element)
