"""Numbers the positions of a loop nest, so that threads can share them out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from ..._ir.control import when
from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from ..._sizes import Shape, Size, known
from ..indexing import Variables


@dataclass(frozen=True)
class LoopBox:
    """Some loops, outermost first. A *piece* is `width` neighbours in the last of them."""

    loops: tuple[int, ...]
    extents: Shape
    width: int = 1

    @classmethod
    def of(cls, loops: Sequence[int], extents: Sequence[Size], width: int = 1) -> "LoopBox":
        """`extents` has an entry for every loop, not only for `loops`."""
        return cls(tuple(loops), tuple(extents[number] for number in loops), width)

    @property
    def pieces(self) -> Size:
        return prod(self.extents) // self.width

    def locate(
        self, variables: Variables, piece: Scalar, within: Linear | None = None
    ) -> dict[int, Linear]:
        """The position of each loop: at `within` in the piece, or else all of it, as a vector."""
        if not self.loops:
            return {}
        *outer, last = variables.unflatten(
            piece, [*self.extents[:-1], self.extents[-1] // self.width]
        )
        within = variables.lane(self.width) if within is None else within
        position = [*outer, last * self.width + within]
        return dict(zip(self.loops, position, strict=True))


def position_in(rank: int, *parts: Mapping[int, Linear]) -> Access:
    """The position in all of `rank` loops. Those that no part names have extent 1."""
    known = {number: at for part in parts for number, at in part.items()}
    return tuple(known.get(number, Linear()) for number in range(rank))


def below(number: Scalar, limit: Size, reach: Size) -> Scalar | None:
    """Whether a number of `range(reach)` is below `limit`; None if it must be."""
    return None if known(reach <= limit) else number.unsigned() < limit


def both(first: Scalar | None, second: Scalar | None) -> Scalar | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


@contextmanager
def guarded(condition: Scalar | None) -> Iterator[None]:
    """Like `when`, with None for a condition that always holds."""
    if condition is None:
        yield
    else:
        with when(condition):
            yield
