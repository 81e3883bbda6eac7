"""What one run of a plan with late dims changes as it goes: its sizes, and its further memory."""

import ctypes
from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

from .._plan import Region, Space, evaluated
from .._sizes import Dims, Late
from .plan import Sizes

_Part = TypeVar("_Part")
# Takes the destination, the source, the bytes, and "HostToDevice" or the like. It follows the
# launches so far, and a copy to or from the host has finished when it returns.
Copy = Callable[[int, int, int, str], object]


class LateMemory(ctypes.Structure):
    """`LateBlock` of native/runtime/Run.h: a stage's arena, an output or a box."""

    _fields_ = (
        ("address", ctypes.c_uint64),
        ("capacity", ctypes.c_int64),
        ("used", ctypes.c_int64),
        ("wanted", ctypes.c_int64),
    )


class LateRun:
    """`lend(nbytes)` gives scratch, and `place_output(sizes, number)` an output's address."""

    def __init__(
        self,
        sizes: Sizes,
        further_threads: int,
        lend: Callable[[int], int],
        place_output: Callable[[Sizes, int], int],
    ) -> None:
        self.sizes, self.flat = sizes.copy(), sizes.plan.flat
        self._further_threads, self._lend, self._place_output = further_threads, lend, place_output
        self.blocks = (LateMemory * len(self.flat.blocks))()
        self._values: dict[str, int] | None = None

    def provide(self, copy: Copy) -> None:
        """Gives memory to the block that lacks some. One that grows again grows by doubling."""
        for number, block in enumerate(self.blocks):
            if block.wanted <= block.capacity:
                continue
            if (output := self.flat.block_outputs.get(number)) is not None:
                self.sizes.read_summary()
                block.address, block.capacity = self._place_output(self.sizes, output), block.wanted
                continue
            capacity = max(block.wanted, 2 * block.capacity)
            address = self._lend(capacity)
            copy(address, block.address, block.used, "DeviceToDevice")
            block.address, block.capacity = address, capacity

    def enter(self, stage: int, numbers: list[int], copy: Copy) -> None:
        """What the native interpreter does once it has the values of a stage's dims."""
        self.sizes.enter(stage, numbers)
        self._values = None
        for number in self.flat.blocks_of_stage[stage]:
            nbytes, scratch = map(self.sizes.slot, self.flat.blocks[number])
            self.blocks[number].wanted = max(nbytes + scratch * self._further_threads, 1)
        self.provide(copy)

    def further_scratch(self, stage: int) -> Region:
        """That of the threads after the first, which follows the stage's arena."""
        sizes = (
            [*map(self.sizes.slot, self.flat.blocks[n])] for n in self.flat.blocks_of_stage[stage]
        )
        nbytes, scratch = max(sizes, key=itemgetter(1))
        return Region(Space.ARENA, stage, nbytes, scratch * self._further_threads)

    def evaluated(self, part: _Part) -> _Part:
        """A part of the plan, with the sizes that it has now. This is slow."""
        if self._values is None:
            dims, slots = self.sizes.plan.variant.dims, self.flat.dim_slots
            late = {d.name: self.sizes.slot(slots[d.name]) for d in dims if type(d.source) is Late}
            self._values = Dims(dims).values(self.sizes.of_dims | late)
        return evaluated(part, self._values)
