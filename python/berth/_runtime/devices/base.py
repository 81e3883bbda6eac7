"""The interface between a session and the hardware that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from ..._plan import Code, Entry, Launch, Region, Space, Variant
from ..._sizes import Size
from ..late import LateRun
from ..plan import Plan, Sizes
from ..purpose import Purpose
from ..run import Run
from ..thread_pool import ThreadPool

Grid = tuple[int, ...]


@dataclass(slots=True)
class Bindings:
    """The device addresses of one run's memory, and its sizes."""

    inputs: Sequence[int]
    outputs: Sequence[int]
    weights: Sequence[int]
    arena: int
    status: int
    # The CPU needs the rest but `kernel_tables`. On a GPU a static variant needs none of it.
    sizes: Sizes | None = None
    extra_scratch: int = 0  # `Sizes.thread_scratch_bytes` for each thread after the first
    run: Run | None = None
    kernel_tables: int = 0  # a copy of `Sizes.kernel_tables`
    stream: int | None = None  # with one, `Executable.run` only puts the work into it
    has_callers_tensors: bool = False  # whose addresses may be others in the next run
    late: LateRun | None = None  # if the plan has late dims; `sizes` are then its own

    def size(self, size: Size) -> int:
        return self.sizes[size] if self.sizes else int(size)

    def address(self, region: Region) -> int:
        offset = self.size(region.offset)
        if (late := self.late) and (region.space, region.index) in late.flat.late_blocks:
            return late.blocks[late.flat.late_blocks[region.space, region.index]].address + offset
        match region.space:
            case Space.INPUT:
                return self.inputs[region.index] + offset
            case Space.OUTPUT:
                return self.outputs[region.index] + offset
            case Space.WEIGHT:
                return self.weights[region.index] + offset
            case Space.SIZES:
                assert self.sizes
                tables = self.kernel_tables or self.sizes.kernel_tables[0]
                return tables + self.sizes.plan.flat.table_offsets[region.index] + offset
        return (self.arena if region.space is Space.ARENA else self.status) + offset

    def entries(self, variant: Variant, launch: Launch) -> list[tuple[Entry, Grid]]:
        """Those that run at these sizes, since their grids are not empty."""
        entries = variant.kernels[launch.kernel].entries
        grids = [tuple(map(self.size, entry.grid)) for entry in entries]
        return [pair for pair in zip(entries, grids, strict=True) if min(pair[1]) > 0]


# Called for each launch that a run reaches and doesn't skip, with a function that runs it to its
# end, and on a GPU returns the seconds that it took. The function may be called again. The launch's
# sizes are ints. `check_memory`, the profiler and `berth verify` are observers.
Observer = Callable[[Launch, Bindings, Callable[[], float | None]], None]


class Executable(ABC):
    """A variant's code, loaded. Any number of threads may run it at once."""

    @abstractmethod
    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        """Runs the commands, and returns when they have finished."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Transfer:
    """Bytes that go between the caller's `own` memory and the place where kernels find them."""

    staged: int
    own: int
    nbytes: int
    is_on_device: bool = False


class Lender(Protocol):
    """What a device sees of an environment's `DeviceMemory`."""

    device: "Device"
    lend: Callable[[int, Purpose, Run], int]

    def take_back(self, run: Run) -> None: ...


class StreamRuns(ABC):
    """The runs of one variant that return before their work has finished."""

    @abstractmethod
    def memory(self, stream: int, nbytes: int) -> AbstractContextManager[tuple[int, int]]:
        """A block and the status words. Raises InputError if an earlier run set one of those."""

    @abstractmethod
    def enqueuing(
        self,
        stream: int,
        sizes: Sizes,
        tables: int,
        sent: Sequence[Transfer],
        received: Sequence[Transfer],
        needed: object,
    ) -> AbstractContextManager[None]:
        """Goes around a run, within `memory`. It keeps `needed` until the work has finished."""

    @abstractmethod
    def close(self) -> None: ...


class Device(ABC):
    name: str  # "cpu", "sim" or "hip:N"
    # Whether its addresses are this process's, so that weights can be mapped.
    shares_host_memory: bool
    # Whether kernels may use a caller's arrays directly. AMD code needs ALIGNMENT, and a HIP
    # graph fixed addresses, so those devices get staging buffers.
    takes_host_arrays: bool

    @abstractmethod
    def default_target(self) -> str: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Memory at a multiple of ALIGNMENT. Raises OutOfMemoryError."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, host: int, nbytes: int) -> None: ...

    @abstractmethod
    def download(self, host: int, address: int, nbytes: int) -> None: ...

    @abstractmethod
    def fill(self, address: int, byte: int, nbytes: int) -> None: ...

    def describe(self) -> str:
        return self.name

    def check_block(self, address: int) -> None:  # noqa: B027 (most devices take any memory)
        """Raises InputError if kernels can't work in a block that an allocator gave."""

    @contextmanager
    def transferring(
        self, sent: Sequence[Transfer], received: Sequence[Transfer], stream: int | None
    ) -> Iterator[int | None]:
        """Goes around a run, and gives its stream, if any. All has finished when it is left."""
        for each in sent:
            self.upload(each.staged, each.own, each.nbytes)
        yield None
        for each in received:
            self.download(each.own, each.staged, each.nbytes)

    def stream_runs(self, memory: Lender, plan: Plan) -> StreamRuns | None:
        """None for a device that has no streams."""
        return None

    @abstractmethod
    def load(
        self, target: str, variant: Variant, code: Code, *, pool: ThreadPool, check_memory: bool
    ) -> Executable:
        """Raises ArtifactError, before it loads anything, if the code doesn't fit the device."""
