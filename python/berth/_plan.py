"""What the compiler hands to the runtime: plain data that an artifact's manifest holds.

Element types go by their NumPy names ("float32", "bfloat16", "uint8", "bool"). A `Size` is in
terms of the variant's dims, and `Variant.at` turns them all into ints.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from itertools import accumulate, count, takewhile
from typing import Any, TypeVar

from ._sizes import Dimension, Dims, Guard, Polynomial, Shape, Size, evaluate

_Size = TypeVar("_Size", int, Size)

# Of every planned buffer and weight. The runtime provides as much for the arena and each weight;
# a caller's input or output is only sure to be aligned to its element.
ALIGNMENT = 64
# The last input of a model that draws random numbers, which the runtime itself feeds: two uint64,
# the session's seed and the number of the run.
SEED_INPUT = "berth.seed"


def aligned(nbytes: _Size) -> _Size:
    return (nbytes + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of one variant. It is dense and row-major."""

    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class DeclaredTensor:
    """An input or output as the model declares it: a dimension may be a name, or unknown.

    A variant has only tensors, so it has a sequence or optional value `x` as its *parts*: `x[0]`,
    `x[1]` and so on. A tensor without elements stands for an empty sequence, `x[]`, and for an
    absent value, `x[none]`.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    has_default: bool = False  # an initializer that a feed may override
    is_sequence: bool = False  # its tensors may have any shapes
    is_optional: bool = False

    @property
    def is_container(self) -> bool:
        return self.is_sequence or self.is_optional

    @property
    def absent_name(self) -> str:
        return f"{self.name}[none]"

    def item_names(self, length: int) -> list[str]:
        return [f"{self.name}[{position}]" for position in range(length) or [""]]

    def items_among(self, names: Container[str]) -> list[str]:
        return list(takewhile(names.__contains__, (f"{self.name}[{n}]" for n in count())))

    def parts_among(self, names: Container[str]) -> list["DeclaredTensor"]:
        """Empty if it is a plain tensor."""
        if self.is_optional and self.absent_name in names:
            return [DeclaredTensor(self.absent_name, self.dtype, (0,))]
        if not self.is_sequence:
            return []
        if (empty := self.item_names(0)[0]) in names:
            return [DeclaredTensor(empty, self.dtype, (0,))]
        return [DeclaredTensor(name, self.dtype, None) for name in self.items_among(names)]


def as_parts(
    declared: Iterable[DeclaredTensor], names: Container[str]
) -> tuple[DeclaredTensor, ...]:
    """Each container gives way to its parts, if those are among the names."""
    return tuple(part for tensor in declared for part in tensor.parts_among(names) or [tensor])


@dataclass(frozen=True)
class Metadata:
    """What a model says of itself, by the names that ONNX Runtime's `get_modelmeta` has for it."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class Space(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    ARENA = "arena"  # `index` is a stage: each has its own
    STATUS = "status"  # one 32-bit word per launch that checks indices, zero when a run starts
    SIZES = "sizes"  # the values of `Kernel.sizes`, each an int64; `index` numbers the kernel


@dataclass(frozen=True)
class Region:
    """`nbytes` bytes, `offset` bytes into the input, output, weight or arena number `index`."""

    space: Space
    index: int
    offset: Size
    nbytes: Size


@dataclass(frozen=True)
class KernelOperand:
    """One pointer that a kernel takes. Strides count elements; a packed weight has none."""

    region: Region
    written: bool
    dtype: str  # as the IR has it: integers are all signed, and bool is int8
    shape: Shape
    strides: Shape | None
    value: str = ""  # the ONNX value that a written operand then holds, in row-major order


@dataclass(frozen=True)
class Entry:
    """A function of the compiled code.

    On a GPU it takes the launch's operands as pointers. On the CPU it is
    `void(void **operands, int64 begin, int64 end, void *scratch)`, and must be called once for
    each of the `grid[0]` tasks, in ranges of any size, on any threads. A thread's scratch keeps
    its contents between its calls of one entry, and its first 8 bytes are zero before the first.
    """

    symbol: str
    grid: tuple[Size, Size, Size]
    block: tuple[int, int, int] = (1, 1, 1)


@dataclass(frozen=True)
class Kernel:
    """A launch runs, in order, those entries whose grids are not empty: usually one of them."""

    name: str
    emitter: str
    entries: tuple[Entry, ...]
    flops: Size
    bytes_moved: Size
    # What the target adds to the report, such as registers and occupancy.
    statistics: dict[str, int | float] = field(default_factory=dict)
    sizes: Shape = ()  # what its code reads through its last pointer


@dataclass(frozen=True)
class Launch:
    """Runs a kernel on its inputs, destinations, then its workspace, status and sizes, if any.

    A kernel stores `i + 1` in the status word if the node `checks[i]` met an index out of range.
    `scratch` serves the first CPU thread; the runtime provides as much for each further one.
    """

    step: int  # its number among the variant's launches, in all branches and loops
    kernel: int
    operands: tuple[KernelOperand, ...]
    nodes: tuple[str, ...]
    checks: tuple[str, ...] = ()
    scratch: Region | None = None


