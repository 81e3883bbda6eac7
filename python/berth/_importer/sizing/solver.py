"""Keeps a variant's dims and guards while its model is imported.

Equal sizes must have equal forms in the IR, so an equality is solved for an atom, which is replaced
from then on. What was built before has the old forms and is only a draft. The draft is finished all
the same, to find the other equalities, and then the model is imported again.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from ..._errors import SizesNeeded
from ..._sizes import (
    Atom,
    Condition,
    Dimension,
    Dims,
    Guard,
    Late,
    Polynomial,
    Size,
    equals,
    is_late,
    known,
    least,
    most,
    named,
    names_in,
    same,
    strictly,
    substitute,
    typical,
)
from ..faults import NotConstant
from .equations import divisibility, origins, solutions, with_atom_as
from .example import Example, ExampleSearch
from .late import LateDims

OTHER_SIZES = "it is compiled for other sizes"
_OTHER_DATA = "the data gives it a size for which it can't be compiled"

_ACTIVE: ContextVar["Solver"] = ContextVar("solver")


class Reformed(Exception):
    """Some sizes have new forms, so the node must be imported again."""


class NeedsGuard(Exception):
    """A node can't do without a guard, where none may be added."""


class Mode(Enum):
    CERTAIN = auto()
    CONDITIONAL = auto()  # in a branch that the data chooses, and that a run may not take
    FROZEN = auto()  # in a branch that the sizes choose


class _Decision(NamedTuple):
    """The side that was not taken, with the guards and forms that came before."""

    other: Condition
    guards: Sequence[Guard]
    forms: Mapping[str, Size]


