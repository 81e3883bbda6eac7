"""How an op asks about sizes. With static sizes, each of these is the plain question.

| | If it is not proved | If it fails at the example |
| --- | --- | --- |
| `require` | A guard that rejects other sizes | `Mismatch` |
| `prefer` | A guard; the general variant serves other sizes | False: build the general form |
| `assume` | A guard; other sizes are too rare to compile ahead | False |
| `decide` | A guard; a variant is listed for the other side | False, under the opposite guard |

No other variant can serve a late dim. So there `prefer` is False unless proved, and the guards of
`assume` and `decide` refuse a run.
"""

from collections.abc import Iterable, Sequence

from ..._ir.attributes import is_open
from ..._sizes import (
    Claim,
    Condition,
    Polynomial,
    Size,
    equals,
    exact_quotient,
    is_late,
    known,
    maximum,
    minimum,
    named,
    names_in,
    typical,
)
from ..faults import Mismatch
from .solver import OTHER_SIZES, Mode, active_solver


def any_open(*sizes: Size) -> bool:
    return is_open(sizes)


def require(claim: object, message: str) -> None:
    """A size stands for the claim that it is not 0."""
    claim = claim > 0 if isinstance(claim, Polynomial) else claim
    if not isinstance(claim, Condition):
        if not claim:
            raise Mismatch(message)
        return
    solver = active_solver()
    if not (solver.reach(claim, least=1) or solver.reach(claim, least=0)):
        raise Mismatch(message)
    solver.impose(claim, message, is_required=True)


def require_all(claims: Iterable[object], message: str) -> None:
    for claim in claims:
        require(claim, message)


def require_shape(shape: Sequence[Size], wanted: Sequence[Size], message: str) -> None:
    """The forms may still differ afterwards, in rare cases. `Tensor.conformed` sees to those."""
    require(len(shape) == len(wanted), message)
    require_all(map(equals, shape, wanted), message)


def require_filled(shape: Sequence[Size], loops: Sequence[Size], message: str) -> None:
    """That a tensor has elements whenever the loops that read or write it have a step."""
    for size in shape:
        if not known(size > 0, [extent > 0 for extent in loops]):
            require(size >= minimum(1, *loops), message)


def prefer(claim: Claim, *, changes_shapes: bool = True) -> bool:
    if not isinstance(claim, Condition):
        return claim
    solver = active_solver()
    if not solver.is_known(claim):
        is_barred = solver.is_general or solver.mode == Mode.FROZEN or is_late(claim.size)
        if is_barred or not solver.reach(claim, least=1):
            return False
        solver.preferred.append((claim, changes_shapes))
    solver.impose(claim, OTHER_SIZES)
    return True


def assume(claim: Claim) -> bool:
    if not isinstance(claim, Condition):
        return claim
    solver = active_solver()
    if holds := solver.reach(claim, least=1):
        solver.impose(claim, OTHER_SIZES)
    return holds


def decide(claim: Claim) -> bool:
    return active_solver().decide(claim) if isinstance(claim, Condition) else claim


def is_zero(size: Size) -> bool:
    """Decides it for a size that is never negative. Dims that are 0 then become constants."""
    if not isinstance(size, Polynomial):
        return size == 0
    (factors, _), *other_terms = size.terms
    if len(factors) > 1 and not other_terms and all(known(atom.size >= 0) for atom in factors):
        return any(is_zero(atom.size) for atom in factors)
    if decide(size > 0):
        return False
    for name in names_in(size):
        if not typical(named(name)):
            active_solver().fix(name, is_pin=False)
    return True


def smaller(size: Size, limit: Size) -> Size:
    """The minimum, where `size` is usually within the limit."""
    return size if prefer(size <= limit) else minimum(size, limit)


def at_least_zero(size: Size) -> Size:
    """The maximum with 0, where `size` is usually not negative."""
    return size if prefer(size >= 0) else maximum(size, 0)


def quotient(size: Size, divisor: Size, message: str) -> Size:
    """Requires that the divisor is positive, and leaves no remainder."""
    require(divisor > 0, message)
    if (exact := exact_quotient(size, divisor)) is not None:
        return exact
    result = size // divisor
    require(equals(size, result * divisor), message)
    return result
