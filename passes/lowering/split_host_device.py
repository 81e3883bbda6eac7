"""Generate a device module for each distinct pair of a kernel and its layouts.

The code takes every buffer at offset 0; the host adds the offset, and here states how it aligns.
So the launches of a repeated layer share their code.

A launch whose results are empty in a run gets an empty grid. What the code needs of the sizes, such
as indices that fit 32 bits, joins the module's guards.
"""

from dataclasses import replace
from io import BytesIO
from math import gcd

from mlir import ir

from berth._codegen.backend import Backend, Port, Site
from berth._codegen.device_module import CODE, describe_kernel
from berth._codegen.emitters import Emitters
from berth._codegen.forking import forked_map
from berth._errors import CompilerError
from berth._ir import ops
from berth._ir.layout import Layout
from berth._ir.locations import node_names
from berth._ir.sizes import write_dims
from berth._ir.types import itemsize
from berth._plan import Kernel
from berth._sizes import (
    Claim,
    Condition,
    Dims,
    Guard,
    Size,
    active_dims,
    evident,
    minimum,
    multiple_of,
    product,
    typical,
)

from .._registry import register_pass
from .._support import host_ops

_SITES_PER_PROCESS = 8  # for fewer, starting one costs more than it saves
_TOO_LARGE = "these sizes would overflow its indices; compile with larger typical sizes"


def _aligned(site: Site, launch: ops.LaunchOp, most: int) -> Site:
    def aligned(port: Port, buffer: ir.Value) -> Port:
        offset = 0 if port.packing else Layout.of(buffer).offset * itemsize(port.element)
        return replace(port, alignment=gcd(most, multiple_of(offset)))

    inputs = tuple(map(aligned, site.inputs, launch.inputs))
    return replace(site, inputs=inputs, results=tuple(map(aligned, site.results, launch.results)))


def _bytes_moved(site: Site) -> Size:
    """If each element crosses the memory bus once; a gather reads no more than it writes."""
    gathered = {read.tensor for read in site.kernel.reads if read.access is None}
    total = sum(port.layout.count * itemsize(port.element) for port in site.results)
    for argument, port in zip(site.kernel.arguments, site.arguments, strict=True):
        count = product(
            n for n, step in zip(port.layout.shape, port.layout.strides, strict=True) if step
        )
        if argument in gathered and not site.kernel.root:
            count = minimum(count, site.results[0].layout.count)
        total += count * itemsize(port.element)
    return total


def _emit(site: Site, backend: Backend, name: str) -> list[Claim]:
    emitter = backend.emitter(site)
    device_module = backend.create_device_module(name)
    with ir.InsertionPoint(device_module.regions[0].blocks[0]):
        emitted = emitter.emit(name)
    runs = minimum(product(site.kernel.shape), 1)
    entries = tuple(replace(e, grid=(e.grid[0] * runs, e.grid[1], e.grid[2])) for e in emitted)
    kernel = Kernel(
        name, emitter.name, entries, site.kernel.flops, _bytes_moved(site), sizes=(*emitter.sizes,)
    )
    describe_kernel(device_module, kernel, str(emitter.arithmetic_type))
    return emitter.conditions()


def _add_guards(module: ir.Operation, needs: dict[Claim, str]) -> None:
    """The tightest comes first, as it often implies the rest.

    None is required, since a variant whose typical sizes are larger gets code that can take them.
    """
    dims, guards = active_dims(), list[Guard]()
    conditions = [claim for claim in needs if isinstance(claim, Condition) and not evident(claim)]
    for claim in sorted(conditions, key=lambda condition: typical(condition.size)):
        # A run checks the guards of a late dim only if it gets that far.
        checked = (g for g in guards if dims.stages_in(g.size) <= dims.stages_in(claim.size))
        if claim.is_equality or not any(evident(claim.size >= guard.size) for guard in checked):
            guards.append(Guard(claim.size, claim.is_equality, needs[claim], _TOO_LARGE))
    write_dims(module, Dims(dims.dimensions.values(), [*dims.guards, *guards]))


@register_pass("split-host-device")
def split_host_device(module: ir.Operation) -> None:
    emitters = Emitters(module, may_pack=False)
    backend = emitters.backend
    names: dict[Site, str] = {}
    nodes: dict[Site, str] = {}  # one that each serves
    for launch in host_ops(module, ops.LaunchOp):
        site = _aligned(emitters.site(launch), launch, backend.alignment)
        name = names.setdefault(site, f"k{len(names)}_{site.kernel.name}")
        nodes.setdefault(site, next(iter(node_names(launch.location)), ""))
        launch.attributes[CODE] = ir.FlatSymbolRefAttr.get(name)

    def emit_apart(site: Site) -> tuple[bytes, list[Claim]]:
        """As bytecode, since another process may be doing this."""
        holder, bytecode = ir.Module.create(), BytesIO()
        with ir.InsertionPoint(holder.body), ir.Location.name(names[site]):
            conditions = _emit(site, backend, names[site])
        holder.operation.write_bytecode(bytecode)
        return bytecode.getvalue(), conditions

    try:
        emitted = forked_map(emit_apart, [*names], len(names) // _SITES_PER_PROCESS)
    except ChildProcessError:
        raise CompilerError("a process crashed while it generated kernels") from None
    needs: dict[Claim, str] = {}  # each with a node that has it
    for node, (bytecode, conditions) in zip(nodes.values(), emitted, strict=True):
        holder = ir.Module.parse(bytecode)
        holder.body.operations[0].operation.clone(ir.InsertionPoint(module.regions[0].blocks[0]))
        needs |= dict.fromkeys(conditions, node)
    _add_guards(module, needs)
