"""The functions of the stand-in, as strict as HIP's documentation allows.

Work waits in its stream until that is synchronised, so a missing wait gives wrong results.
"""

import ctypes
import gc
import inspect
import itertools
import os
import subprocess
import threading
import traceback
from collections import Counter
from ctypes import c_int, c_uint, c_void_p
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

from berth._runtime.devices.host import aligned_bytes

from .code_object import read_metadata

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NOT_FOUND, LAUNCH_FAILURE = 1, 2, 100, 500, 719
NOT_READY = 600
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _ON_DEVICE = 1, 2, 3
_HOST_MEMORY, _DEVICE_MEMORY = 1, 2
_ARCHITECTURE_OFFSET = 1160  # in hipDeviceProp_tR0600


class _NodeParameters(ctypes.Structure):
    _fields_ = (
        ("block", c_uint * 3),
        ("extra", c_void_p),
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("arguments", c_void_p),
        ("shared_bytes", c_uint),
    )


def build_library(folder, name="libamdhip64.so"):
    """Makes `folder` a ROCM_PATH."""
    functions = " ".join(f"FORWARD({each})" for each in dir(StandIn) if each.startswith("hip"))
    library = Path(folder, "lib", name)
    library.parent.mkdir(exist_ok=True)
    source = Path(__file__).with_name("stand_in.cpp")
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", f"-DFUNCTIONS={functions}"]
    subprocess.run([*command, source, "-o", library], check=True)


def _read_code_object(address):
    """HIP isn't told the size either. The section headers come last."""
    header = ctypes.string_at(address, 64)
    start, size, count = (int.from_bytes(header[a:b], "little") for a, b in _SECTION_FIELDS)
    binary = ctypes.string_at(address, start + size * count)
    return binary, read_metadata(binary)


_SECTION_FIELDS = ((40, 48), (58, 60), (60, 62))


@cache
def _parameters(name):
    return list(inspect.signature(getattr(StandIn, name)).parameters.values())[1:]


