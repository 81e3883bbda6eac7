"""A product's loop over `k`.

Each step starts the loads of a later step's blocks, multiplies those that it has, and then lands
the next ones. A short loop is unrolled, so that the loads of several steps are in flight at once.
"""

from collections import deque
from collections.abc import Callable, Sequence

from mlir import ir

from ..._ir.control import as_index, fold, update_if
from ..._ir.scalar import Scalar
from ..._sizes import known
from ..long_sums import BLOCK_TERMS, f64
from .supplies import Load, Supply
from .tiling import Tiling
from .workgroup import Workgroup, scheduled_apart

_Held = list[list[Scalar]]  # what each supply keeps in registers
_Work = Callable[[], None]

# Factors of 16 bits have errors that hide those of a longer block.
_NARROW_BLOCK_TERMS = 16 * BLOCK_TERMS


def _rest() -> None:
    pass


class DepthLoop:
    def __init__(
        self,
        group: Workgroup,
        tiling: Tiling,
        first_step: Scalar,
        supplies: Sequence[Supply],
        total_type: ir.Type,
    ) -> None:
        self._group, self._tiling, self._core = group, tiling, tiling.problem.core
        self._first_step, self._supplies = first_step, supplies
        self._zeros = [self._core.zeros(total_type)] * (tiling.tiles[0] * tiling.tiles[1])

    def totals(self, after_first_fetch: _Work, after_last_fetch: _Work) -> list[Scalar]:
        """A vector for each of the wave's tiles. The second callback may be left out."""
        tiling = self._tiling
        if tiling.ahead > 1 or tiling.stages == 1:
            return self._unrolled(after_first_fetch, after_last_fetch)
        if known(tiling.steps > 0):
            return self._rolled(after_first_fetch, after_last_fetch)
        after_first_fetch()
        return update_if(
            as_index(tiling.steps) > 0, self._zeros, lambda: self._rolled(_rest, _rest)
        )

    def _unrolled(self, after_first_fetch: _Work, after_last_fetch: _Work) -> list[Scalar]:
        steps, totals = int(self._tiling.steps), self._zeros
        pending: deque[list[list[Load]]] = deque()

        def start(step: int) -> None:
            if step < steps:
                pending.append(self._fetch(step))
            if step == steps - 1:
                after_last_fetch()

        with scheduled_apart():
            for step in range(self._tiling.ahead):
                start(step)
        after_first_fetch()
        for step in range(steps):
            stage = as_index(step % 2).unsigned()
            held = self._land(pending.popleft(), stage)
            start(step + self._tiling.ahead)
            with scheduled_apart():
                totals = self._multiply(totals, held, stage)
        return totals

    def _rolled(self, after_first_fetch: _Work, after_last_fetch: _Work) -> list[Scalar]:
        tiling, count = self._tiling, len(self._zeros)
        loads = self._fetch(0)
        after_first_fetch()
        held = self._land(loads, as_index(0).unsigned())
        wide = [zero.cast(f64()) for zero in self._zeros] if tiling.problem.has_wide_totals else []
        first, second = count + len(wide), count + len(wide) + len(held[0])

        def advance(counter: Scalar, carried: list[Scalar]) -> list[Scalar]:
            step, held = counter.unsigned(), [carried[first:second], carried[second:]]
            loads = self._fetch(step + 1)
            with scheduled_apart():
                sums = self._multiply(carried[:count], held, step % 2) + carried[count:first]
            if wide:
                sums = update_if(self._ends_block(step), sums, lambda: self._end_block(sums))
            held = self._land(loads, (step + 1) % 2)
            return sums + held[0] + held[1]

        carried = fold(0, tiling.steps - 1, self._zeros + wide + held[0] + held[1], advance)
        after_last_fetch()
        held, stage = [carried[first:second], carried[second:]], as_index((tiling.steps - 1) % 2)
        totals = self._multiply(carried[:count], held, stage)
        if not wide:
            return totals
        sums = self._end_block(totals + carried[count:first])
        return [total.cast(totals[0].element) for total in sums[count:]]

    def _ends_block(self, step: Scalar) -> Scalar:
        terms = BLOCK_TERMS if self._core.run == self._core.total_run else _NARROW_BLOCK_TERMS
        return ((step + 1) % max(terms // (self._tiling.depth * self._core.run), 1)).eq(0)

    def _end_block(self, sums: list[Scalar]) -> list[Scalar]:
        """Moves the core's totals into the wide ones, which follow them in the list."""
        count = len(self._zeros)
        pairs = zip(sums[:count], sums[count:], strict=True)
        return self._zeros + [wide + block.cast(f64()) for block, wide in pairs]

    def _fetch(self, step: Scalar | int) -> list[list[Load]]:
        return [supply.fetch(self._first_step + step) for supply in self._supplies]

    def _land(self, loads: list[list[Load]], stage: Scalar) -> _Held:
        pairs = zip(self._supplies, loads, strict=True)
        held = [supply.land(each, stage) for supply, each in pairs]
        self._group.barrier()
        return held

    def _multiply(self, totals: list[Scalar], held: _Held, stage: Scalar) -> list[Scalar]:
        tiling, core = self._tiling, self._core

        def core_step(first: Scalar | int, totals: list[Scalar]) -> list[Scalar]:
            first = first if isinstance(first, int) else first.unsigned()
            a, b = (
                [supply.chunks(kept, stage, first, tile) for tile in range(count)]
                for supply, kept, count in zip(self._supplies, held, tiling.tiles, strict=True)
            )
            return [
                core.multiply(a[number % len(a)], b[number // len(a)], total)
                for number, total in enumerate(totals)
            ]

        if not core.reads_once:
            # One step of such a core is already hundreds of instructions.
            return fold(0, tiling.depth, totals, core_step, core.step)
        for first in range(0, tiling.depth, core.step):
            totals = core_step(first, totals)
        return totals
