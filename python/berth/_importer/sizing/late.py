"""Keeps the dims that get their values during the run, while a model is imported.

A model may be imported several times, and a dim must be the same one each time, or the forms and
guards that were found for it would be lost. So each is known by the place that makes it.
"""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from ..._sizes import Axis, Dimension, Dims, Late, Polynomial, Size, named, names_in
from ..faults import Sources
from .equations import origins

LEAST = -(2**63)
NodePlace = tuple[Hashable, ...]


class Expected(NamedTuple):
    """What is known of a number before the run."""

    min: int = LEAST
    max: int | None = None
    typical: int = 128


class LateDims:
    def __init__(self, dims: Dims) -> None:
        self._dims = dims
        self.place: NodePlace = ()  # the node at hand, after the nodes, branches and trips over it
        self.counters: tuple[Polynomial, ...] = ()  # of the loops around it
        self.rests_on: Sources = frozenset()  # what that node's operands rest on
        self.fixable: frozenset[str] = frozenset()  # inputs whose values a variant may fix
        self.flags: frozenset[str] = frozenset()  # those of them that are bools
        self.notes: dict[NodePlace, Any] = {}  # what a node has learnt, for the next import
        self.boxes = count()
        self._block: NodePlace = ()
        self._made: dict[tuple[NodePlace, NodePlace], list[str]] = {}
        self._sources: dict[str, Sources] = {}
        self._visible: ChainMap[NodePlace, list[str]] = ChainMap()

    def start_import(self, fixable: frozenset[str], flags: frozenset[str]) -> None:
        self.fixable, self.flags = fixable, flags
        self._visible, self.boxes = ChainMap(), count()

    def saved(self) -> tuple[Any, ...]:
        return dict(self._made), dict(self.notes)

    def restore(self, saved: tuple[Any, ...]) -> None:
        self._made, self.notes = map(dict, saved)

    @contextmanager
    def within(self, part: Hashable) -> Iterator[None]:
        outer = self.place, self.rests_on
        self.place = (*self.place, part)
        try:
            yield
        finally:
            self.place, self.rests_on = outer

    @contextmanager
    def in_block(self, part: Hashable) -> Iterator[None]:
        """For a branch or a loop's body. What is measured in there has no value outside."""
        outer = self._block, self._visible, self.counters
        with self.within(part):
            self._block, self._visible = self.place, self._visible.new_child()
            try:
                yield
            finally:
                self._block, self._visible, self.counters = outer

    def find(self, place: NodePlace) -> list[str] | None:
        """The dims that the place has made, if they have values here."""
        return self._visible.get(place)

    def add(
        self,
        place: NodePlace,
        stem: str,
        expected: Sequence[Expected],
        node: str,
        sources: Sources,
    ) -> list[str]:
        """The dims of one stage, which begins here."""
        dims, key = self._dims, (self._block, place)
        if len(self._made.get(key, ())) != len(expected):
            stage, self._made[key] = Late(dims.last_stage + 1), []
            for each in expected:
                self._made[key].append(name := dims.unused_name(stem))
                dims.add(Dimension(name, stage, *each, label=node))
        names = self._visible[place] = self._made[key]
        self._sources.update(dict.fromkeys(names, sources))
        return names

    def are_visible(self, *sizes: Size) -> bool:
        visible = (named(name) for names in self._visible.values() for name in names)
        return self._dims.stages_in(*sizes) <= self._dims.stages_in(*visible)

    def traced(self, sources: Sources) -> Sources:
        """With what each late dim rests on in its place. Only counters stay."""
        found: set[str | Polynomial] = set()
        pending, seen = list(sources), set()
        while pending:
            if (source := pending.pop()) in seen:
                continue
            seen.add(source)
            if isinstance(source, str) or not self._dims.stage_of(source):
                found.add(source)
                continue
            for name in origins(self._dims, source):
                dimension = self._dims.dimensions[name]
                if isinstance(dimension.source, Axis) or named(name) in set(self.counters):
                    found.add(named(name))
                pending += self._sources.get(name, ())
        return frozenset(found)

    def may_be_fixed(self, size: Size) -> bool:
        """Whether some variant, or an unrolled loop, could know the size."""
        sources = self.traced(frozenset(map(named, names_in(size))))
        return {source for source in sources if isinstance(source, str)} <= self.fixable


def with_stages(dims: Dims, stages: Sequence[Sequence[str]]) -> Dims:
    """Numbers the stages in this order, and drops those that only an earlier import had."""
    numbers = {name: number for number, names in enumerate(stages, 1) for name in names}
    kept = Dims()

    def is_known(size: Size) -> bool:
        return all(name in kept.dimensions for name in names_in(size))

    for name, dimension in dims.dimensions.items():
        source = dimension.source
        if name in numbers:
            kept.add(replace(dimension, source=Late(numbers[name])))
        elif isinstance(source, Axis) or (not isinstance(source, Late) and is_known(source)):
            kept.add(dimension)
    return Dims(kept.dimensions.values(), (guard for guard in dims.guards if is_known(guard.size)))
