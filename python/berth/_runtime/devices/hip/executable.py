"""A code object on the GPU, and the HIP graphs that launch its kernels.

Graphs are built node by node. Stream capture would be shorter, but any thread of the process can
invalidate a capture by allocating memory.
"""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from ...._plan import Entry, Launch, Region, Variant
from ...locks import new_lock
from ..base import Bindings, Executable, Grid, Observer, run_singly, stretches
from .gpu import Gpu

# Steady runs come back to one set of sizes and addresses, or to a few if threads run at once.
_MAX_RECORDINGS = 64

_Key = tuple[int, ...]  # a run's sizes and addresses
_Recording = dict[int, Any]  # executable graphs, by their first step


def _doing(launch: Launch) -> str:
    return f"running the nodes {', '.join(map(repr, launch.nodes))}"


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
        self._idle: dict[_Key, _Recording] = {}  # the least recently used comes first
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
        with self._gpu.stream("running the program") as stream:
            if observer:
                read_byte = partial(self._read_byte, stream)
                run_launch = partial(self._launch_and_wait, bindings, stream)
                run_singly(self._variant, bindings, observer, read_byte, run_launch)
            else:
                self._run_stretches(bindings, stream)

    def _run_stretches(self, bindings: Bindings, stream: Any) -> None:
        def is_set(condition: Region) -> int:
            return self._read_byte(stream, bindings.address(condition))

        key = (bindings.arena, bindings.status, bindings.kernel_tables, *bindings.inputs)
        key += (*bindings.outputs, *bindings.weights)
        key += tuple(bindings.sizes.of_dims.values()) if bindings.sizes else ()
        # A run takes its graphs out of the cache, so that no other thread uses or evicts them.
        with self._lock:
            # A graph costs more than the launches that it saves, unless its sizes come again.
            is_direct = bool(self._variant.dims) and key not in self._idle
            recording = self._idle.pop(key, {})
        try:
            for stretch in stretches(self._variant.commands, is_set):
                if is_direct:
                    for launch in stretch:
                        self._launch(bindings, stream, launch)
                    continue
                if (step := stretch[0].step) not in recording:
                    recording[step] = self._record(stretch, bindings)
                self._gpu.call("hipGraphLaunch", recording[step], stream)
        finally:
            self._put_back(key, recording)

    def _put_back(self, key: _Key, recording: _Recording) -> None:
        with self._lock:
            unwanted = self._idle.pop(key, {})
            self._idle[key] = recording
            if len(self._idle) > _MAX_RECORDINGS:
                unwanted = self._idle.pop(next(iter(self._idle)))
        for graph in unwanted.values():
            self._gpu.call("hipGraphExecDestroy", graph)

    def _read_byte(self, stream: Any, address: int) -> int:
        gpu, byte = self._gpu, ctypes.c_uint8()
        to_host = gpu.hip.hipMemcpyKind.hipMemcpyDeviceToHost
        gpu.call("hipMemcpyAsync", ctypes.addressof(byte), address, 1, to_host, stream)
        gpu.call("hipStreamSynchronize", stream, doing="reading the condition of an If")
        return byte.value

    def _launch(self, bindings: Bindings, stream: Any, launch: Launch) -> None:
        arguments, doing = _Arguments(launch, bindings), _doing(launch)
        for entry, grid in bindings.entries(self._variant, launch):
            shape = (self._functions[entry.symbol], *grid, *entry.block)
            self._gpu.call(
                "hipModuleLaunchKernel", *shape, 0, stream, arguments.address, None, doing=doing
            )

    def _launch_and_wait(self, bindings: Bindings, stream: Any, _: Variant, launch: Launch) -> None:
        self._launch(bindings, stream, launch)
        self._gpu.call("hipStreamSynchronize", stream, doing=_doing(launch))

    def _record(self, launches: Sequence[Launch], bindings: Bindings) -> Any:
        """One chain of nodes: the memory plan relies on the launches' order."""
        gpu, previous = self._gpu, ctypes.c_void_p()
        graph = gpu.call("hipGraphCreate", 0)
        try:
            for launch in launches:
                arguments = _Arguments(launch, bindings)
                for entry, grid in bindings.entries(self._variant, launch):
                    after = (ctypes.addressof(previous), 1) if previous else (None, 0)
                    node = self._describe_node(entry, grid, arguments)
                    previous.value = int(gpu.call("hipGraphAddKernelNode", graph, *after, node))
            return gpu.call("hipGraphInstantiateWithFlags", graph, 0)
        finally:
            gpu.call("hipGraphDestroy", graph)

    def _describe_node(self, entry: Entry, grid: Grid, arguments: _Arguments) -> Any:
        node = self._gpu.hip.hipKernelNodeParams(
            func=int(self._functions[entry.symbol]),
            kernelParams=arguments.address,
            extra=None,
            sharedMemBytes=0,
        )
        node.gridDim.x, node.gridDim.y, node.gridDim.z = grid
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