class Solver:
    """The dims' typical sizes are the example. They pass every guard that names no late dim."""

    def __init__(
        self,
        dims: Dims | None = None,
        *,
        is_real: bool = True,
        is_general: bool = False,
        may_pin: bool = True,
        spared: Collection[str] = (),
        shared: Collection[str] = (),
    ) -> None:
        """An example that is not real may be moved, its `spared` dims last.

        The `shared` dims stand for several axes, which are only assumed to be equal.
        """
        self._shared = shared
        self.dims, self.is_general = dims or Dims(), is_general
        self._is_real, self._may_pin, self._spared = is_real, may_pin, spared
        self.node, self.mode = "", Mode.CERTAIN
        self.is_draft = False
        # The guards that stand where a general form could, and whether that has other shapes.
        self.preferred: list[tuple[Condition, bool]] = []
        self.forms: dict[str, Size] = {}  # of the atoms that have been solved for
        self.broadcasts: dict[Size, frozenset[Size]] = {}  # the sizes that each was made from
        self._derived: dict[Size, Polynomial] = {}
        self._imposed: set[Condition] = set()
        self._decisions: list[_Decision] = []
        self.late = LateDims(self.dims)

    def saved(self) -> Any:
        """What `restore` needs to undo an attempt."""
        kept = {
            n: copy(v) if isinstance(v, list | set | dict) else v for n, v in vars(self).items()
        }
        return kept | {"forms": self.forms}, self.dims.copy(), self.late.saved()

    def restore(self, saved: Any) -> None:
        vars(self).update(saved[0])
        self.dims.restore(saved[1])
        self.late.restore(saved[2])

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            with self.dims.active(), strictly():
                yield
        finally:
            _ACTIVE.reset(token)

    @contextmanager
    def in_branch(self, *, is_chosen_by_data: bool) -> Iterator[None]:
        outer = self.mode
        if outer != Mode.FROZEN:
            self.mode = Mode.CONDITIONAL if is_chosen_by_data else Mode.FROZEN
        try:
            yield
        finally:
            self.mode = outer

    def settled(self, size: Size) -> Size:
        return substitute(size, self.forms) if self.forms else size

    def derive(self, source: Size, stem: str, limit: int | None = None) -> Size:
        """A dim that stands for `source`, which is never negative, nor above `limit`."""
        if not isinstance(source, Polynomial):
            return source
        if source not in self._derived:
            name, low = self.dims.unused_name(stem), max(least(source) or 0, 0)
            high = most(source) if limit is None else limit
            dimension = Dimension(name, source, low, high, typical(source))
            self._derived[source] = self.dims.add(dimension)
        return self.settled(self._derived[source])

    def holds(self, condition: Condition) -> bool:
        """At the example."""
        value = typical(condition.size)
        return value == 0 if condition.is_equality else value >= 0

    def is_known(self, condition: Condition) -> bool:
        is_possible = self.holds(condition) or is_late(condition.size)
        return condition in self._imposed or (is_possible and known(condition))

    def state(self, guard: Guard) -> None:
        """Adds a fact of late dims that is true by construction, and that nothing may solve."""
        if not any(same(guard.size, each.size) for each in self.dims.guards):
            self.dims.add_guard(guard)

    def reach(self, condition: Condition, least: int) -> bool:
        """Whether the condition holds at the example, which is moved for it if it is made up.

        Late dims are always made up. A run may pass a condition on them that the example can't.
        """
        if self.holds(condition):
            return True
        late = is_late(condition.size)
        if (self._is_real and not late) or self.mode == Mode.FROZEN or known(condition.size < 0):
            return False
        if condition.is_equality and known(condition.size > 0):
            return False
        if (values := self._search(condition, self.dims.guards, self.forms, least)) is None:
            return late
        for name, dimension in self.dims.dimensions.items():
            self.dims.add(replace(dimension, typical=values[name]))
        return True

    def impose(
        self, condition: Condition, message: str, *, is_required: bool = False, pins: str = ""
    ) -> None:
        """The condition holds at the example. Raises `Reformed` if it gives an atom a new form."""
        if not self.is_known(condition):
            if self.mode == Mode.FROZEN:
                raise NeedsGuard
            is_required &= self.mode == Mode.CERTAIN
            if is_late(condition.size):  # the run has begun, so no other variant can take it over
                is_required, message = True, _OTHER_DATA if message == OTHER_SIZES else message
            size, is_equality = condition.size, condition.is_equality
            self.dims.add_guard(Guard(size, is_equality, self.node, message, is_required, pins))
            self._imposed.add(condition)
        if condition.is_equality and (solution := self._solution(condition.size)):
            self._replace(*solution)
            raise Reformed

    def decide(self, condition: Condition) -> bool:
        size = condition.size
        if not condition.is_equality:
            opposite = size < 0
        else:
            opposite = size > 0 if known(size >= 0) else size * size > 0
        assert isinstance(opposite, Condition)
        holds = self.holds(condition)
        taken, left = (condition, opposite) if holds else (opposite, condition)
        if is_late(size):
            if not self.is_known(taken) and self.late.may_be_fixed(size):
                raise NotConstant(frozenset({size}))
        elif not self.is_known(taken) and self.mode != Mode.FROZEN:
            self._decisions.append(_Decision(left, tuple(self.dims.guards), self.forms))
        self.impose(taken, OTHER_SIZES)
        return holds

    def fix(self, name: str, *, is_pin: bool) -> None:
        """Gives a dim its size in the example. Raises `Reformed`."""
        dimension, size = self.dims.dimensions[name], named(name)
        if is_late(size) and not known(equals(size, typical(size))):
            raise NotConstant(frozenset({size}))
        label, condition = dimension.label or name, equals(size, typical(size))
        is_pin = is_pin and not known(condition)
        if is_pin and not self._may_pin and self.mode != Mode.FROZEN:
            raise SizesNeeded(
                f"node {self.node!r} needs a fixed size for the dimension {label!r}; "
                "give it one, or run the model in a Session"
            )
        assert isinstance(condition, Condition)
        self.impose(
            condition,
            "it needs a fixed size" if is_pin else OTHER_SIZES,
            pins=name if is_pin else "",
        )

    def pin(self, size: Size) -> None:
        """Fixes one of the size's dims. A node that still can't do with the rest asks again."""
        names = list(names_in(self.settled(size)))
        self.fix(max(names, key=lambda name: is_late(named(name))), is_pin=True)

    def needs_general_variant(self) -> bool:
        """Not if the model itself rejects all sizes that fail the preferred guards."""
        if any(changes_shapes for _, changes_shapes in self.preferred):
            return True
        required = (guard for guard in self.dims.guards if guard.is_required)
        with Dims(self.dims.dimensions.values(), required).active():
            return not all(known(condition) for condition, _ in self.preferred)

    def other_examples(self) -> Iterator[Example]:
        """Sizes that fall on the other side of each decision, where there are any."""
        for decision in self._decisions:
            if values := self._search(*decision, 1) or self._search(*decision, 0):
                yield values

    def _search(
        self, condition: Condition, guards: Sequence[Guard], forms: Mapping[str, Size], least: int
    ) -> Example | None:
        wanted = Guard(condition.size, condition.is_equality)
        if not self.dims.stage_of(condition.size):
            early = [guard for guard in guards if not self.dims.stage_of(guard.size)]
            found = ExampleSearch(self.dims, forms, self._spared).passing(wanted, early, least)
        else:
            values = self.dims.values()
            passed = [guard for guard in guards if guard.holds(values)]
            found = ExampleSearch(self.dims, forms, (), Late).passing(wanted, passed, least)
        return found if found is None or all(abs(n) < 2**63 for n in found.values()) else None

    def _solution(self, difference: Polynomial) -> tuple[Atom, Size] | None:
        if (found := self._unsolved(difference)) or not (quotient := divisibility(difference)):
            return found
        if not known(quotient.size >= 0):
            return None
        name = self.derive(quotient.size, "q")
        rest = with_atom_as(difference, quotient, name)
        found = self._unsolved(rest) if isinstance(rest, Polynomial) else None
        return found or (None if quotient in self.forms else (quotient, name))

    def _unsolved(self, difference: Polynomial) -> tuple[Atom, Size] | None:
        found = solutions(self.dims, difference)
        return next((solution for solution in found if solution[0] not in self.forms), None)

    def _replace(self, atom: Atom, form: Size) -> None:
        self.forms = {old: substitute(new, {atom: form}) for old, new in self.forms.items()}
        self.forms[atom] = form
        self.dims.rewrites = {
            old: new for old, new in self.forms.items() if isinstance(old, Atom) and old.function
        }
        self.is_draft = True
        if atom in self._shared:
            self._doubt_guards_on(atom)

    def _doubt_guards_on(self, name: str) -> None:
        """A run compares the dim's other axes with its form, so they may differ from the dim.

        Then it is the assumption that fails these guards, and the general variant must decide.
        """
        for number, guard in enumerate(self.dims.guards):
            if name in origins(self.dims, guard.size) and not is_late(guard.size):
                self.dims.guards[number] = replace(guard, is_required=False)


def active_solver() -> Solver:
    return _ACTIVE.get()
