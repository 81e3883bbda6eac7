"""The sizes at which a program is replayed: some chosen ones, or all at once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from mlir import ir

from berth._ir.layout import Layout
from berth._ir.views import View
from berth._sizes import HELD, RESERVED, Axis, Dims, Late, Sample, Shape, Size, names_in

from . import addresses
from .footprints import Footprint
from .places import Part
from .regions import SliceNode


class Sizing:
    """With `values` for the dims the replay is exact, and without them it is a proof."""

    def __init__(self, values: Mapping[str, int] | None, wording: str = "{}") -> None:
        self.wording = wording  # of a fault's message
        self.places: type[Part] = SliceNode if values is None else Footprint
        self.size: Callable[[Size], Size] = Sample(values).value if values else lambda size: size
        self.layout = cache(self._layout)
        self.is_nested = cache(addresses.is_nested)

    def view(self, view: View) -> View:
        return replace(view, shape=self._sizes(view.shape), starts=self._sizes(view.starts))

    def _layout(self, memref: ir.Type) -> Layout:
        stated = Layout.of(memref)
        shape, strides = self._sizes(stated.shape), self._sizes(stated.strides)
        return Layout(shape, strides, self.size(stated.offset))

    def _sizes(self, sizes: Shape) -> tuple[Size, ...]:
        return tuple(map(self.size, sizes))


def at_every_size() -> Sizing:
    return Sizing(None, "can't be proved right at every size: perhaps it {}")


def _are_possible(dims: Dims, values: Mapping[str, int]) -> bool:
    in_range = (size == dims.nearest(name, size) for name, size in values.items())
    return all(guard.holds(values) for guard in dims.guards) and all(in_range)


def sizings(dims: Dims) -> Iterator[Sizing]:
    """The exact ones come first, because they can name sizes at which the fault shows."""
    if not dims.dimensions:
        yield Sizing({})
        return
    axes = [name for name, each in dims.dimensions.items() if isinstance(each.source, Axis | Late)]
    # The least sizes are often 0, which tests little, so 1 is tried too.
    lowest = [{name: dims.nearest(name, size) for name in axes} for size in (0, 1)]
    tried = []
    for values in map(dims.values, ({}, *lowest, _with_state(dims))):
        if values not in tried and _are_possible(dims, values):
            tried.append(values)
            shown = ", ".join(f"{name}={values[name]}" for name in axes)
            yield Sizing(values, f"{{}}, at the sizes {shown}")
    yield at_every_size()


def _with_state(dims: Dims) -> dict[str, int]:
    """Typical sizes, but a state holds the rows that were fed, and has room to spare."""
    names = {each.source: name for name, each in dims.dimensions.items()}
    if HELD not in names:
        return {}
    sums = ({*names_in(source)} for source in names if not isinstance(source, Axis | Late))
    fed = {name for terms in sums if names[HELD] in terms for name in terms} - {names[HELD]}
    held = min((dims.dimensions[name].typical for name in fed), default=0)
    sizes = {name: dims.dimensions[name].typical - held for name in fed}
    return sizes | {names[HELD]: held, names[RESERVED]: sum(dims.values().values()) + 1}
