"""The interface between a session and the hardware that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..._plan import Code, Launch, Region, Space, Variant
from ..thread_pool import ThreadPool


@dataclass(slots=True)
class Bindings:
    """The device addresses of one run's memory."""

    inputs: Sequence[int]
    outputs: Sequence[int]
    weights: Sequence[int]
    arena: int
    status: int
    # CPU only: `Executable.extra_scratch_bytes` for the threads after the first.
    extra_scratch: int = 0

    def address(self, region: Region) -> int:
        match region.space:
            case Space.INPUT:
                return self.inputs[region.index] + region.offset
            case Space.OUTPUT:
                return self.outputs[region.index] + region.offset
            case Space.WEIGHT:
                return self.weights[region.index] + region.offset
        return (self.arena if region.space is Space.ARENA else self.status) + region.offset


# Called for each launch that a run reaches, with a function that runs it to its end. The
# function may be called again. `check_memory`, the profiler and `berth verify` are observers.
Observer = Callable[[Launch, Bindings, Callable[[], None]], None]


class Executable(ABC):
    """A variant's code, loaded. Any number of threads may run it at once."""

    extra_scratch_bytes: int = 0

    @abstractmethod
    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        """Runs the commands, and returns when they have finished."""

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

    @abstractmethod
    def load(
        self, target: str, variant: Variant, code: Code, *, pool: ThreadPool, check_memory: bool
    ) -> Executable:
        """Raises ArtifactError, before it loads anything, if the code doesn't fit the device."""
