"""Generate a device module for each distinct pair of a kernel and its layouts.

The code takes every buffer at offset 0; the host adds the offset, and here states how it aligns.
So the launches of a repeated layer share their code.
"""

from dataclasses import replace
from math import gcd

from mlir import ir

from berth._codegen.backend import Backend, Port, Site
from berth._codegen.device_module import CODE, describe_kernel
from berth._codegen.emitters import Emitters
from berth._ir import ops
from berth._ir.contraction import find_contraction
from berth._ir.layout import Layout
from berth._ir.types import dtype_name, itemsize
from berth._plan import Kernel

from .._registry import register_pass
from .._support import host_ops


def _aligned(site: Site, launch: ops.LaunchOp, most: int) -> Site:
    def aligned(port: Port, buffer: ir.Value) -> Port:
        offset = 0 if port.packing else Layout.of(buffer).offset * itemsize(port.element)
        return replace(port, alignment=gcd(most, offset))

    inputs = tuple(map(aligned, site.inputs, launch.inputs))
    return replace(site, inputs=inputs, results=tuple(map(aligned, site.results, launch.results)))


def _bytes_moved(site: Site) -> int:
    """If each element crosses the memory bus once; a gather reads no more than it writes."""
    gathered = {read.tensor for read in site.kernel.reads if read.access is None}
    total = sum(port.layout.count * itemsize(port.element) for port in site.results)
    for argument, port in zip(site.kernel.arguments, site.arguments, strict=True):
        count = min(port.layout.count, port.layout.span)
        if argument in gathered and not site.kernel.root:
            count = min(count, site.results[0].layout.count)
        total += count * itemsize(port.element)
    return total


def _arithmetic_type(site: Site) -> str:
    if contraction := find_contraction(site.kernel):
        return dtype_name(contraction.lhs.tensor.type.element_type)
    return dtype_name(site.results[0].element)


def _emit(site: Site, backend: Backend, name: str) -> None:
    emitter = backend.emitter(site)
    device_module = backend.create_device_module(name)
    with ir.InsertionPoint(device_module.regions[0].blocks[0]):
        entries = tuple(emitter.emit(name))
    kernel = Kernel(
        name, emitter.name, entries, site.kernel.flops, _bytes_moved(site), sizes=(*emitter.sizes,)
    )
    describe_kernel(device_module, kernel, _arithmetic_type(site))


@register_pass("split-host-device")
def split_host_device(module: ir.Operation) -> None:
    emitters = Emitters(module)
    backend = emitters.backend
    names: dict[Site, str] = {}
    for launch in host_ops(module, ops.LaunchOp):
        site = _aligned(emitters.site(launch), launch, backend.alignment)
        if site not in names:
            names[site] = f"k{len(names)}_{site.kernel.name}"
            with ir.InsertionPoint(module.regions[0].blocks[0]), ir.Location.name(names[site]):
                _emit(site, backend, names[site])
        launch.attributes[CODE] = ir.FlatSymbolRefAttr.get(names[site])
