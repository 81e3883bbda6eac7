"""Checks that allocations which are live together never share bytes of the arena."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from mlir.dialects import func

from berth._ir import ops
from berth._ir.arena import ARENA_BYTES, PLANNED, is_placed
from berth._ir.layout import Layout
from berth._plan import ALIGNMENT
from berth._sizes import active_dims, known

from ..._support import PassError
from .addresses import has_gaps
from .replay import ReplayedBuffer


def _allocations(buffers: Sequence[ReplayedBuffer]) -> list[ReplayedBuffer]:
    return [buffer for buffer in buffers if isinstance(buffer.origin, ops.AllocOp)]


def _slot(buffer: ReplayedBuffer) -> int | None:
    return None if buffer.origin.slot is None else buffer.origin.slot.value


def _stage(buffer: ReplayedBuffer) -> int:
    return active_dims().stage_of(buffer.nbytes)


def is_planned(function: func.FuncOp, buffers: Sequence[ReplayedBuffer]) -> bool:
    """One placed allocation is enough, so a lost attribute turns no check off."""
    return any(name in function.attributes for name in (ARENA_BYTES, PLANNED)) or any(
        is_placed(buffer.origin) for buffer in _allocations(buffers)
    )


def check_arena(function: func.FuncOp, buffers: Sequence[ReplayedBuffer]) -> None:
    allocations = _allocations(buffers)
    used = [buffer for buffer in allocations if buffer.uses and buffer.nbytes != 0]
    if any(_slot(buffer) is not None for buffer in allocations):
        _check_slots(allocations, used)
    else:
        _check_offsets(function, used)


def _births_and_deaths(buffers: Sequence[ReplayedBuffer]) -> Iterator[tuple[bool, ReplayedBuffer]]:
    """In order of time, with True for a birth. One command's buffers are all live at once."""
    events = [(buffer.uses[0][0], False, buffer) for buffer in buffers]
    events += [(buffer.uses[-1][0], True, buffer) for buffer in buffers]
    return ((not dies, buffer) for _, dies, buffer in sorted(events, key=lambda event: event[:2]))


def _clash(born: ReplayedBuffer, live: ReplayedBuffer, message: str) -> PassError:
    return PassError(born.uses[0][1], message, [(live.uses[-1][1], "still used here")])


def _check_offsets(function: func.FuncOp, used: Sequence[ReplayedBuffer]) -> None:
    attributes = function.attributes
    arena_bytes = attributes[ARENA_BYTES].value if ARENA_BYTES in attributes else None
    for buffer in used:
        alloc = buffer.origin
        if not isinstance(buffer.nbytes, int):
            raise PassError(alloc, "has an open size, so it needs a slot and not an offset")
        if alloc.offset is None or alloc.offset.value % ALIGNMENT:
            raise PassError(alloc, f"needs an offset that is a multiple of {ALIGNMENT}")
        if arena_bytes is not None and alloc.offset.value + buffer.nbytes > arena_bytes:
            raise PassError(alloc, f"reaches outside the arena of {arena_bytes} bytes")
    live: list[tuple[int, ReplayedBuffer]] = []  # sorted by offset
    for is_born, buffer in _births_and_deaths(used):
        offset = buffer.origin.offset.value
        place = bisect_left(live, offset, key=lambda entry: entry[0])
        if not is_born:
            del live[place]
            continue
        for start, other in live[max(place - 1, 0) : place + 1]:
            if start < offset + buffer.nbytes and offset < start + other.nbytes:
                message = f"writes a buffer at offset {offset} that overlaps a live one at {start}"
                raise _clash(buffer, other, message)
        live.insert(place, (offset, buffer))


def _check_slots(allocations: Sequence[ReplayedBuffer], used: Sequence[ReplayedBuffer]) -> None:
    """Two buffers are apart at every size if a chain of `above` leads from one to the other."""
    by_slot: dict[int, ReplayedBuffer] = {}
    for buffer in allocations:
        if (slot := _slot(buffer)) is not None and by_slot.setdefault(slot, buffer) is not buffer:
            note = (by_slot[slot].origin, "the other one")
            raise PassError(buffer.origin, f"shares slot {slot} with another allocation", [note])
        if has_gaps(Layout.of(buffer.origin.result)) and not known(buffer.nbytes >= 0):
            raise PassError(buffer.origin, f"spans {buffer.nbytes} bytes, which may be negative")
    for buffer in used:
        if _slot(buffer) is None:
            raise PassError(buffer.origin, "needs a slot, as the other allocations have one")
    ordered = [by_slot[slot] for slot in sorted(by_slot)]
    bits = {buffer: 1 << number for number, buffer in enumerate(ordered)}
    below, above = dict.fromkeys(ordered, 0), dict.fromkeys(ordered, 0)  # sets of those bits
    pairs = [(buffer, lower) for buffer in ordered for lower in _supports(buffer, by_slot)]
    for higher, lower in pairs:
        below[higher] |= below[lower] | bits[lower]
    for higher, lower in reversed(pairs):
        above[lower] |= above[higher] | bits[higher]
    arenas: Counter[int] = Counter()  # the buffers of each stage, which has memory of its own
    for buffer in ordered:
        arenas[_stage(buffer)] |= bits[buffer]
    live = 0
    for is_born, buffer in _births_and_deaths(used):
        if is_born and (
            unrelated := live & arenas[_stage(buffer)] & ~(below[buffer] | above[buffer])
        ):
            other = ordered[unrelated.bit_length() - 1]
            message = (
                f"writes a buffer in slot {_slot(buffer)} that may overlap a live one in slot "
                f"{_slot(other)}: neither lies above the other"
            )
            raise _clash(buffer, other, message)
        live ^= bits[buffer]


def _supports(
    buffer: ReplayedBuffer, by_slot: dict[int, ReplayedBuffer]
) -> Iterator[ReplayedBuffer]:
    """The allocations that it names in `above`."""
    for slot in buffer.origin.above or ():
        if slot not in by_slot or slot >= buffer.origin.slot.value:
            raise PassError(buffer.origin, f"lies above {slot}, which is not a lower slot")
        if _stage(by_slot[slot]) != _stage(buffer):
            raise PassError(buffer.origin, f"lies above {slot}, which is in another stage's arena")
        yield by_slot[slot]
