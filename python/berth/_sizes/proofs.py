"""Proves that a size is never negative. It is sound but not complete, and its effort is bounded.

A claim that fails at a sample is dropped at once. Any other is reduced to simpler ones, until one
has no negative coefficient when each atom is counted from its least value.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from math import floor, inf

from .functions import FUNCTIONS
from .polynomial import (
    Atom,
    Monomial,
    Polynomial,
    Size,
    from_terms,
    monomial_quotient,
    terms_of,
)

_MOST_STEPS, _QUICK_STEPS = 120, 4
_MOST_FACTS = 3  # in one chain of reasoning

Bounds = tuple[float, float]  # ints, or infinite


class Sample(dict[str, int]):
    """The value of each atom at one point."""

    def __missing__(self, atom: Atom) -> int:
        if not atom.function:
            raise ValueError(f"there is no dim {str(atom)!r}")
        value = self[atom] = int(FUNCTIONS[atom.function](*map(self.value, atom.arguments)))
        return value

    def value(self, size: Size) -> int:
        total = 0
        for monomial, term in terms_of(size):
            for atom in monomial:
                term *= self[atom]
            total += term
        return total


class Prover:
    """Knows the bounds of some atoms, and other facts: sizes that are never negative."""

    def __init__(self, samples: list[Sample], signed: Collection[str] = ()) -> None:
        self.samples = samples  # at which all that holds
        self._signed = signed  # the dims that may be negative
        self._stated: dict[Atom, Bounds] = {}
        self._facts: dict[Polynomial, None] = {}
        self._is_impossible = False
        self._bounds: dict[Atom, Bounds] = {}
        self._answers: dict[Size, bool] = {}
        self._narrower: dict[tuple[Size, ...], Prover] = {}

    def assuming(self, facts: tuple[Size, ...]) -> "Prover":
        if not facts:
            return self
        if facts not in self._narrower:
            samples = [s for s in self.samples if all(s.value(f) >= 0 for f in facts)]
            prover = Prover(samples, self._signed)
            prover._stated, prover._facts = dict(self._stated), dict(self._facts)
            prover._is_impossible = self._is_impossible
            for fact in facts:
                prover._assume(fact)
            self._narrower[facts] = prover
        return self._narrower[facts]

    def proves(self, size: Size) -> bool:
        if size not in self._answers:
            self._answers[size] = self._search(size, _MOST_FACTS, iter(range(_MOST_STEPS)))
        return self._answers[size]

    def proves_quickly(self, size: Size) -> bool:
        return self._search(size, 0, iter(range(_QUICK_STEPS)))

    def bounds(self, size: Size) -> Bounds:
        low: float = 0
        high: float = 0
        for monomial, coefficient in terms_of(size):
            term: Bounds = (coefficient, coefficient)
            for atom in monomial:
                term = _product(term, self._atom_bounds(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _atom_bounds(self, atom: Atom) -> Bounds:
        if atom not in self._bounds:
            low, high = _function_bounds(atom, [self.bounds(each) for each in atom.arguments])
            low = -inf if atom in self._signed else low
            stated = self._stated.get(atom, (low, high))
            self._bounds[atom] = max(low, stated[0]), min(high, stated[1])
        return self._bounds[atom]

    def _assume(self, fact: Size) -> None:
        low, high = self.bounds(fact)
        self._is_impossible |= high < 0
        if not isinstance(fact, Polynomial) or low >= 0:
            return
        (monomial, factor), *others = (term for term in fact.terms if term[0])
        constant = dict(fact.terms).get((), 0)
        if not others and len(monomial) == 1:
            bounds = (-(constant // factor), inf) if factor > 0 else (-inf, constant // -factor)
            self._narrow(monomial[0], *bounds)
            return
        self._facts[fact] = None
        if constant < 0 and all(c > 0 for m, c in fact.terms if m) and self._is_monotone(fact):
            # Some term is positive, and so is each atom that all terms have.
            for atom in monomial:
                if all(atom in other for other, _ in others):
                    self._narrow(atom, 1, inf)

    def _narrow(self, atom: Atom, low: float, high: float) -> None:
        old = self._atom_bounds(atom)
        self._stated[atom] = max(low, old[0]), min(high, old[1])
        self._bounds.clear()
        match atom.function, atom.arguments, low, high:
            case "floordiv", (size, int() as divisor), int(), _ if divisor > 0:
                self._assume(size - divisor * int(low))
            case "floordiv", (size, int() as divisor), _, int() if divisor > 0:
                self._assume(divisor * (int(high) + 1) - 1 - size)
            case "min", sizes, int(), _:
                for size in sizes:
                    self._assume(size - int(low))
            case "max", sizes, _, int():
                for size in sizes:
                    self._assume(int(high) - size)
        if atom.function in ("min", "max"):
            # Where one argument can't reach the bound, the other must.
            sign, bound = (1, low) if atom.function == "max" else (-1, high)
            for size, other in permutations(atom.arguments) if isinstance(bound, int) else ():
                if self.bounds((other - int(bound)) * sign)[1] < 0:
                    self._assume((size - int(bound)) * sign)

    def _is_monotone(self, size: Polynomial) -> bool:
        return all(self._atom_bounds(atom)[0] >= 0 for atom in _atoms(size))

    def _search(self, size: Size, facts: int, steps: Iterator[int]) -> bool:
        if self._is_impossible or self.bounds(size)[0] >= 0:
            return True
        if not isinstance(size, Polynomial) or any(s.value(size) < 0 for s in self.samples):
            return False
        if next(steps, None) is None:
            return False
        if self._answers.get(size) or self._has_no_negative_term(size):
            return True
        calls = sorted((atom for atom in _atoms(size) if atom.function), key=lambda a: (len(a), a))
        if calls and self._eliminate(calls[-1], size, facts, steps):
            return True
        rests = dict.fromkeys(self._less_a_fact(size, calls) if facts else ())
        # The simplest first, before a chain that leads nowhere can use up the steps.
        return any(self._search(rest, facts - 1, steps) for rest in sorted(rests, key=_factors))

    def _has_no_negative_term(self, size: Polynomial) -> bool:
        # Shifting changes only the terms that divide another.
        gains = [monomial for monomial, coefficient in size.terms if coefficient > 0]
        for monomial, coefficient in size.terms:
            if coefficient < 0 and all(monomial_quotient(g, monomial) is None for g in gains):
                return False
        shifted: Size = size
        for atom in _atoms(size):
            if not isinstance(low := self._atom_bounds(atom)[0], int):
                return False
            shifted = _replaced(shifted, atom, atom.size + low) if low else shifted
        return all(coefficient > 0 for _, coefficient in terms_of(shifted))

    def _eliminate(self, atom: Atom, size: Polynomial, facts: int, steps: Iterator[int]) -> bool:
        """Proves the claim in terms of the function's arguments."""
        if atom.function in ("min", "max"):
            sign = 1 if atom.function == "max" else -1
            # If the claim only gains by the function, either argument can stand in for it.
            gains = all(m == (atom,) and c * sign > 0 for m, c in size.terms if atom in m)
            weaker = (_replaced(size, atom, each) for each in atom.arguments if gains)
            return any(self._search(each, min(facts, 1), steps) for each in weaker) or all(
                self.assuming(((a - b) * sign,))._search(_replaced(size, atom, a), facts, steps)
                for a, b in (atom.arguments, atom.arguments[::-1])
            )
        dividend, divisor = atom.arguments[:2]
        if atom.function != "floordiv" or not isinstance(divisor, int) or divisor < 1:
            return False
        if any(monomial.count(atom) > 1 for monomial, _ in size.terms):
            return False
        rest = _replaced(size, atom, 0)
        factor = _replaced(size, atom, 1) - rest
        for sign, bound in ((1, dividend - divisor + 1), (-1, dividend)):
            if self._search(factor * sign, facts, steps):
                # A whole number that is more than -1 is not negative.
                return self._search(factor * bound + (rest + 1) * divisor - 1, facts, steps)
        return False

    def _less_a_fact(self, size: Polynomial, calls: Sequence[Atom]) -> Iterator[Size]:
        """What is left to prove when a multiple of a fact cancels one term."""
        facts: list[Size] = [*self._facts]
        for atom in _atoms(size):
            if isinstance(high := self._atom_bounds(atom)[1], int):
                facts.append(high - atom.size)
        for atom in calls:
            dividend, divisor = atom.arguments[:2]
            if atom.function == "floordiv" and self.bounds(divisor)[0] >= 1:
                remainder = dividend - divisor * atom.size
                facts += [remainder, divisor - 1 - remainder]
        for monomial, coefficient in sorted(size.terms, key=lambda term: term[1] > 0):
            for fact in facts:
                for part, factor in terms_of(fact):
                    others = monomial_quotient(monomial, part)
                    if others is None or coefficient * factor < 0:
                        continue
                    multiple = from_terms({others: abs(coefficient)})
                    if self.bounds(multiple)[0] >= 0:
                        yield (size + 1) * abs(factor) - 1 - multiple * fact


