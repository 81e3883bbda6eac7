"""The functions of sizes that are no operators, and a size's value in a run."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from math import gcd, prod

from .polynomial import (
    AnySize,
    Atom,
    Claim,
    Condition,
    Polynomial,
    Size,
    apply,
    floordiv,
    known,
    terms_of,
)

# A scale with a numerator below this is exact in f32 for any size that an image has.
_EXACT_NUMERATOR = 256


def product(sizes: Iterable[AnySize]) -> AnySize:
    return prod(sizes)


def fixed(sizes: Iterable[Size]) -> tuple[int, ...]:
    """For sizes that can't be open, such as a weight's."""
    return tuple(map(int, sizes))


def is_unit(size: Size) -> bool:
    """Whether it is 1 in every run."""
    return not isinstance(size, Polynomial) and size == 1


def is_empty(shape: Iterable[Size]) -> bool:
    """Whether it has no elements in every run."""
    return any(not isinstance(size, Polynomial) and size == 0 for size in shape)


def ceil_div(size: AnySize, divisor: AnySize) -> AnySize:
    """For a positive divisor."""
    return (size + divisor - 1) // divisor


def minimum(first: AnySize, *others: AnySize) -> AnySize:
    return reduce(lambda a, b: _extreme("min", a, b), others, first)


def maximum(first: AnySize, *others: AnySize) -> AnySize:
    return reduce(lambda a, b: _extreme("max", a, b), others, first)


def _extreme(function: str, a: AnySize, b: AnySize) -> AnySize:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b) if function == "min" else max(a, b)
    for low, high in ((a, b), (b, a)):
        if known(low <= high):
            return low if function == "min" else high
    return apply(function, *sorted((a, b), key=lambda size: (isinstance(size, int), str(size))))


def indicator(claim: Claim) -> Size:
    """1 where the claim holds, and 0 elsewhere."""
    if not isinstance(claim, Condition):
        return int(claim)
    if claim.is_equality:
        return indicator(claim.size >= 0) - indicator(claim.size > 0)
    return 0 if known(claim.size < 0) else minimum(maximum(claim.size + 1, 0), 1)


def scaled(size: Size, scale: float) -> Size:
    """The product in f32, rounded towards zero, as ONNX Runtime sizes the result of Resize."""
    numerator, denominator = _as_f32(scale).as_integer_ratio()
    if isinstance(size, Polynomial) and numerator < _EXACT_NUMERATOR:
        return size * numerator // denominator
    return _scale(size, numerator, denominator)


def _scale(size: Size, numerator: int, denominator: int) -> Size:
    if isinstance(size, Polynomial):
        return apply("scale", size, numerator, denominator)
    return int(_as_f32(_as_f32(size) * (numerator / denominator)))


def _as_f32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "scale": _scale,
}


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Replaces the dims, or other atoms by their text, that `values` has."""
    if not isinstance(size, Polynomial):
        return size

    def value(atom: Atom) -> Size:
        if atom in values or not atom.function:
            return values.get(atom, atom.size)
        return FUNCTIONS[atom.function](*(substitute(each, values) for each in atom.arguments))

    total: Size = 0
    for monomial, coefficient in size.terms:
        total += product(map(value, monomial)) * coefficient
    return total


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """Raises `Undecided` if `values` lacks a dim."""
    return int(substitute(size, values))


def names_in(size: Size) -> Iterator[str]:
    """The dims on which it depends, perhaps repeated."""
    for monomial, _ in terms_of(size):
        for atom in monomial:
            if atom.function:
                yield from (name for each in atom.arguments for name in names_in(each))
            else:
                yield str(atom)


def multiple_of(size: Size) -> int:
    """A number that always divides the size; 0 if the size is 0."""

    def of_atom(atom: Atom) -> int:
        return gcd(*map(multiple_of, atom.arguments)) if atom.function in ("min", "max") else 1

    return gcd(*(c * prod(map(of_atom, monomial)) for monomial, c in terms_of(size)))
