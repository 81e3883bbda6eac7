"""The arithmetic of sizes: polynomials with integer coefficients, in one canonical form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import gcd
from numbers import Integral
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar, cast


class Atom(str):
    """What a polynomial can't take apart: a dim's name, or a function of sizes. It is its text."""

    function: str = ""
    arguments: tuple[Size, ...] = ()

    @classmethod
    def call(cls, function: str, *arguments: Size) -> Atom:
        atom = cls(f"{function}({', '.join(map(str, arguments))})")
        atom.function, atom.arguments = function, arguments
        return atom

    @property
    def size(self) -> Polynomial:
        return Polynomial((((self,), 1),))


Monomial: TypeAlias = tuple[Atom, ...]  # sorted, and empty for the constant term
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Facts(Protocol):
    """What is known of the dims."""

    rewrites: dict[Atom, Size]

    def proves(self, size: Size, given: tuple[Size, ...]) -> bool:
        """Whether `size` is at least 0 wherever all of `given` are."""


FACTS: ContextVar[Facts | None] = ContextVar("facts", default=None)
_IS_STRICT = ContextVar("is_strict", default=False)


class Undecided(TypeError):
    """Code asked something of a size whose answer depends on the run."""

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.size = size

    def __str__(self) -> str:
        return f"the size {self.size} is known only at run time; use known() or typical()"


@dataclass(frozen=True)
class Condition:
    """That `size` is at least 0, or with `is_equality` that it is 0."""

    size: Polynomial
    is_equality: bool = False

    def __bool__(self) -> bool:
        if known(self):
            return True
        if known(self.size < 0) or (self.is_equality and known(self.size > 0)):
            return False
        raise Undecided(self.size)

    def __str__(self) -> str:
        left = from_terms({monomial: c for monomial, c in self.size.terms if c > 0})
        return f"{left} {'==' if self.is_equality else '>='} {left - self.size}"


class Polynomial:
    """Never a constant: those are ints. `==` compares forms, which `strictly` makes safe."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        # -1 and -2 have one hash, as do numbers that differ by 2**61 - 1. A dict would then
        # compare sizes that `strictly` can't.
        self.terms = terms
        self._hash = hash(tuple([(m, 2 * c if c.bit_length() < 59 else hex(c)) for m, c in terms]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Polynomial, (self.terms,)  # the hash of a string differs between processes

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Polynomial) and self.terms == other.terms:
            return True
        if _IS_STRICT.get() and isinstance(other, _OPERANDS):
            difference = self - cast(Size, other)
            if not (known(difference > 0) or known(difference < 0)):
                raise Undecided(difference)
        return False

    def __bool__(self) -> bool:
        return self != 0

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, _OPERANDS):
            return self._refuse(other)
        sums = dict(self.terms)
        for monomial, coefficient in terms_of(other):
            sums[monomial] = sums.get(monomial, 0) + coefficient
        return from_terms(sums)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, _OPERANDS):
            return self._refuse(other)
        if not isinstance(other, Polynomial):
            factor = int(other)
            if factor in (0, 1):
                return factor and self
            return Polynomial(tuple((monomial, c * factor) for monomial, c in self.terms))
        sums: dict[Monomial, int] = {}
        for left, a in self.terms:
            for right, b in other.terms:
                monomial = tuple(sorted(left + right))
                sums[monomial] = sums.get(monomial, 0) + a * b
        return from_terms(sums)

    __radd__, __rmul__ = __add__, __mul__

    def _refuse(self, other: object) -> Any:
        if isinstance(other, float):
            raise Undecided(self)
        return NotImplemented

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + other * -1 if isinstance(other, _OPERANDS) else self._refuse(other)

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other) if isinstance(other, _OPERANDS) else self._refuse(other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self) if isinstance(other, _OPERANDS) else self._refuse(other)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __divmod__(self, other: Size) -> tuple[Size, Size]:
        return self // other, self % other

    def __ge__(self, other: Size) -> Claim:
        difference = self - other
        return Condition(difference) if isinstance(difference, Polynomial) else difference >= 0

    def __gt__(self, other: Size) -> Claim:
        return self >= other + 1

    def __le__(self, other: Size) -> Claim:
        return -self >= -other

    def __lt__(self, other: Size) -> Claim:
        return self <= other - 1

    def _undecided(self, *others: object) -> NoReturn:
        raise Undecided(self)

    __index__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __abs__ = _undecided

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            shown = () if monomial and abs(coefficient) == 1 else (str(abs(coefficient)),)
            text += (" - " if coefficient < 0 else " + ") + "*".join(shown + monomial)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