def _factors(size: Size) -> int:
    return sum(len(monomial) for monomial, _ in terms_of(size))


def _atoms(size: Polynomial) -> list[Atom]:
    return list(dict.fromkeys(atom for monomial, _ in size.terms for atom in monomial))


def _replaced(size: Size, atom: Atom, value: Size) -> Size:
    """Leaves the atom where it is an argument of another."""
    by_power: dict[int, dict[Monomial, int]] = {}
    for monomial, coefficient in terms_of(size):
        rest = tuple(other for other in monomial if other != atom)
        by_power.setdefault(len(monomial) - len(rest), {})[rest] = coefficient
    total: Size = 0
    for power in range(max(by_power, default=0), -1, -1):
        total = total * value + from_terms(by_power.get(power, {}))
    return total


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _function_bounds(atom: Atom, arguments: list[Bounds]) -> Bounds:
    match atom.function, arguments:
        case "", _:
            return 0, inf
        case "min", [a, b]:
            return min(a[0], b[0]), min(a[1], b[1])
        case "max", [a, b]:
            return max(a[0], b[0]), max(a[1], b[1])
        case "floordiv", [size, (divisor, largest)] if divisor == largest and divisor > 0:
            low, high = (end // divisor if isinstance(end, int) else end for end in size)
            return low, high
        case "floordiv", [(low, high), (divisor, _)] if low >= 0 and divisor >= 0:
            return 0, high // max(divisor, 1) if isinstance(high, int) else inf
        case "scale", [(low, high), (numerator, _), (denominator, _)] if low >= 0:
            # The product is rounded twice, each time by far less than a half.
            ratio = numerator / denominator
            return floor(low * ratio / 2), floor(high * ratio * 2) if high < inf else inf
    return -inf, inf
