"""Small arrays whose entries depend on open sizes, as shape arithmetic makes them.

An entry is a number, a size, or for a float a `Real`. A bool is a size that is 0 or 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from .._ir.generic import build_parallel, loop_index
from .._ir.types import element_type
from .._sizes import Polynomial, Size, Undecided, names_in, same
from .dtypes import BOOL, INT64
from .element import Element, symbolic, where
from .sizing import active_solver, any_open
from .storage import store

MAX_ENTRIES = 64


@dataclass(frozen=True)
class Real:
    """`numerator * factor / denominator`, rounded once. The denominator is positive."""

    numerator: Size
    denominator: Size = 1
    factor: float = 1

    @property
    def is_whole(self) -> bool:
        return same(self.denominator, 1) and self.factor == 1


def objects(entries: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(entries), object)
    array[:] = entries
    return array.reshape(shape)


def sizes_in(entry: Any) -> tuple[Any, ...]:
    return (entry.numerator, entry.denominator) if isinstance(entry, Real) else (entry,)


def dims_in(entries: np.ndarray) -> set[str]:
    sizes = (size for entry in entries.flat for size in sizes_in(entry) if any_open(size))
    return {name for size in sizes for name in names_in(size)}


def as_size(entry: Any) -> Any:
    """A number stays as it is."""
    if not isinstance(entry, Real):
        return entry
    if not entry.is_whole:
        raise Undecided(entry.numerator if any_open(entry.numerator) else entry.denominator)
    return entry.numerator


def mapped(entry: Any, change: Callable[[Size], Size]) -> Any:
    if isinstance(entry, Real):
        return Real(change(entry.numerator), change(entry.denominator), entry.factor)
    return change(entry) if isinstance(entry, Polynomial) else entry


def settled(entry: Any) -> Any:
    return mapped(entry, active_solver().settled)


def as_number(entry: Any, dtype: np.dtype) -> Any:
    """The value of an entry in which no size is open."""
    if not isinstance(entry, Real):
        return entry
    return dtype.type(entry.numerator) * dtype.type(entry.factor) / dtype.type(entry.denominator)


def as_element(entry: Any, dtype: np.dtype) -> Element:
    """In a payload."""
    if not isinstance(entry, Real):
        return symbolic(entry, INT64).ne(0) if dtype == BOOL else symbolic(entry, dtype)
    value = symbolic(entry.numerator, dtype)
    value = value if entry.factor == 1 else value * entry.factor
    return value if same(entry.denominator, 1) else value / entry.denominator


def materialize(entries: np.ndarray, dtype: np.dtype) -> ir.Value:
    def payload() -> Any:
        number = symbolic(0, INT64)
        for dim, size in enumerate(entries.shape):
            number = number * size + Element(loop_index(dim), INT64)
        first, *others = (as_element(entry, dtype) for entry in entries.flat)
        for position, other in enumerate(others, 1):
            first = where(number.eq(position), other, first)
        return store(first, dtype)

    return build_parallel(entries.shape, [], [element_type(dtype)], payload)[0]
