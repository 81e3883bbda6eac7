"""What one variant is compiled for."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class OpenAxis:
    """An input's axis whose size each run gives. `name` is the model's, and only a hint."""

    name: str | None = None
    min: int = 0
    max: int | None = None
    typical: int | None = None


@dataclass(frozen=True)
class Regime:
    """`shapes` has every input that will be fed.

    Where the importer must choose, it chooses what serves `example`, or else sizes of its own.
    """

    shapes: Mapping[str, tuple[int | OpenAxis, ...]]
    example: Mapping[str, tuple[int, ...]] | None = None
    # Whether to build what serves all sizes even where a guard would give simpler code.
    is_general: bool = False
    # Whether an op that can't take an open size may fix it. If not, it raises `SizesNeeded`.
    may_pin: bool = True

    @property
    def shares_names(self) -> bool:
        """Whether it is a usual regime that takes some axes for equal, going by their names."""
        axes = (axis for shape in self.shapes.values() for axis in shape)
        named = [axis for axis in axes if isinstance(axis, OpenAxis) and axis.name]
        return len(set(named)) < len(named) and not self.is_general and self.example is None
