"""The memory of one pair."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ..arrays import address_of
from ..device_tensor import Resident
from ..dtypes import numpy_dtype
from ..feeds import FixedShape
from ..loaded import Venue
from ..memory_check import GUARD_BYTES, POISON, download
from ..purpose import Purpose
from .pairs import BATCH, Pair


@dataclass(frozen=True, slots=True)
class Contents:
    """A tensor in a block. It is the first rows of a dense tensor of the shape `room`."""

    tensor: Resident
    room: FixedShape


def with_rows(shape: FixedShape, axis: int, rows: int) -> FixedShape:
    return (*shape[:axis], rows, *shape[axis + 1 :])


class Store:
    """Owns a block for what the pair holds and, if runs can't extend that, one for the next."""

    def __init__(self, pair: Pair, placement: Venue, capacity: int, batch: int) -> None:
        self.pair, self._memory, self._capacity = pair, placement.memory, capacity
        self._dtype, self._role = numpy_dtype(pair.dtype), f"input {pair.input!r}"
        self._start = tuple(batch if size == BATCH else size for size in pair.start)
        # `check_memory` watches the bytes around each write.
        self._gap = GUARD_BYTES if placement.check_memory else 0
        self._blocks: dict[int, int] = {}  # their bytes, by address

    def start(self) -> Contents:
        """No rows, or else zeros. It overwrites what the pair held."""
        room = self.roomy(self._start)
        contents = self.place(self._start, room, None)
        if nbytes := contents.tensor.nbytes:
            self._memory.device.fill(contents.tensor.address, 0, nbytes)
        return contents

    def roomy(self, shape: FixedShape) -> FixedShape:
        axis = self.pair.axis
        if axis is None or axis >= len(shape):
            return shape
        return with_rows(shape, axis, max(self._capacity, shape[axis]))

    def tensor(self, address: int, shape: FixedShape) -> Resident:
        return Resident(self._role, address, shape, self._dtype, None)

    def place(self, shape: FixedShape, room: FixedShape, kept: Contents | None) -> Contents:
        """Undefined contents, in a block that is not `kept`'s. It has room to grow."""
        nbytes = prod(self.roomy(room)) * self._dtype.itemsize
        for address in [each for each in self._blocks if not kept or each != kept.tensor.address]:
            if self._blocks[address] >= nbytes:
                return Contents(self.tensor(address, shape), room)
            self._free(address)
        whole = (nbytes or 1) + 2 * self._gap
        address = self._memory.allocate(whole, Purpose.STATE) + self._gap
        self._blocks[address] = nbytes
        if self._gap:
            self._memory.device.fill(address - self._gap, POISON, whole)
        return Contents(self.tensor(address, shape), room)

    def read(self, contents: Contents) -> np.ndarray:
        """A dense copy on the host."""
        tensor, axis = contents.tensor, self.pair.axis
        if contents.room == tensor.shape or axis is None:
            data = download(self._memory.device, tensor.address, tensor.nbytes)
            return data.view(self._dtype).reshape(tensor.shape)
        array = np.empty(tensor.shape, self._dtype)
        for offset, host, nbytes in self._runs(array, contents.room, axis):
            self._memory.device.download(host, tensor.address + offset, nbytes)
        return array

    def write(self, array: np.ndarray, room: FixedShape, kept: Contents) -> Contents:
        """A copy of a dense array on the host."""
        contents = self.place(array.shape, room, kept)
        for offset, host, nbytes in self._runs(
            array, room, self.pair.axis if room != array.shape else 0
        ):
            self._memory.device.upload(contents.tensor.address + offset, host, nbytes)
        return contents

    def _runs(
        self, array: np.ndarray, room: FixedShape, axis: int | None
    ) -> list[tuple[int, int, int]]:
        """Each stretch that is dense in both: its offset in the block, host address and bytes."""
        if not array.nbytes:
            return []
        count, host = prod(array.shape[:axis]), address_of(array)
        nbytes, stride = array.nbytes // count, prod(room) * array.itemsize // count
        return [(number * stride, host + number * nbytes, nbytes) for number in range(count)]

    def laid_out(self, contents: Contents, room: FixedShape) -> Contents:
        """The same tensor within another room. It moves only if the next variant reads it so."""
        if room == contents.room:
            return contents
        if not contents.tensor.nbytes:
            return self.place(contents.tensor.shape, room, None)
        return self.write(self.read(contents), room, contents)

    def keep_only(self, kept: Contents | None) -> None:
        for address in [each for each in self._blocks if not kept or each != kept.tensor.address]:
            self._free(address)

    def _free(self, address: int) -> None:
        del self._blocks[address]
        self._memory.free(address - self._gap)
