"""A code object on the GPU, and the HIP graphs that launch its kernels.

Graphs are built node by node. Stream capture would be shorter, but any thread of the process can
invalidate a capture by allocating memory.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any

from ...._plan import Command, Entry, If, Launch, Variant
from ...locks import new_lock
from ..base import Bindings, Executable, Observer
from .gpu import Gpu

# Steady runs come back to one set of addresses, or to a few if threads run at once.
_MAX_RECORDINGS = 64

_Addresses = tuple[int, ...]
_Recording = dict[int, Any]  # for one set of addresses: executable graphs, by their first step


def _stretches(commands: tuple[Command, ...]) -> Iterator[If | list[Launch]]:
    """Each If, and the launches between them."""
    for is_launch, group in groupby(commands, lambda command: isinstance(command, Launch)):
        if is_launch:
            yield [command for command in group if isinstance(command, Launch)]
        else:
            yield from (command for command in group if isinstance(command, If))


class _Arguments:
    """HIP takes the address of each argument, and has copied them all when a call returns."""

    def __init__(self, launch: Launch, bindings: Bindings) -> None:
        array = ctypes.c_void_p * len(launch.operands)
        self._values = array(*(bindings.address(operand.region) for operand in launch.operands))
        first, size = ctypes.addressof(self._values), ctypes.sizeof(ctypes.c_void_p)
        self._places = array(*range(first, first + ctypes.sizeof(array), size))
        self.address = ctypes.addressof(self._places)


class HipExecutable(Executable):
    def __init__(self, gpu: Gpu, variant: Variant, binary: bytes) -> None:
        self._gpu, self._variant, self._lock = gpu, variant, new_lock()
        self._stretches: dict[int, list[If | list[Launch]]] = {}  # by the commands' `id`
        self._idle: dict[_Addresses, _Recording] = {}  # the least recently used comes first
        self._functions: dict[str, Any] = {}
        self._binary = binary  # HIP may load it lazily
        with ExitStack() as resources, gpu.selected():
            gpu.retain()
            resources.callback(gpu.release)
            if variant.kernels:
                module = gpu.call("hipModuleLoadData", binary, doing="loading the code object")
                resources.callback(gpu.call, "hipModuleUnload", module)
                for symbol in (e.symbol for kernel in variant.kernels for e in kernel.entries):
                    self._functions[symbol] = gpu.call(
                        "hipModuleGetFunction", module, symbol.encode(), doing=f"finding {symbol}"
                    )
            self._resources = resources.pop_all()

    def run(self, bindings: Bindings, observer: Observer | None = None) -> None:
        key = (bindings.arena, bindings.status, *bindings.inputs, *bindings.outputs)
        key += tuple(bindings.weights)
        # A run takes its graphs out of the cache, so that no other thread uses or evicts them.
        with self._lock:
            recording = self._idle.pop(key, {})
        try:
            with self._gpu.stream("running the program") as stream:
                self._run_commands(self._variant.commands, bindings, observer, recording, stream)
        finally:
            self._put_back(key, recording)

    def _put_back(self, key: _Addresses, recording: _Recording) -> None:
        with self._lock:
            unwanted = self._idle.pop(key, {})
            self._idle[key] = recording
            if len(self._idle) > _MAX_RECORDINGS:
                unwanted = self._idle.pop(next(iter(self._idle)))
        for graph in unwanted.values():
            self._gpu.call("hipGraphExecDestroy", graph)

    def _run_commands(
        self,
        commands: tuple[Command, ...],
        bindings: Bindings,
        observer: Observer | None,
        recording: _Recording,
        stream: Any,
    ) -> None:
        if id(commands) not in self._stretches:
            self._stretches[id(commands)] = list(_stretches(commands))
        for stretch in self._stretches[id(commands)]:
            if isinstance(stretch, If):
                taken = self._read_byte(bindings.address(stretch.condition), stream)
                branch = stretch.then if taken else stretch.otherwise
                self._run_commands(branch, bindings, observer, recording, stream)
            elif observer:
                for launch in stretch:
                    observer(launch, bindings, partial(self._launch, launch, bindings, stream))
            else:
                if (step := stretch[0].step) not in recording:
                    recording[step] = self._record(stretch, bindings)
                self._gpu.call("hipGraphLaunch", recording[step], stream)

    def _read_byte(self, address: int, stream: Any) -> int:
        gpu, byte = self._gpu, ctypes.c_uint8()
        to_host = gpu.hip.hipMemcpyKind.hipMemcpyDeviceToHost
        gpu.call("hipMemcpyAsync", ctypes.addressof(byte), address, 1, to_host, stream)
        gpu.call("hipStreamSynchronize", stream, doing="reading the condition of an If")
        return byte.value

    def _entries(self, launch: Launch) -> tuple[Entry, ...]:
        return self._variant.kernels[launch.kernel].entries

    def _launch(self, launch: Launch, bindings: Bindings, stream: Any) -> None:
        arguments = _Arguments(launch, bindings)
        doing = f"running the nodes {', '.join(map(repr, launch.nodes))}"
        for entry in self._entries(launch):
            shape = (self._functions[entry.symbol], *entry.grid, *entry.block)
            self._gpu.call(
                "hipModuleLaunchKernel", *shape, 0, stream, arguments.address, None, doing=doing
            )
        self._gpu.call("hipStreamSynchronize", stream, doing=doing)

    def _record(self, launches: Sequence[Launch], bindings: Bindings) -> Any:
        """One chain of nodes: the memory plan relies on the launches' order."""
        gpu, previous = self._gpu, ctypes.c_void_p()
        graph = gpu.call("hipGraphCreate", 0)
        try:
            for launch in launches:
                arguments = _Arguments(launch, bindings)
                for entry in self._entries(launch):
                    after = (ctypes.addressof(previous), 1) if previous else (None, 0)
                    node = self._describe_node(entry, arguments)
                    previous.value = int(gpu.call("hipGraphAddKernelNode", graph, *after, node))
            return gpu.call("hipGraphInstantiateWithFlags", graph, 0)
        finally:
            gpu.call("hipGraphDestroy", graph)

    def _describe_node(self, entry: Entry, arguments: _Arguments) -> Any:
        node = self._gpu.hip.hipKernelNodeParams(
            func=int(self._functions[entry.symbol]),
            kernelParams=arguments.address,
            extra=None,
            sharedMemBytes=0,
        )
        node.gridDim.x, node.gridDim.y, node.gridDim.z = entry.grid
        node.blockDim.x, node.blockDim.y, node.blockDim.z = entry.block
        return node

    def close(self) -> None:
        if self._gpu.is_inherited:
            return
        # The stack goes on after a failure, so that all else is still freed.
        with self._gpu.selected(), self._resources as resources:
            while self._idle:
                for graph in self._idle.popitem()[1].values():
                    resources.callback(self._gpu.call, "hipGraphExecDestroy", graph)
