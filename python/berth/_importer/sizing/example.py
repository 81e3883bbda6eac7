"""The sizes by which the importer chooses: it makes them up, and moves them past its guards."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ..._sizes import Axis, Dims, Guard, Late, Size, evaluate
from .equations import origins

Example = dict[str, int]

_BATCH, _CHANNELS, _TOKENS, _PIXELS, _VOXELS, _SAMPLES = 1, 3, 128, 224, 32, 16_000
_BY_NAME = {
    r"batch|^(n|b|bs)$": _BATCH,
    r"channel": _CHANNELS,
    r"height|width|^[hw]$": _PIXELS,
    r"seq|len|token|frame|time|past|cache": _TOKENS,
}
_AUDIO = re.compile(r"audio|wav|samples|input_values", re.IGNORECASE)
_NEARBY = 64  # sizes that are tried on each side of a guess


def made_up_size(input_name: str, axis_name: str, rank: int, axis: int) -> int:
    """What such an axis usually has."""
    if 0 < axis == rank - 1 <= 2 and _AUDIO.search(f"{input_name} {axis_name}"):
        return _SAMPLES
    for pattern, size in _BY_NAME.items():
        if re.search(pattern, axis_name, re.IGNORECASE):
            return size
    if rank > 1 and not axis:
        return _BATCH
    if rank < 4:
        return _TOKENS
    return _CHANNELS if axis == 1 else _PIXELS if rank == 4 else _VOXELS


class ExampleSearch:
    """Looks for sizes near the typical ones that pass some guards.

    `forms` has the dims that follow from others. The `spared` ones are the last to be moved.
    Only the dims with one `kind` of source are moved.
    """

    def __init__(
        self,
        dims: Dims,
        forms: Mapping[str, Size],
        spared: Collection[str],
        kind: type[Axis | Late] = Axis,
    ) -> None:
        self._dims, self._spared = dims, spared
        self._inputs = {n: d for n, d in dims.dimensions.items() if isinstance(d.source, kind)}
        self._forms = {name: form for name, form in forms.items() if name in self._inputs}

    def passing(self, guard: Guard, earlier: Sequence[Guard], least: int) -> Example | None:
        """Moves dims of `guard`, each to `least` or more."""
        for moved, others in self._moves(self._movable(guard.size), earlier):

            def at(size: int, moved: Sequence[str] = moved, others: Example = others) -> Example:
                return self._completed(others | dict.fromkeys(moved, size))

            start = self._inputs[moved[0]].typical
            for size in dict.fromkeys(_guesses(start, guard.size, at)):
                if size < least or not guard.holds(values := at(size)):
                    continue
                if self._in_range(values) and all(each.holds(values) for each in earlier):
                    return values
        return None

    def _moves(
        self, names: list[str], earlier: Sequence[Guard]
    ) -> Iterator[tuple[Sequence[str], Example]]:
        """Dims that take one size together, and the sizes of some others. The smallest first."""
        yield from (([name], {}) for name in names)
        if len(names) > 1:
            yield from ((names[:count], {}) for count in range(2, len(names) + 1))
            yield from (([name], dict.fromkeys(names, 1)) for name in names)
        linked = dict.fromkeys(names)  # an earlier guard may hold only if its dims follow
        for guard in earlier:
            if not linked.keys().isdisjoint(own := self._movable(guard.size)):
                linked |= dict.fromkeys(own)
        if len(linked) > len(names):
            yield list(linked), {}

    def _movable(self, size: Size) -> list[str]:
        names = origins(self._dims, size)
        for name in names & self._forms.keys():
            names = names | origins(self._dims, self._forms[name])
        ordered = [name for name in reversed(self._inputs) if name in names]
        return sorted(ordered, key=lambda name: name in self._spared)

    def _completed(self, chosen: Example) -> Example:
        values = self._dims.values(chosen)
        for _ in self._forms:  # a form may rest on a derived dim, and that on another form
            solved = {name: evaluate(form, values) for name, form in self._forms.items()}
            if all(values[name] == size for name, size in solved.items()):
                break
            values = self._dims.values(chosen | solved)
        return values

    def _in_range(self, values: Example) -> bool:
        return all(
            d.min <= values[name] and (d.max is None or values[name] <= d.max)
            for name, d in self._inputs.items()
        )


def _guesses(start: int, size: Size, at: Callable[[int], Example]) -> Iterator[int]:
    """Sizes for one dim at which `size` may reach 0, the likeliest first."""
    here, further = (evaluate(size, at(n)) for n in (start, 2 * start + _NEARBY))
    root = start - here * (start + _NEARBY) // (further - here) if further != here else start
    for middle in (root, start):
        yield from (middle + sign * step for step in range(_NEARBY) for sign in (1, -1))
    yield from range(_NEARBY)
    yield from (start << shift for shift in range(1, 8))
