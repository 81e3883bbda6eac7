"""The GPU's memory, and the check that a program is meant for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...._errors import ArtifactError, DeviceError, InputError
from ...._plan import Code, Variant
from ...._targets import AMD_TARGETS, is_amd
from ...plan import Plan
from ...thread_pool import ThreadPool
from ..base import Device, Executable, Lender, StreamRuns, Transfer
from .executable import HipExecutable
from .gpu import Gpu
from .library import WAYS_OUT
from .stream_runs import HipStreamRuns
from .transfers import transferring


class HipDevice(Device):
    shares_host_memory = False
    takes_host_arrays = False

    def __init__(self, ordinal: int) -> None:
        self._gpu = Gpu(ordinal)
        self.name = self._gpu.name
        self._allocated: set[int] = set()

    def describe(self) -> str:
        gpu = self._gpu
        return f"{gpu.card or 'GPU'}, {gpu.architecture}, HIP {gpu.version[0]}.{gpu.version[1]}"

    def default_target(self) -> str:
        if not is_amd(architecture := self._gpu.architecture):
            raise DeviceError(
                f"{self.name} is a {architecture}, but Berth compiles only for "
                f"{', '.join(AMD_TARGETS)}. {WAYS_OUT}"
            )
        return architecture

    def allocate(self, nbytes: int) -> int:
        gpu = self._gpu
        with gpu.selected():
            memory = gpu.call("hipMalloc", max(nbytes, 1), doing=f"allocating {nbytes:,} bytes")
        gpu.retain()
        self._allocated.add(int(memory))
        return int(memory)

    def free(self, address: int) -> None:
        gpu = self._gpu
        self._allocated.discard(address)
        if gpu.is_inherited:
            return
        try:
            with gpu.selected():
                gpu.call("hipFree", address)
        finally:
            gpu.release()

    def check_block(self, address: int) -> None:
        """The kernels' atomics are silently lost in pinned or managed memory."""
        if address in self._allocated:
            return
        gpu = self._gpu
        found = gpu.call("hipPointerGetAttributes", address, doing="checking an allocator's block")
        is_plain = found.type == gpu.hip.hipMemoryType.hipMemoryTypeDevice and not found.isManaged
        if not is_plain or found.device != gpu.ordinal:
            raise InputError(
                f"the allocator for {self.name} returned pinned or managed memory, or another "
                "GPU's; it must return memory from hipMalloc on this one"
            )

    @contextmanager
    def transferring(
        self, sent: Sequence[Transfer], received: Sequence[Transfer], stream: int | None
    ) -> Iterator[int | None]:
        with transferring(self._gpu, sent, received, stream) as handle:
            yield handle

    def stream_runs(self, memory: Lender, plan: Plan) -> StreamRuns:
        return HipStreamRuns(self._gpu, memory, plan)

    def upload(self, address: int, host: int, nbytes: int) -> None:
        self._copy(address, host, nbytes, "HostToDevice")

    def download(self, host: int, address: int, nbytes: int) -> None:
        self._copy(host, address, nbytes, "DeviceToHost")

    def _copy(self, destination: int, source: int, nbytes: int, kind: str) -> None:
        gpu = self._gpu
        if nbytes:
            with gpu.stream("copying") as stream:
                gpu.copy(destination, source, nbytes, kind, stream)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        if nbytes:
            with self._gpu.stream("filling memory") as stream:
                self._gpu.call("hipMemsetAsync", address, byte, nbytes, stream)

    def load(
        self, target: str, variant: Variant, code: Code, *, pool: ThreadPool, check_memory: bool
    ) -> Executable:
        if target != (own := self.default_target()):
            other_device = "sim" if is_amd(target) else "cpu"
            raise ArtifactError(
                f"the program is for {target}, but {self.name} is a {own}; compile the model with "
                f'target="{own}" (--target {own}), or use device="{other_device}"'
            )
        return HipExecutable(self._gpu, variant, code.binary)
