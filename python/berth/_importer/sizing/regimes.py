"""From a regime to the dims of its variant, and to the regimes that the variant leaves out."""

import keyword
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ..._sizes import (
    Axis,
    Dimension,
    Dims,
    OpenAxis,
    Regime,
    Shape,
    Size,
    evaluate,
    named,
    names_in,
)
from .example import made_up_size
from .solver import Solver

_FUNCTIONS = ("floordiv", "min", "max", "scale")
_LONGEST_NAME = 40
# More inputs of one declared shape than this, such as a cache's layers, always share their dims.
_LARGEST_SPLIT_FAMILY = 6


class InputShapes:
    """The shapes of a variant's inputs. `regime.shapes` has them in their order."""

    def __init__(self, regime: Regime) -> None:
        self._regime, self._dims = regime, Dims()
        self._shared: dict[object, Size] = {}
        self._families = Counter(map(tuple, regime.shapes.values()))
        self._spared: set[str] = set()
        self._repeated: set[str] = set()
        self._shapes = {
            name: tuple(self._size(name, Axis(number, axis)) for axis in range(len(shape)))
            for number, (name, shape) in enumerate(regime.shapes.items())
        }
        self.solver = Solver(
            self._dims,
            is_real=regime.example is not None,
            is_general=regime.is_general,
            may_pin=regime.may_pin,
            spared=self._spared,
            shared=() if regime.is_general else self._repeated,
        )

    @property
    def shapes(self) -> dict[str, Shape]:
        """In their latest forms."""
        return {name: tuple(map(self.solver.settled, s)) for name, s in self._shapes.items()}

    def others(self) -> tuple[Regime, ...]:
        """Those for the sizes that the variant's optional guards leave out."""
        regime, solver = self._regime, self.solver
        is_narrow = not regime.is_general and (self._repeated or solver.needs_general_variant())
        others = [replace(regime, is_general=True)] if is_narrow else []
        for values in solver.other_examples():
            # With an empty input little is left to do, so simple forms would buy nothing.
            example = self._example(values)
            is_general = regime.is_general or any(0 in shape for shape in example.values())
            if (other := replace(regime, example=example, is_general=is_general)) not in others:
                others.append(other)
        return tuple(others)

    def _example(self, values: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(evaluate(size, values) for size in shape)
            for name, shape in self._shapes.items()
        }

    def _size(self, name: str, place: Axis) -> Size:
        regime, shape = self._regime, self._regime.shapes[name]
        axis = shape[place.axis]
        if not isinstance(axis, OpenAxis):
            return int(axis)
        if axis.min == axis.max:
            return axis.min
        real = regime.example[name][place.axis] if regime.example else -1
        key = (tuple(shape), place.axis, real) if regime.is_general else (axis, real)
        if key in self._shared:
            self._repeated.update(names_in(self._shared[key]))
            return self._shared[key]
        size = real if real >= 0 else axis.typical
        if size is None:
            size = made_up_size(name, axis.name or "", len(shape), place.axis)
            size = max(axis.min, size if axis.max is None else min(size, axis.max))
        label = axis.name or f"{name}[{place.axis}]"
        dimension = Dimension(self._identifier(label), place, axis.min, axis.max, size, label)
        self._dims.add(dimension)
        if axis.typical is not None:
            self._spared.add(dimension.name)
        is_split = regime.is_general and self._families[tuple(shape)] <= _LARGEST_SPLIT_FAMILY
        if axis.name and not is_split:
            self._shared[key] = named(dimension.name)
        return named(dimension.name)

    def _identifier(self, label: str) -> str:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", label))[:_LONGEST_NAME]
        is_usable = name.isidentifier() and not keyword.iskeyword(name) and name not in _FUNCTIONS
        return self._dims.unused_name(name if is_usable else f"d{name}")