class StandIn:
    """`run_kernel(binary, symbol, architecture, grid, block, addresses)` does the launches.

    `failures[name]` is a status that the function's next call returns. `misuses` collects the
    calls that broke a rule.
    """

    def __init__(self, architectures, run_kernel):
        self.architectures, self.run_kernel = architectures, run_kernel
        self.calls, self.failures, self.misuses = Counter(), {}, []
        self.live = {}  # handle or address -> (kind, device, object)
        self.version, self.copies = 60300000, Counter()  # by direction
        self.default_stream = []
        # `duration(symbol, grid, block)` gives a launch's milliseconds, as events tell them.
        self.duration, self._clock = lambda *launch: 1.0, 0.0
        self._handles, self._thread = itertools.count(0x1000, 16), threading.local()
        self._lock = threading.Lock()
        signature = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
        self._handler = signature(self._handle)
        library = ctypes.CDLL(next(Path(os.environ["ROCM_PATH"]).glob("lib/libamdhip64.so*")))
        c_void_p.in_dll(library, "stand_in_handler").value = ctypes.cast(
            self._handler, c_void_p
        ).value

    @property
    def device(self):
        return getattr(self._thread, "device", 0)

    def _handle(self, name, words):
        name = name.decode()
        # The upper half of a 32-bit argument's register is undefined.
        arguments = [
            words[n] & 0xFFFFFFFF if parameter.annotation is int else words[n]
            for n, parameter in enumerate(_parameters(name))
        ]
        with self._lock:
            self.calls[name] += 1
            gc.disable()  # a tensor that is collected would call in again, and wait for the lock
            try:
                return self.failures.pop(name, None) or getattr(self, name)(*arguments) or 0
            except Exception:
                self.misuses.append(f"{name}: {traceback.format_exc()}")
                return INVALID_VALUE
            finally:
                gc.enable()

    def _create(self, kind, out, value, handle=None):
        c_void_p.from_address(out).value = handle = handle or next(self._handles)
        self.live[handle] = (kind, self.device, value)

    def _get(self, kind, handle):
        if (kind, handle) == ("stream", 0):
            return self.default_stream
        assert self.live[handle][:2] == (kind, self.device), f"not a {kind} of the current device"
        return self.live[handle][2]

    def _destroy(self, kind, handle):
        assert self.live.pop(handle)[0] == kind

    def _kind_of(self, address, nbytes):
        for start, (kind, device, own) in self.live.items():
            is_visible = kind == "pinned" or (kind, device) == ("memory", self.device)
            if is_visible and 0 <= address - start <= len(own) - nbytes:
                return kind
        return None

    def _require_memory(self, address, nbytes):
        assert self._kind_of(address, nbytes) == "memory", "not memory of the current device"

    def hipRuntimeGetVersion(self, out):
        c_int.from_address(out).value = self.version

    def hipHostMalloc(self, out, nbytes, flags: int):
        memory = aligned_bytes(nbytes)
        memory[:] = 0xFF
        self._create("pinned", out, memory, memory.ctypes.data)

    def hipHostFree(self, address):
        self._destroy("pinned", address)

    def hipPointerGetAttributes(self, out, address):
        kind = {"memory": _DEVICE_MEMORY, "pinned": _HOST_MEMORY}[self._kind_of(address, 1)]
        (c_int * 2).from_address(out)[:] = kind, self.device

    def hipEventCreateWithFlags(self, out, flags: int):
        self._create("event", out, SimpleNamespace(queue=None, time=None))

    def hipEventDestroy(self, event):
        self._destroy("event", event)

    def hipEventRecord(self, event, stream):
        own = self._get("event", event)
        own.queue, own.time = self._get("stream", stream), None
        own.queue.append(lambda: setattr(own, "time", self._clock))

    def hipEventQuery(self, event):
        return NOT_READY if self._get("event", event).time is None else 0

    def hipEventSynchronize(self, event):
        own = self._get("event", event)
        while own.time is None:
            own.queue.pop(0)()

    def hipEventElapsedTime(self, out, start, stop):
        first, last = (self._get("event", event).time for event in (start, stop))
        ctypes.c_float.from_address(out).value = last - first

    def hipGetLastError(self):
        pass

    def hipGetDeviceCount(self, out):
        c_int.from_address(out).value = len(self.architectures)
        return 0 if self.architectures else NO_DEVICE

    def hipGetDevice(self, out):
        c_int.from_address(out).value = self.device

    def hipSetDevice(self, device: int):
        assert device < len(self.architectures)
        self._thread.device = device

    def hipGetDevicePropertiesR0600(self, out, device: int):
        name = f"{self.architectures[device]}:sramecc+:xnack-\0".encode()
        ctypes.memmove(out + _ARCHITECTURE_OFFSET, name, len(name))

    def hipMalloc(self, out, nbytes):
        assert nbytes, "HIP would return a null pointer"
        memory = aligned_bytes(nbytes)
        memory[:] = 0xFF
        self._create("memory", out, memory, memory.ctypes.data)

    def hipFree(self, address):
        self._destroy("memory", address)

    def hipStreamCreateWithFlags(self, out, flags: int):
        self._create("stream", out, [])

    def hipStreamDestroy(self, stream):
        self._destroy("stream", stream)

    def hipStreamSynchronize(self, stream):
        queue = self._get("stream", stream)
        while queue:
            queue.pop(0)()

    def hipMemcpyAsync(self, destination, source, nbytes, kind: int, stream):
        ends = {_HOST_TO_DEVICE: [destination], _DEVICE_TO_HOST: [source]}
        for address in [destination, source] if kind == _ON_DEVICE else ends[kind]:
            self._require_memory(address, nbytes)
        is_pageable = None in (self._kind_of(destination, nbytes), self._kind_of(source, nbytes))
        self.copies[{1: "up", 2: "down", 3: "across"}[kind] + " unpinned" * is_pageable] += 1
        self._get("stream", stream).append(partial(ctypes.memmove, destination, source, nbytes))

    def hipMemsetAsync(self, address, byte: int, nbytes, stream):
        self._require_memory(address, nbytes)
        self._get("stream", stream).append(partial(ctypes.memset, address, byte, nbytes))

    def hipModuleLoadData(self, out, image):
        self._create("module", out, (*_read_code_object(image), {}))

    def hipModuleUnload(self, module):
        for function in self.live[module][2][2].values():
            self._destroy("function", function)
        self._destroy("module", module)

    def hipModuleGetFunction(self, out, module, name):
        binary, kernels, functions = self._get("module", module)
        if (symbol := ctypes.string_at(name).decode()) not in kernels:
            return NOT_FOUND
        functions[symbol] = handle = functions.get(symbol) or next(self._handles)
        return self._create("function", out, (binary, kernels[symbol]), handle)

    def _bind(self, function, grid, block, arguments):
        """Copies the arguments now, as HIP does."""
        binary, kernel = self._get("function", function)
        assert min(grid) > 0 and tuple(kernel[".reqd_workgroup_size"]) == block
        count = sum(not each[".value_kind"].startswith("hidden") for each in kernel[".args"])
        places = (c_void_p * count).from_address(arguments)
        addresses = [c_void_p.from_address(place).value for place in places]

        def run():
            self._get("function", function)
            assert all(self._kind_of(address, 0) for address in addresses), "memory was freed"
            self._clock += self.duration(kernel[".name"], grid, block)
            architecture = self.architectures[self.device]
            self.run_kernel(binary, kernel[".name"], architecture, grid, block, addresses)

        return run

    def hipModuleLaunchKernel(
        self,
        function,
        x: int,
        y: int,
        z: int,
        i: int,
        j: int,
        k: int,
        lds: int,
        stream,
        args,
        extra,
    ):
        assert not lds and not extra
        self._get("stream", stream).append(self._bind(function, (x, y, z), (i, j, k), args))

    def hipGraphCreate(self, out, flags: int):
        assert not flags
        self._create("graph", out, {})

    def hipGraphDestroy(self, graph):
        self._destroy("graph", graph)

    def hipGraphAddKernelNode(self, out, graph, dependencies, count, parameters):
        nodes, node = self._get("graph", graph), _NodeParameters.from_address(parameters)
        after = list((c_void_p * count).from_address(dependencies)) if count else []
        assert after == list(nodes)[-1:], "the node may overlap the one before it"
        assert not node.extra and not node.shared_bytes
        c_void_p.from_address(out).value = handle = next(self._handles)
        nodes[handle] = self._bind(node.function, (*node.grid,), (*node.block,), node.arguments)

    def hipGraphInstantiateWithFlags(self, out, graph, flags):
        self._create("executable graph", out, list(self._get("graph", graph).values()))

    def hipGraphExecDestroy(self, graph):
        queues = [own for kind, _, own in self.live.values() if kind == "stream"]
        waiting = {node for queue in (*queues, self.default_stream) for node in queue}
        assert waiting.isdisjoint(self.live[graph][2]), "the graph is still in a stream"
        self._destroy("executable graph", graph)

    def hipGraphLaunch(self, graph, stream):
        self._get("stream", stream).extend(self._get("executable graph", graph))
