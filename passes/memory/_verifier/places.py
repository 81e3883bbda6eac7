"""What the replay asks about parts of a buffer. `footprints` and `regions` answer in two ways."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Self, TypeVar

from berth._ir.layout import Layout
from berth._ir.views import View

_P = TypeVar("_P", bound="Part")


class Part(ABC):
    """Some elements of one buffer. An answer that is not exact errs on the side of a fault."""

    @classmethod
    @abstractmethod
    def whole(cls, layout: Layout) -> Self:
        """All of a buffer, whose layout is nested."""

    @abstractmethod
    def viewed(self, view: View, source: Layout, result: Layout) -> Self:
        """For a view that stays inside its source, which is this place with the layout `source`."""

    @abstractmethod
    def overlaps(self, other: Self) -> bool: ...

    @abstractmethod
    def is_covered_by(self, pieces: Sequence[Self]) -> bool: ...

    @abstractmethod
    def blank_history(self) -> "History[Self]": ...

    @property
    def may_repeat(self) -> bool:
        """Whether a write might reach an element twice. At fixed sizes the ops' verifiers know."""
        return False


class History(ABC, Generic[_P]):
    """The writes to one buffer, by rising numbers. It never changes, so branches can share it."""

    @abstractmethod
    def after(self, place: _P, write: int) -> Self: ...

    @abstractmethod
    def overwriter(self, place: _P, since: int, besides: Sequence[_P] = ()) -> int | None:
        """A write later than `since` that has changed the place outside of `besides`."""
