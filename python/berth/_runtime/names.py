"""Messages about names that the user got wrong."""

from collections.abc import Iterable, Mapping

from .._errors import InputError, did_you_mean

_MOST_LISTED = 20


def quoted(names: Iterable[object]) -> str:
    texts = [repr(name) for name in names]
    rest = f" and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + rest


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    names = list(dict.fromkeys(known))
    listing = f"Its {kind}s are {quoted(names)}" if names else f"It has no {kind}s"
    return InputError(f"the model has no {kind} {name!r}{did_you_mean(name, names)} {listing}")


def shape_text(shape: Iterable[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def shapes_text(shapes: Mapping[str, Iterable[object]]) -> str:
    return ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in shapes.items())
