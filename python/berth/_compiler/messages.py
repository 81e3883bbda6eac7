"""What passes between a process and its compiler worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._plan import DeclaredTensor, Metadata
from .._sizes import Regime
from .cache import entry_name

Progress = Callable[[str], None]  # told the name of each step as it starts


@dataclass(frozen=True)
class Describe:
    """Answered with a `Description`."""

    contents: Path | bytes
    name: str
    token: bytes  # equal tokens let the worker use the model that it has read already


@dataclass(frozen=True)
class Description:
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    external_files: tuple[Path, ...]
    metadata: Metadata


@dataclass(frozen=True)
class Compile:
    """Answered with `Built`'s variant, code and others, once the weights are in `folder`."""

    model: Describe
    target: str
    regime: Regime
    values: dict[str, np.ndarray]
    dump_ir: Path | None
    disabled_passes: tuple[str, ...]
    from_pass: str
    precision: str | None
    for_generation: bool
    tuning: dict[str, int]
    folder: Path
    fingerprint: str
    known_weights: frozenset[str]  # the keys of those that the asker has already


def weight_entry(fingerprint: str, key: str) -> str:
    return entry_name("weight", fingerprint, key)


@dataclass(frozen=True)
class News:
    """Any number of these come before the answer, and an empty one whenever all is quiet."""

    step: str = ""  # that has started
    others: tuple[Regime, ...] = ()  # of the variant, which the importer has just found


Listener = Callable[[News], None]  # by raising, it ends the compile


@dataclass(frozen=True)
class Failed:
    error: Exception  # a `berth.Error`, or `NoRoom`
    traceback: str


class NoRoom(Exception):
    """The folder can't take the weights."""
