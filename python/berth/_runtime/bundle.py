"""All that a compiled program consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._plan import Code, DeclaredTensor, Metadata, Variant, as_parts
from .blob import Blob

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Bundle:
    target: str
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    variants: tuple[tuple[Variant, Code], ...]
    weights: Mapping[str, Blob]  # by `Weight.key`
    metadata: Metadata = field(default_factory=Metadata)
    format_version: int = FORMAT_VERSION  # of the artifact that it was read from

    @property
    def input_parts(self) -> tuple[DeclaredTensor, ...]:
        """The inputs, with the parts that were compiled for in the place of each container."""
        return as_parts(self.inputs, {spec.name for spec in self.variants[0][0].inputs})