Size: TypeAlias = int | Polynomial
AnySize = TypeVar("AnySize", int, Size)  # for a function that gives ints for ints
Shape: TypeAlias = tuple[Size, ...]
Claim: TypeAlias = bool | Condition  # what comparing two sizes gives
_OPERANDS = (int, Polynomial, Integral)


def named(name: str) -> Polynomial:
    return Atom(name).size


def terms_of(size: Size) -> Terms:
    if isinstance(size, Polynomial):
        return size.terms
    return (((), int(size)),) if size else ()


def from_terms(sums: Mapping[Monomial, int]) -> Size:
    """The terms of highest degree come first, so the first one leads in a division."""
    terms = sorted((term for term in sums.items() if term[1]), key=lambda t: (-len(t[0]), t[0]))
    if terms and terms[0][0]:
        return Polynomial(tuple(terms))
    return terms[0][1] if terms else 0


def same(a: Size | Sequence[Size], b: Size | Sequence[Size]) -> bool:
    """Whether two sizes, or two shapes, have one form. Unlike `==` it never raises."""
    if isinstance(a, Polynomial) or isinstance(b, Polynomial):
        return isinstance(a, Polynomial) and isinstance(b, Polynomial) and a.terms == b.terms
    if isinstance(a, Sequence) and isinstance(b, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b


def equals(a: Size, b: Size) -> Claim:
    difference = a - b
    return Condition(difference, True) if isinstance(difference, Polynomial) else not difference


def known(claim: Claim, given: Iterable[Claim] = ()) -> bool:
    """Whether the claim is proved for all sizes at which the guards and `given` hold."""
    if not isinstance(claim, Condition) and claim:
        return True
    facts = FACTS.get()
    assumed = tuple(size for each in given for size in _non_negatives(each))
    if not isinstance(claim, Condition) and not assumed:
        return False
    return facts is not None and all(facts.proves(s, assumed) for s in _non_negatives(claim))


def _non_negatives(claim: Claim) -> tuple[Size, ...]:
    if isinstance(claim, Condition):
        return (claim.size, -claim.size) if claim.is_equality else (claim.size,)
    return () if claim else (-1,)


@contextmanager
def strictly() -> Iterator[None]:
    """For code where a size decides the meaning: `==` and `bool` raise unless they are decided."""
    token = _IS_STRICT.set(True)
    try:
        yield
    finally:
        _IS_STRICT.reset(token)


def apply(function: str, *arguments: Size) -> Size:
    """The function as an atom, unless a guard has made that another size."""
    atom, facts = Atom.call(function, *arguments), FACTS.get()
    return facts.rewrites.get(atom, atom.size) if facts else atom.size


def monomial_quotient(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """The polynomial that gives `size` when multiplied by `divisor`, if there is one."""
    if not (divisors := terms_of(divisor)):
        return None
    if isinstance(size, int) and isinstance(divisor, int):
        return None if size % divisor else size // divisor
    (leading, factor), quotient = divisors[0], from_terms({})
    while terms := terms_of(size):
        rest, coefficient = monomial_quotient(terms[0][0], leading), terms[0][1]
        if rest is None or coefficient % factor:
            return None
        term = from_terms({rest: coefficient // factor})
        quotient, size = quotient + term, size - term * divisor
    return quotient


def floordiv(size: Size, divisor: Size) -> Size:
    """Gives 0 for a divisor of 0, since a size may be evaluated before the guard that bars that."""
    if isinstance(divisor, Polynomial):
        exact = exact_quotient(size, divisor)
        return apply("floordiv", size, divisor) if exact is None else exact
    if not isinstance(size, Polynomial) or not divisor:
        return divisor and size // divisor
    if divisor < 0:
        return floordiv(-size, -divisor)
    whole = from_terms(
        {m: c // divisor if c > 0 or not m else -(-c // divisor) for m, c in size.terms}
    )
    return whole + _fraction(size - whole * divisor, int(divisor))


def _fraction(size: Size, divisor: int) -> Size:
    """`floordiv` where every coefficient is smaller than the divisor."""
    if not isinstance(size, Polynomial) or (known(size < divisor) and known(size >= 0)):
        return 0
    if size.terms[0][1] < 0:
        return -floordiv(divisor - 1 - size, divisor)
    if (common := gcd(divisor, *(c for monomial, c in size.terms if monomial))) > 1:
        return floordiv(from_terms({m: c // common for m, c in size.terms}), divisor // common)
    for monomial, coefficient in size.terms:
        if coefficient == len(monomial) == 1 and monomial[0].function == "floordiv":
            dividend, inner = monomial[0].arguments
            if isinstance(inner, int):
                return floordiv(dividend + (size - monomial[0].size) * inner, inner * divisor)
    return apply("floordiv", size, divisor)
