"""The GPU's memory, and the check that a program is meant for it."""

from ...._errors import ArtifactError, DeviceError
from ...._plan import Code, Variant
from ...._targets import AMD_TARGETS, is_amd
from ...thread_pool import ThreadPool
from ..base import Device, Executable
from .executable import HipExecutable
from .gpu import WAYS_OUT, Gpu


class HipDevice(Device):
    shares_host_memory = False
    takes_host_arrays = False

    def __init__(self, ordinal: int) -> None:
        self._gpu = Gpu(ordinal)
        self.name = self._gpu.name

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
        return int(memory)

    def free(self, address: int) -> None:
        gpu = self._gpu
        if gpu.is_inherited:
            return
        try:
            with gpu.selected():
                gpu.call("hipFree", address)
        finally:
            gpu.release()

    def upload(self, address: int, host: int, nbytes: int) -> None:
        self._copy(address, host, nbytes, "hipMemcpyHostToDevice")

    def download(self, host: int, address: int, nbytes: int) -> None:
        self._copy(host, address, nbytes, "hipMemcpyDeviceToHost")

    def _copy(self, destination: int, source: int, nbytes: int, kind: str) -> None:
        gpu = self._gpu
        if nbytes:
            with gpu.stream("copying") as stream:
                direction = gpu.hip.hipMemcpyKind[kind]
                gpu.call("hipMemcpyAsync", destination, source, nbytes, direction, stream)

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
