"""A compiled model."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import ArtifactError, InputError
from .._targets import check_target
from . import artifact
from .bundle import Bundle
from .report import report

StrPath = str | os.PathLike[str]


class Program:
    """Code and packed weights for some targets. `berth.compile` and `berth.load` make one."""

    def __init__(self, bundle: Bundle, *others: Bundle) -> None:
        self._bundle, self._bundles = bundle, (bundle, *others)

    @property
    def targets(self) -> list[str]:
        return [bundle.target for bundle in self._bundles]

    @property
    def target(self) -> str:
        """As `berth.compile` takes it: with commas, if there are several."""
        return ",".join(self.targets)

    def save(self, path: StrPath) -> None:
        """Writes an artifact. If that fails, a file that was at `path` is left as it was."""
        artifact.save(self._bundles, _as_path(path))

    def report(
        self, *, dims: Mapping[str, int] | None = None, target: str | None = None
    ) -> dict[str, Any]:
        """The dims, launches, memory and kernels of each variant, as plain JSON values.

        Sizes are those of a run with these `dims`, and with typical sizes of the others. It
        describes one target, by default the first.
        """
        return report(self._bundles_for(target)[0], dims) | {"targets": self.targets}

    def _bundles_for(self, target: str | None) -> list[Bundle]:
        """All of them for None, and those for any CPU for "cpu"."""
        if target in (None, self.target):
            return list(self._bundles)
        target = check_target(target)
        if found := [b for b in self._bundles if target in (b.target, b.target.partition(":")[0])]:
            return found
        raise ArtifactError(
            f"the program was compiled for {self.target}, not {target}; "
            "leave target out, or compile the model again"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        contents = io.BytesIO()
        artifact.write(self._bundles, contents)
        return load, (contents.getvalue(),)

    def __repr__(self) -> str:
        return f"<berth.Program for {self.target}, {len(self._bundle.variants)} variant(s)>"


def load(path: StrPath | bytes) -> Program:
    """Reads an artifact, from its path or its bytes. It holds native code: load what you trust."""
    if isinstance(path, bytes | bytearray | memoryview):
        return Program(*artifact.load(bytes(path)))
    return Program(*artifact.load(_as_path(path)))


def _as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected an artifact's path, but got a {type(path).__name__}")
    return Path(path)
