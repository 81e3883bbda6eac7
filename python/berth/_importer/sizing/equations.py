"""Solves an equality of sizes for one atom, so that both sides come to have one form."""

from collections.abc import Iterator
from math import gcd

from ..._sizes import Atom, Axis, Dims, Late, Polynomial, Size, exact_quotient, known


def solutions(dims: Dims, difference: Polynomial) -> list[tuple[Atom, Size]]:
    """The atoms that `difference == 0` gives in terms of the others, the best first."""
    difference = _reduced(difference)
    found = []
    for monomial, coefficient in difference.terms:
        if len(monomial) == abs(coefficient) == 1:
            form = monomial[0].size - difference * coefficient
            # What the run knows early can't give way to what it learns later.
            is_in_time = dims.stage_of(form) <= dims.stage_of(monomial[0].size)
            if monomial[0] not in atoms_in(form) and is_in_time:
                found.append((monomial[0], form))
    order = {name: number for number, name in enumerate(dims.dimensions)}

    def badness(solution: tuple[Atom, Size]) -> tuple[bool | int, ...]:
        atom, form = solution
        is_input = not atom.function and isinstance(dims.dimensions[atom].source, Axis | Late)
        is_circular = atom in origins(dims, form)
        return is_circular, not known(form >= 0), not is_input, -order.get(atom, 0), -len(atom)

    return sorted(found, key=badness)


def divisibility(difference: Polynomial) -> Atom | None:
    """The `floordiv` whose remainder `difference == 0` fixes, if that is what it says."""
    difference = _reduced(difference)
    for atom in atoms_in(difference):
        if atom.function == "floordiv":
            dividend, divisor = atom.arguments
            remainder = dividend - divisor * atom.size
            if any(isinstance(difference + remainder * sign, int) for sign in (1, -1)):
                return atom
    return None


def with_atom_as(size: Size, atom: Atom, form: Size) -> Size:
    """Leaves the other functions as they are, whatever their arguments."""
    total: Size = 0
    for monomial, coefficient in size.terms if isinstance(size, Polynomial) else (((), size),):
        term: Size = coefficient
        for factor in monomial:
            term *= form if factor == atom else factor.size
        total += term
    return total


def atoms_in(size: Size) -> Iterator[Atom]:
    """Those in the arguments of functions too."""
    for monomial, _ in size.terms if isinstance(size, Polynomial) else ():
        for atom in monomial:
            yield atom
            for argument in atom.arguments:
                yield from atoms_in(argument)


def origins(dims: Dims, size: Size) -> set[str]:
    """The dims in the size, and those from which they are derived."""
    found: set[str] = set()
    pending = [size]
    while pending:
        for atom in atoms_in(pending.pop()):
            if not atom.function and atom not in found:
                found.add(atom)
                if not isinstance(source := dims.dimensions[atom].source, Axis | Late):
                    pending.append(source)
    return found


def _reduced(difference: Polynomial) -> Polynomial:
    reduced = exact_quotient(difference, gcd(*(c for _, c in difference.terms)))
    assert isinstance(reduced, Polynomial)
    return reduced
