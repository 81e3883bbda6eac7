"""The errors that Berth raises."""

from collections.abc import Iterable


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: a question if one is close, or a full stop."""
    import difflib

    close = difflib.get_close_matches(str(name), list(known), 1)
    return f"; did you mean {close[0]!r}?" if close else "."


class Error(Exception):
    """The base class of every error that Berth raises."""

    def __str__(self) -> str:
        """A model's names may hold control characters, which must not reach a terminal."""
        return "".join(
            c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in super().__str__()
        )


class ModelError(Error):
    """The model is not valid ONNX, or can't be read."""


class UnsupportedError(Error):
    """The model is valid, but uses something that Berth can't compile."""


class InputError(Error):
    """An argument, a feed or a value in a feed is wrong."""


class ArtifactError(Error):
    """An artifact is damaged, can't be written, or doesn't fit this machine."""


class DeviceError(Error):
    """A device is missing or has failed."""


class OutOfMemoryError(Error):
    """An allocator has no room for a request."""


class CompilerError(Error):
    """A fault of Berth's own."""


class ShapeError(ModelError, InputError):
    """A node's operands don't fit, in a model with open dimensions: it or a feed is at fault."""


class ValuesNeeded(InputError):
    """The values of these inputs decide a shape, so a variant can't be compiled without them."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return (
            f"the value of input {', '.join(map(repr, self.names))} decides a shape, so the model "
            "can't be compiled ahead of time; make it a constant, or run the model in a Session"
        )


class SizesNeeded(InputError):
    """A node can't take an open size, so a variant can't be compiled without a feed."""
