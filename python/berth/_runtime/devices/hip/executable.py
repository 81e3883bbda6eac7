"""A code object on the GPU, and the HIP graphs that launch its kernels.

Graphs are built node by node. Stream capture would be shorter, but any thread of the process can
invalidate a capture by allocating memory.
"""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import chain
from typing import Any

from ...._plan import Entry, Launch, Variant
from ...locks import new_lock
from ..base import Bindings, Executable, Grid, Observer
from ..walking import Walk, run_singly
from .gpu import Gpu

# Steady runs come back to one set of sizes and addresses, or to a few if threads run at once.
_MAX_RECORDINGS = 64

# Before 7.12, HIP walks a graph by recursion, with a frame for each node of a chain.
_LONGEST_CHAIN = 256
# Before 7.14, threads that build graphs at once can give two nodes one id, which drops a kernel.
_building = new_lock()

_Key = tuple[int, ...]  # a run's sizes and addresses
_Recording = dict[int, list[Any]]  # executable graphs, by their first step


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
        own = self._gpu.stream("running the program")
        with own if bindings.stream is None else nullcontext(bindings.stream) as stream:
            if observer:
                self._gpu.call("hipStreamSynchronize", stream, doing="copying the inputs")
                copy = partial(self._copy, stream)
                run_launch = partial(self._launch_timed, bindings, stream)
                run_singly(self._variant, bindings, observer, copy, run_launch)
            else:
                self._run_stretches(bindings, stream)

    def _run_stretches(self, bindings: Bindings, stream: Any) -> None:
        stretches = Walk(bindings, partial(self._copy, stream)).stretches(self._variant.commands)
        if bindings.late:  # a graph would hold the sizes and addresses of one trip, or one run
            for launch in chain.from_iterable(stretches):
                self._launch(bindings, stream, launch)
            return
        key = (bindings.arena, bindings.status, bindings.kernel_tables, *bindings.inputs)
        key += (*bindings.outputs, *bindings.weights)
        key += tuple(bindings.sizes.of_dims.values()) if bindings.sizes else ()
        # A run takes its graphs out of the cache, so that no other thread uses or evicts them.
        with self._lock:
            # A graph costs more than the launches that it saves, unless its key comes again.
            may_differ = bool(self._variant.dims) or bindings.has_callers_tensors
            is_direct = may_differ and key not in self._idle
            recording = self._idle.pop(key, {})
        try:
            for stretch in stretches:
                if is_direct:
                    for launch in stretch:
                        self._launch(bindings, stream, launch)
                    continue
                if (step := stretch[0].step) not in recording:
                    recording[step] = self._record(stretch, bindings)
                for graph in recording[step]:
                    self._gpu.call("hipGraphLaunch", graph, stream)
        finally:
            self._put_back(key, recording)

    def _put_back(self, key: _Key, recording: _Recording) -> None:
        with self._lock:
            unwanted = self._idle.pop(key, {})
            self._idle[key] = recording
            if len(self._idle) > _MAX_RECORDINGS:
                unwanted = self._idle.pop(next(iter(self._idle)))
        self._destroy(unwanted)

    def _destroy(self, recording: _Recording) -> None:
        # The stack goes on after a failure, so that all else is still freed.
        with ExitStack() as graphs:
            for graph in chain(*recording.values()):
                graphs.callback(self._gpu.call, "hipGraphExecDestroy", graph)
            if recording:
                self._gpu.finish_detached()

    def _copy(self, stream: Any, destination: int, source: int, nbytes: int, kind: str) -> None:
        self._gpu.copy(destination, source, nbytes, kind, stream)
        if kind != "DeviceToDevice":
            self._gpu.call("hipStreamSynchronize", stream, doing="reading a condition or a size")

    def _launch(self, bindings: Bindings, stream: Any, launch: Launch) -> None:
        arguments, doing = _Arguments(launch, bindings), _doing(launch)
        for entry, grid in bindings.entries(self._variant, launch):
            shape = (self._functions[entry.symbol], *grid, *entry.block)
            self._gpu.call(
                "hipModuleLaunchKernel", *shape, 0, stream, arguments.address, None, doing=doing
            )

    def _launch_timed(self, bindings: Bindings, stream: Any, launch: Launch) -> float:
        """The seconds by the GPU's clock, which leave out the host's call and its wait."""
        gpu, events = self._gpu, []
        with ExitStack() as resources:
            for _number in range(2):
                events.append(gpu.call("hipEventCreateWithFlags", 0))
                resources.callback(gpu.call, "hipEventDestroy", events[-1])
            gpu.call("hipEventRecord", events[0], stream)
            self._launch(bindings, stream, launch)
            gpu.call("hipEventRecord", events[1], stream)
            gpu.call("hipStreamSynchronize", stream, doing=_doing(launch))
            return float(gpu.call("hipEventElapsedTime", *events)) / 1e3

    def _record(self, launches: Sequence[Launch], bindings: Bindings) -> list[Any]:
        nodes = [
            (entry, grid, _Arguments(launch, bindings))
            for launch in launches
            for entry, grid in bindings.entries(self._variant, launch)
        ]
        graphs = []
        with _building, ExitStack() as unfinished:
            for first in range(0, len(nodes), _LONGEST_CHAIN):
                graphs.append(self._record_chain(nodes[first : first + _LONGEST_CHAIN]))
                unfinished.callback(self._gpu.call, "hipGraphExecDestroy", graphs[-1])
            unfinished.pop_all()
        return graphs

    def _record_chain(self, nodes: Sequence[tuple[Entry, Grid, _Arguments]]) -> Any:
        """Each node follows the one before it: the memory plan relies on the launches' order."""
        gpu, previous = self._gpu, ctypes.c_void_p()
        graph = gpu.call("hipGraphCreate", 0)
        try:
            for node in nodes:
                after = (ctypes.addressof(previous), 1) if previous else (None, 0)
                described = self._describe_node(*node)
                previous.value = int(gpu.call("hipGraphAddKernelNode", graph, *after, described))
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
        with self._gpu.selected(), self._resources as resources:
            while self._idle:
                resources.callback(self._destroy, self._idle.popitem()[1])
            self._gpu.finish_detached()
