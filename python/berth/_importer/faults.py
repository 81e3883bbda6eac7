"""What can go wrong inside the importer. Whoever knows the node or the file adds its name."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import UnsupportedError
from .._sizes import Polynomial

# What a tensor's elements rest on: the values of inputs, by their names, and open sizes.
Sources = frozenset[str | Polynomial]


class Invalid(Exception):
    """The model breaks a rule of ONNX."""


class Mismatch(Invalid):
    """A shape or an index doesn't fit. If the model has open dimensions, a feed may be at fault."""


class Unsupported(Exception):
    """The model is valid, but beyond Berth."""


class NotConstant(Exception):
    """An op needs a value at compile time that is computed in the run."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.inputs = frozenset(source for source in sources if isinstance(source, str))
        self.sizes = sorted((s for s in sources if isinstance(s, Polynomial)), key=str)


class NeedsUnrolling(Exception):
    """The innermost loop's body can't be imported for all its trips at once."""


class Incomplete(Exception):
    """A graph lacks an output because one of its nodes is refused or waits for a value."""


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Puts `place` before the message of an `Invalid`."""
    try:
        yield
    except Invalid as fault:
        raise type(fault)(f"{place}: {fault}") from None


class Refusals:
    """Collects everything that is unsupported, so that one error can list it all."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = defaultdict(dict)
        self._matters = False

    def __bool__(self) -> bool:
        return self._matters

    def add(self, what: str, place: str, *, is_used: bool = True) -> None:
        """What no output uses is listed with the rest, but is no reason to refuse a model."""
        self._places[what][place] = None
        self._matters |= is_used

    def error(self, model: str) -> UnsupportedError:
        lines = [f"{model} uses what Berth can't compile:"]
        for what, (first, *others) in self._places.items():
            lines.append(f"  {what} ({first}{f' and {len(others)} more' if others else ''})")
        return UnsupportedError("\n".join(lines))
