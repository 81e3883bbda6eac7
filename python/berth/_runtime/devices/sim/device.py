"""Runs an AMD program's host commands, with each launch simulated on all threads."""

from dataclasses import replace
from functools import partial

from ...._errors import ArtifactError, CompilerError
from ...._plan import Code, Launch, Variant, launches
from ...._targets import AMD_TARGETS, is_amd
from ...thread_pool import ThreadPool
from ..base import Bindings, Executable, Observer
from ..host import HostDevice, copy_on_host
from ..shared_library import SharedLibrary
from ..walking import run_singly
from . import core
from .translator import DESCRIPTION_SUFFIX, Request, Translator

# Below this many FLOPs and bytes per kernel, optimising the host code takes longer than it saves.
_WORTH_OPTIMIZING = 20_000_000


class SimExecutable(Executable):
    def __init__(
        self, target: str, variant: Variant, library: SharedLibrary, threads: int, checked: bool
    ) -> None:
        self._variant, self._library = variant, library
        self._descriptions = {
            entry.symbol: library.address(entry.symbol + DESCRIPTION_SUFFIX)
            for kernel in variant.kernels
            for entry in kernel.entries
        }
        self._simulate = partial(
            core.launch, wave_size=core.wave_size(target), threads=threads, check_memory=checked
        )

    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        run_singly(self._variant, bindings, observer, copy_on_host, partial(self._launch, bindings))

    def _launch(self, bindings: Bindings, launch: Launch) -> None:
        kernel = self._variant.kernels[launch.kernel]
        addresses = [bindings.address(operand.region) for operand in launch.operands]
        for entry, (x, y, z) in bindings.entries(self._variant, launch):
            entry = replace(entry, grid=(x, y, z))
            description = self._descriptions[entry.symbol]
            if fault := self._simulate(description, entry, launch.operands, addresses):
                nodes = ", ".join(map(repr, launch.nodes)) or "none"
                raise CompilerError(f"kernel {kernel.name} (nodes: {nodes}) is faulty: {fault}")

    def close(self) -> None:
        self._library.close()


class SimDevice(HostDevice):
    name = "sim"
    takes_host_arrays = False

    def __init__(self) -> None:
        super().__init__()
        self._translator = Translator()

    def describe(self) -> str:
        return "the simulator"

    def default_target(self) -> str:
        return "gfx942"

    def load(
        self, target: str, variant: Variant, code: Code, *, pool: ThreadPool, check_memory: bool
    ) -> Executable:
        if not is_amd(target):
            raise ArtifactError(
                f"the program is for {target}, but the sim device runs those for "
                f"{', '.join(AMD_TARGETS)}; use the cpu device, or compile for one of these"
            )
        typical = variant.at()
        kernels = [typical.kernels[launch.kernel] for launch in launches(typical.commands)]
        work = sum(int(kernel.flops + kernel.bytes_moved) for kernel in kernels)
        optimize = work > _WORTH_OPTIMIZING * len(variant.kernels)
        request = Request(code.llvm_ir, target, check_memory, optimize, core.library()._name)
        library = SharedLibrary(self._translator.translate(request))
        try:
            return SimExecutable(target, variant, library, pool.threads, check_memory)
        except BaseException:
            library.close()
            raise
