"""A compiled model."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import InputError
from . import artifact
from .bundle import Bundle
from .report import report

StrPath = str | os.PathLike[str]


class Program:
    """Code and packed weights for one target. `berth.compile` and `berth.load` make one."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @property
    def target(self) -> str:
        return self._bundle.target

    def save(self, path: StrPath) -> None:
        """Writes an artifact. If that fails, a file that was at `path` is left as it was."""
        artifact.save(self._bundle, _as_path(path))

    def report(self, *, dims: Mapping[str, int] | None = None) -> dict[str, Any]:
        """The dims, launches, memory and kernels of each variant, as plain JSON values.

        Sizes are those of a run with these `dims`, and with typical sizes of the others.
        """
        return report(self._bundle, dims)

    def __reduce__(self) -> tuple[Any, ...]:
        contents = io.BytesIO()
        artifact.write(self._bundle, contents)
        return load, (contents.getvalue(),)

    def __repr__(self) -> str:
        return f"<berth.Program for {self.target}, {len(self._bundle.variants)} variant(s)>"


def load(path: StrPath | bytes) -> Program:
    """Reads an artifact, from its path or its bytes. It holds native code: load what you trust."""
    if isinstance(path, bytes | bytearray | memoryview):
        return Program(artifact.load(bytes(path)))
    return Program(artifact.load(_as_path(path)))


def _as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected an artifact's path, but got a {type(path).__name__}")
    return Path(path)
