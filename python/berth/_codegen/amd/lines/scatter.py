"""Applies a workgroup's worth of updates at once, with the result of applying them in order.

Each thread claims a slot in LDS by a hash of its position. The earliest claimant of each slot
applies its update, and the others try again. That serves any type and any combining op, and gives
the same bits in every run, which atomics on the result would not.
"""

from collections.abc import Callable
from functools import cached_property

from mlir.dialects import arith

from ...._ir.control import counted, fold_while, when
from ...._ir.generic import Linear
from ...._ir.scalar import Scalar, constant
from ...._ir.types import i, index
from ...._sizes import ceil_div, typical
from ...serial import Scatter
from ..base import Alternative, next_power_of_two
from ..workgroup import Workgroup
from .base import LineEmitter

_SLOT_BITS = 13
_GOLDEN_RATIO = 0x9E3779B1  # of 2**32: multiplying by it spreads neighbours evenly
_MOST_LINES = 16  # side by side in a workgroup, so that its accesses coalesce


class ScatterEmitter(LineEmitter[Scatter]):
    name = "scatter"

    @cached_property
    def _side_by_side(self) -> int:
        per_unit = ceil_div(max(typical(self.lines.pieces), 1), self.target.card.units)
        return min(next_power_of_two(int(per_unit)), _MOST_LINES)

    def alternatives(self) -> list[Alternative]:
        workgroups = ceil_div(self.lines.pieces, self._side_by_side)
        return [Alternative(workgroups, self.threads, self.emit_group)]

    def emit_group(self, group: Workgroup) -> None:
        scatter, evaluator, across = self.kernel, group.evaluator, self._side_by_side
        number, count = group.id * across + group.thread % across, self.lines.pieces
        line = self.line(group, number.minimum(count - 1))
        extents = [scatter.shape[dim] for dim in scatter.serial]
        claims = _Claims(group)
        with counted(0, scatter.length, group.size // across) as first:
            step = first.unsigned() + group.thread / across
            at = evaluator.unflatten(step.minimum(scatter.length - 1), extents)
            target, update = scatter.update(evaluator, scatter.position(line, *at))
            exists = (step < scatter.length) & (number < count)
            claims.in_turn(target, exists, lambda: scatter.apply(evaluator, target, update))


class _Claims:
    def __init__(self, group: Workgroup) -> None:
        self._group = group
        self._owners, self._unfinished = (
            group.shared(1 << _SLOT_BITS, i(32)),
            group.shared(1, i(32)),
        )

    def in_turn(self, key: Scalar, is_wanted: Scalar, act: Callable[[], None]) -> None:
        """Each thread that wants to acts once, after all earlier threads that have the same key."""
        group, owners, unfinished = self._group, self._owners, self._unfinished
        hashed = key.cast(i(32), signed=False) * _GOLDEN_RATIO >> 32 - _SLOT_BITS
        slot = group.evaluator.variable(hashed.cast(index(), signed=False))
        own = group.thread.cast(i(32))

        def take_turn(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
            (waits,) = carried
            with when(waits):
                owners.store(slot, constant(group.size, i(32)))
            group.barrier()
            with when(group.thread.eq(0)):
                unfinished.store(Linear(), constant(0, i(32)))
            with when(waits):
                group.update_shared(arith.AtomicRMWKind.minu, owners, slot, own)
            group.barrier()
            acts = waits & owners.load(slot).eq(own)
            with when(acts):
                act()
            with when(still_waits := waits & ~acts):
                unfinished.store(Linear(), constant(1, i(32)))
            group.global_barrier()
            return unfinished.load(Linear()).ne(0), [still_waits]

        fold_while([is_wanted], take_turn)
