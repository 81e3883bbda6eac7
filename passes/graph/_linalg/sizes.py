"""Finds out how the `?` sizes of a function relate, from what its ops ask of them.

Each starts as a dim of its own. When an op needs two sizes to be equal, one dim is written in terms
of the others and the conversion starts again, because equal sizes must have equal forms.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from berth._sizes import (
    Atom,
    Axis,
    Claim,
    Condition,
    Dimension,
    Dims,
    Guard,
    OpenAxis,
    Polynomial,
    Size,
    equals,
    known,
    named,
    names_in,
    substitute,
)

from .terms import NotStatic, SizeRefusal

_TYPICAL = 64
_TRIES = 2000


class StartAgain(Exception):
    """What has been built so far is in terms of dims that have changed."""


class SizeInference:
    def __init__(self, dims: Dims) -> None:
        self.dims = Dims(dims.dimensions.values(), dims.guards)
        self.node = ""  # whose guards are being added
        self._solved: dict[str, Size] = {}
        self._guards: list[Guard] = list(dims.guards)  # those that outlast a new start
        self._is_free = dict.fromkeys(dims.dimensions, False)

    def of_axis(self, source: Axis, axis: OpenAxis) -> Size:
        name = f"arg{source.input}_{source.axis}"
        if name not in self.dims.dimensions:
            usual = max(axis.min, min(_TYPICAL, _TYPICAL if axis.max is None else axis.max))
            self.dims.add(Dimension(name, source, axis.min, axis.max, axis.typical or usual))
            self._is_free[name] = True
        return self._solved.get(name, named(name))

    def require(self, claim: Claim, message: str) -> None:
        """`message` says what is wrong where the claim fails."""
        if known(claim):
            return
        if not isinstance(claim, Condition):
            raise SizeRefusal(message)
        guard = Guard(claim.size, claim.is_equality, self.node, message, is_required=True)
        if claim.is_equality:
            self._solve(guard)
        self.dims.add_guard(guard)
        if not guard.holds(self.dims.values()):
            self._start_again(message, guard)

    def require_equal(self, a: Size, b: Size, what: str) -> None:
        sizes = f", but they are {a} and {b}" if isinstance(a - b, int) else ""
        self.require(equals(a, b), f"{what} must be equal{sizes}")
        if a != b:
            raise NotStatic(f"Berth can't give the sizes {a} and {b} one form")

    def _solve(self, guard: Guard) -> None:
        """Returns only if the guard says no dim in terms of others."""
        assert isinstance(guard.size, Polynomial)
        for name, size in self._solutions(guard.size):
            self._is_free[name] = False
            self._solved = {n: substitute(s, {name: size}) for n, s in self._solved.items()}
            self._solved[name] = size
            self._guards.append(replace(guard, size=named(name) - size))
            self._start_again(guard.message)

    def _solutions(self, zero: Polynomial) -> Iterator[tuple[str, Size]]:
        for name in reversed([name for name, is_free in self._is_free.items() if is_free]):
            for sign in (1, -1):
                if name in names_in(zero) and name not in names_in(zero * sign - named(name)):
                    yield name, named(name) - zero * sign
        # A size that is split in whole parts becomes a multiple of a new dim.
        for atom in (atom for monomial, _ in zero.terms for atom in monomial):
            match atom.function, atom.arguments:
                case "floordiv", (whole, int() as divisor) if self._is_free.get(str(whole)):
                    yield str(whole), divisor * self._derive(atom)

    def _derive(self, atom: Atom) -> Size:
        return self.dims.add(Dimension(self.dims.unused_name("part"), atom.size))

    def _start_again(self, message: str, *wanted: Guard) -> None:
        """With typical sizes that pass the guards."""
        guards = [*self._guards, *self.dims.guards, *wanted]
        for attempt in self._typical_sizes():
            dims = Dims(attempt, self._guards)
            values = dims.values()
            fits = all(d.min <= values[d.name] <= (d.max or values[d.name]) for d in attempt)
            if fits and all(guard.holds(values) for guard in guards):
                self.dims = Dims(
                    (replace(d, typical=values[d.name]) for d in attempt), self._guards
                )
                raise StartAgain
        raise SizeRefusal(f"{message}, and Berth finds no sizes that suit this op and earlier ones")

    def _typical_sizes(self) -> Iterator[list[Dimension]]:
        """The present ones first, and then others at random."""
        random, dimensions = Random(0), self.dims.dimensions
        chosen: dict[str, int] = {}
        for _ in range(_TRIES):
            values = self.dims.values(chosen)
            values |= {name: int(substitute(size, values)) for name, size in self._solved.items()}
            yield [replace(each, typical=values[name]) for name, each in dimensions.items()]
            chosen = {
                name: each.min + int(2 ** random.uniform(0, random.choice((4, 8, 20))))
                for name, each in dimensions.items()
                if name.startswith("arg") and random.random() < 0.7
            }
