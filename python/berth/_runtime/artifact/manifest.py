"""An artifact's members, and what its manifest holds."""

import struct
from dataclasses import dataclass, field

from ..._plan import DeclaredTensor, Metadata, Variant

# Of the way that the runtime calls kernels; see `Entry` and `Launch`.
RUNTIME_ABI = 2

MANIFEST, CHECKSUMS, WEIGHTS, PROGRAM = (
    "manifest.json",
    "checksums.json",
    "weights.bin",
    "program.bin",
)
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra fields


@dataclass(frozen=True)
class StoredWeight:
    offset: int
    nbytes: int
    checksum: str


@dataclass(frozen=True)
class StoredCode:
    binary: str  # these two are names of members
    llvm_ir: tuple[str, ...]
    cpu_features: tuple[str, ...]
    target: str = ""  # in format 1, the manifest's


@dataclass(frozen=True)
class Manifest:
    format_version: int
    runtime_abi: int
    producer: str
    target: str
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    variants: tuple[Variant, ...]
    code: tuple[StoredCode, ...]  # one per variant
    weights: dict[str, StoredWeight]
    metadata: Metadata = field(default_factory=Metadata)
