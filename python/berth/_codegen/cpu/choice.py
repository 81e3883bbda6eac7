"""A choice between two emitters that waits for a run's sizes."""

from dataclasses import replace

from ..._ir.layout import Layout, Order, Packing
from ..._plan import Entry
from ..._sizes import Size, typical
from ..backend import Emitter


class _Alternatives(Emitter):
    """Each has an entry, whose grid is empty in the runs that the other serves."""

    def __init__(self, choice: Size, first: Emitter, second: Emitter) -> None:
        super().__init__(first.site)
        self._alternatives = [(first, choice), (second, 1 - choice)]
        first.sizes = second.sizes = self.sizes
        first.parameter_types = second.parameter_types = self.parameter_types  # type: ignore[method-assign]
        self._usual = first if typical(choice) else second
        self.name = self._usual.name  # type: ignore[misc]

    def result_order(self) -> Order | None:
        return self._usual.result_order()

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return self._usual.weight_layouts()

    def workspace_bytes(self) -> Size:
        return sum(each.workspace_bytes() * serves for each, serves in self._alternatives)

    def scratch_bytes(self) -> Size:
        return sum(each.scratch_bytes() * serves for each, serves in self._alternatives)

    def emit(self, symbol: str) -> list[Entry]:
        return [
            replace(entry, grid=(entry.grid[0] * serves, 1, 1))
            for number, (each, serves) in enumerate(self._alternatives)
            for entry in each.emit(f"{symbol}_{number}")
        ]


def either(choice: Size, first: Emitter, second: Emitter) -> Emitter:
    """`first` where `choice` is 1, and `second` where it is 0. They must want the same packings."""
    if isinstance(choice, int):
        return first if choice else second
    return _Alternatives(choice, first, second)
