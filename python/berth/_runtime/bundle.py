"""All that a compiled program consists of."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._plan import Code, DeclaredTensor, Variant
from .blob import Blob


@dataclass(frozen=True)
class Bundle:
    target: str
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    variants: tuple[tuple[Variant, Code], ...]
    weights: Mapping[str, Blob]  # by `Weight.key`