@dataclass(frozen=True)
class If:
    """Runs `then` if the byte at `condition` is not zero."""

    condition: Region
    then: tuple["Command", ...]
    otherwise: tuple["Command", ...]


@dataclass(frozen=True)
class Measure:
    """Gives the dims of a stage, in their order, the int64 at each of `numbers`.

    When a stage begins, the run checks its guards, and takes its arena and its outputs.
    """

    stage: int
    numbers: tuple[Region, ...]


@dataclass(frozen=True)
class Loop:
    """Each trip begins `stage`, whose one dim counts the trips up from 0, or down to it.

    The loop also ends if the byte at `condition` is zero before a trip.
    """

    stage: int
    trips: Size
    body: tuple["Command", ...]
    condition: Region | None = None
    is_backward: bool = False


@dataclass(frozen=True)
class Put:
    """Appends bytes to a box, which is empty when a run starts and grows as needed."""

    box: int
    source: Region


@dataclass(frozen=True)
class Take:
    """Empties a box. If that doesn't just fill the destination, the run fails and names `node`."""

    box: int
    destination: Region
    node: str


Command = Launch | If | Measure | Loop | Put | Take


@dataclass(frozen=True)
class PlannedBuffer:
    """An allocation in the arena, which launches `first_step` to `last_step` use."""

    offset: Size
    nbytes: Size
    first_step: int
    last_step: int
    node: str
    dtype: str
    shape: Shape
    strides: Shape
    fills: tuple[str, ...] = ()  # the values that it is filled with
    aliases: tuple[str, ...] = ()  # its views, and the results that take its place
    stage: int = 0  # whose arena it is in
    takes_a_box: bool = False  # so it may hold data before its first launch


@dataclass(frozen=True)
class Weight:
    """A weight as the kernels read it. The key is a hash of its content and its packing."""

    key: str
    nbytes: int


@dataclass(frozen=True)
class Growth:
    """Output number `output` is input number `input` with more rows on `axis`.

    Its buffer has room for `capacity` rows. Without state that is its own length, so it is dense.
    """

    input: int
    output: int
    axis: int
    capacity: Size


@dataclass(frozen=True)
class Variant:
    """The model compiled for one signature."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # Inputs whose values decide a shape: the hex of the little-endian bytes compiled for.
    fixed_values: dict[str, str]
    kernels: tuple[Kernel, ...]
    commands: tuple[Command, ...]
    weights: tuple[Weight, ...]
    buffers: tuple[PlannedBuffer, ...]
    arena_bytes: Size
    lower_bound_bytes: int  # at the typical sizes
    status_words: int
    # The arena if every result but the outputs, and every launch's scratch, had its own memory.
    unshared_bytes: Size = 0
    dims: tuple[Dimension, ...] = ()  # each after those that its source names
    guards: tuple[Guard, ...] = ()  # in the order in which they are checked
    growths: tuple[Growth, ...] = ()
    late_arenas: tuple[Size, ...] = ()  # the bytes of those of stage 1, 2 and so on

    def at(self, sizes: Mapping[str, int] | None = None) -> "Variant":
        """The static variant for these sizes of its dims, and typical ones of the others."""
        if not self.dims:
            return self
        static = evaluated(replace(self, dims=(), guards=()), Dims(self.dims).values(sizes))
        changes = [(b.first_step, 1, aligned(b.nbytes)) for b in static.buffers]
        changes += [(b.last_step + 1, 0, -aligned(b.nbytes)) for b in static.buffers]
        live = accumulate(change for *_, change in sorted(changes))
        return replace(static, lower_bound_bytes=max(live, default=0))


def evaluated(part: Any, values: Mapping[str, int]) -> Any:
    """A part of a plan, with ints for its sizes."""
    if isinstance(part, Polynomial):
        return evaluate(part, values)
    if isinstance(part, tuple):
        return tuple(evaluated(each, values) for each in part)
    if is_dataclass(part) and not isinstance(part, type):
        return type(part)(*(evaluated(getattr(part, f.name), values) for f in fields(part)))
    return part


@dataclass(frozen=True)
class Code:
    """A variant's machine code."""

    binary: bytes  # a shared library, or an AMD code object
    cpu_features: tuple[str, ...] = ()  # what the library needs, as /proc/cpuinfo spells it
    llvm_ir: tuple[str, ...] = ()  # the modules that went to AMD's back end; `sim` runs these


def all_commands(commands: tuple[Command, ...]) -> Iterator[Command]:
    """In order, each followed by those that it holds."""
    for command in commands:
        yield command
        if isinstance(command, If):
            yield from all_commands(command.then + command.otherwise)
        elif isinstance(command, Loop):
            yield from all_commands(command.body)


def launches(commands: tuple[Command, ...]) -> Iterator[Launch]:
    """Every launch, in order of its step."""
    return (command for command in all_commands(commands) if isinstance(command, Launch))
