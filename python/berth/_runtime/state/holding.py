"""What a state holds at one moment. It is replaced whole, so a failed run changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..device_tensor import Resident
from ..plan import Growing
from .store import Contents, Store, with_rows


class Tie:
    """The pairs that a variant extends in place. Runs give it the same tensors at every length."""

    def __init__(
        self, growing: Growing, stores: Mapping[str, Store], contents: Mapping[str, Contents]
    ) -> None:
        self.growing, self._stores = growing, stores
        self._contents = {name: (contents[name], axis) for name, _, axis in growing}
        self.inputs = {name: self.contents(name, 0).tensor for name in self._contents}
        self.outputs: dict[str, Resident] = {
            output: stores[name].tensor(contents[name].tensor.address, contents[name].room)
            for name, output, _ in growing
        }

    def contents(self, name: str, rows: int) -> Contents:
        held, axis = self._contents[name]
        shape = with_rows(held.room, axis, rows)
        return Contents(self._stores[name].tensor(held.tensor.address, shape), held.room)


@dataclass(frozen=True, slots=True)
class Holding:
    loose: Mapping[str, Contents]  # by input
    tie: Tie | None = None  # of all other pairs
    rows: int = 0  # in each of those

    def untied(self) -> "Holding":
        if not self.tie:
            return self
        tied = {name: self.tie.contents(name, self.rows) for name in self.tie.inputs}
        return Holding({**self.loose, **tied})
