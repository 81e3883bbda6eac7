"""Reads a fully lowered module into the plan, code and weights of a variant."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import xxhash
from mlir import ir

from .. import _plan
from .._codegen.backend import Port
from .._codegen.device_module import CODE, FILLS, device_modules, read_kernel
from .._codegen.emitters import Emitters
from .._codegen.tied_weights import stored_form
from .._importer import Imported
from .._ir import ops
from .._ir.arena import ARENA_BYTES, LOWER_BOUND_BYTES, arena_of, slot_offsets
from .._ir.attributes import read_size
from .._ir.buffers import accumulated
from .._ir.flow import HOST_STEPS, dims_set_by, stage_set_by
from .._ir.layout import Layout, span_bytes
from .._ir.locations import node_names
from .._ir.sizes import read_dims
from .._ir.state import TiedPair
from .._ir.types import dtype_name, itemsize, shape_of
from .._ir.views import weight_source
from .._plan import Region, Space, aligned
from .._sizes import (
    Atom,
    Dimension,
    Dims,
    Sample,
    Size,
    active_dims,
    fixed,
    least,
    maximum,
    product,
    typical,
)
from .._weights import RECIPES, PackedWeight, WeightStore
from ..passes._support import host_functions, host_ops
from ..passes.memory._aliases import aliased_operands


def assemble(
    imported: Imported, store: WeightStore
) -> tuple[_plan.Variant, _plan.Code, tuple[PackedWeight, ...]]:
    module = imported.module.operation
    (main,) = host_functions(module)
    dims = read_dims(module)
    code, kernels = _compile_kernels(module)
    namer = _OffsetNamer(dims)
    offsets, (arena_bytes, *late_arenas) = _arenas(module, dims, namer)
    host = _HostReader(store, kernels, offsets, bool(dims.dimensions))
    for number, argument in enumerate(main.arguments):
        output = number - len(imported.inputs)
        space, index = (Space.INPUT, number) if output < 0 else (Space.OUTPUT, output)
        host.regions[argument] = Region(space, index, 0, span_bytes(argument))
        host.roots[argument] = argument
    commands = host.read(main.entry_block)
    weights = tuple(weight for _, weight in host.weights.values())
    variant = _plan.Variant(
        inputs=tuple(
            replace(spec, shape=shape_of(value))
            for spec, value in zip(imported.inputs, main.arguments, strict=False)
        ),
        outputs=imported.outputs,
        fixed_values=imported.fixed_values,
        kernels=kernels,
        commands=commands,
        weights=tuple(_plan.Weight(weight.key, weight.nbytes) for weight in weights),
        buffers=tuple(host.buffers.values()),
        arena_bytes=main.attributes[ARENA_BYTES].value
        if ARENA_BYTES in main.attributes
        else arena_bytes,
        lower_bound_bytes=main.attributes[LOWER_BOUND_BYTES].value,
        status_words=host.status_words,
        unshared_bytes=_unshared_bytes(module, list(main.arguments)[len(imported.inputs) :]),
        dims=tuple(namer.dims.dimensions.values()),
        guards=tuple(dims.guards),
        late_arenas=tuple(late_arenas),
        growths=tuple(
            _plan.Growth(s.input, s.output, s.axis, s.capacity)
            for s in map(TiedPair.of, main.arguments)
            if s
        ),
    )
    return variant, code, weights


def _arenas(
    module: ir.Operation, dims: Dims, namer: "_OffsetNamer"
) -> tuple[dict[ir.Value, Size], list[Size]]:
    """The offset of each allocation that has a slot, and the bytes of each stage's arena."""
    arenas: list[list[ops.AllocOp]] = [[] for _ in range(dims.last_stage + 1)]
    for alloc in host_ops(module, ops.AllocOp):
        arenas[arena_of(alloc.result)].append(alloc)
    offsets, sizes = zip(*(slot_offsets(arena, namer.highest) for arena in arenas), strict=True)
    return dict(ChainMap(*offsets)), list(sizes)


def _compile_kernels(module: ir.Operation) -> tuple[_plan.Code, tuple[_plan.Kernel, ...]]:
    backend, modules = Emitters(module).backend, device_modules(module)
    code, by_symbol = backend.compile(modules)
    kernels = []
    for kernel, element in map(read_kernel, modules):
        statistics = _worst([by_symbol.get(entry.symbol, {}) for entry in kernel.entries])
        estimate = backend.estimate(typical(kernel.flops), typical(kernel.bytes_moved), element)
        kernels.append(replace(kernel, statistics=statistics | estimate))
    return code, tuple(kernels)


def _worst(entries: list[dict[str, int | float]]) -> dict[str, int | float]:
    """Of a kernel's alternatives. Only of occupancy is more better."""
    return {
        name: (min if "occupancy" in name else max)(entry[name] for entry in entries)
        for name in entries[0]
    }


class _OffsetNamer:
    """Makes a dim of each offset that takes a `max`, so that the offsets above it stay short."""

    def __init__(self, dims: Dims) -> None:
        self.dims = Dims(dims.dimensions.values())
        self._values, self._names = Sample(dims.values()), dict[Size, Size]()

    def highest(self, ends: list[Size]) -> Size:
        kept: list[Size] = []
        for end in sorted(set(ends), key=lambda size: (-self._values.value(size), str(size))):
            if not any((low := least(other - end)) is not None and low >= 0 for other in kept):
                kept.append(end)
        return reduce(self._larger, kept) if kept else 0

    def _larger(self, a: Size, b: Size) -> Size:
        source = Atom.call("max", a, b).size
        if source not in self._names:
            name = self.dims.unused_name(f"offset{len(self._names)}_")
            self._values[name] = self._values.value(source)
            self._names[source] = self.dims.add(Dimension(name, source, typical=self._values[name]))
        return self._names[source]


def _unshared_bytes(module: ir.Operation, outputs: list[ir.Value]) -> Size:
    def total(buffers: Iterable[ir.Value]) -> Size:
        return sum(aligned(product(shape_of(b)) * itemsize(b.type.element_type)) for b in buffers)

    written = []
    for launch in host_ops(module, ops.LaunchOp):
        written += [r for n, r in enumerate(launch.results) if n not in accumulated(launch)]
        written += [buffer for buffer in (launch.workspace, launch.scratch) if buffer is not None]
    allocated = (alloc.result for alloc in host_ops(module, ops.AllocOp))
    return max(total(written) - total(outputs), total(allocated), key=typical)


def _pack(store: WeightStore, source: str, layout: Layout, port: Port) -> np.ndarray:
    array = store.view(source, int(layout.offset), fixed(layout.shape), fixed(layout.strides))
    if port.packing:
        return RECIPES[port.packing.recipe].pack(array, *port.packing.parameters)
    return array.transpose(port.layout.order)


class _HostReader:
    def __init__(
        self,
        store: WeightStore,
        kernels: Sequence[_plan.Kernel],
        offsets: dict[ir.Value, Size],
        is_open: bool,
    ) -> None:
        self.store, self.offsets, self.is_open = store, offsets, is_open
        self.kernels = {kernel.name: (number, kernel) for number, kernel in enumerate(kernels)}
        self.roots: dict[ir.Value, ir.Value] = {}
        self.regions: dict[ir.Value, Region] = {}  # of the roots
        self.weights: dict[str, tuple[int, PackedWeight]] = {}
        self.buffers: dict[ir.Value, _plan.PlannedBuffer] = {}
        self.steps = self.status_words = 0

    def read(self, block: ir.Block) -> tuple[_plan.Command, ...]:
        commands: list[_plan.Command] = []
        for op in block:
            if isinstance(op, ops.AllocOp | ops.WeightOp):
                self.roots[op.result] = op.result
            elif isinstance(op, ops.ViewOp | ops.JoinOp):
                self.roots[op.result] = self.roots[op.operands[0]]
            elif isinstance(op, (ops.LaunchOp, ops.IfOp, ops.LoopOp, *HOST_STEPS)):
                commands.append(self._command(op))
                for result, destination in zip(op.results, aliased_operands(op), strict=True):
                    self.roots[result] = self.roots[destination]
        return tuple(commands)

    def _command(self, op: ir.OpView) -> _plan.Command:
        match op:
            case ops.IfOp():
                condition = self._region(op.condition)
                then, otherwise = (self.read(region.blocks[0]) for region in op.regions)
                return _plan.If(condition, then, otherwise)
            case ops.LoopOp():
                return self._loop(op)
            case ops.MeasureOp():
                numbers = dict(zip(dims_set_by(op), map(self._region, op.numbers), strict=True))
                ordered = (numbers[name] for name in active_dims().dimensions if name in numbers)
                return _plan.Measure(stage_set_by(op), tuple(ordered))
            case ops.PutOp():
                return _plan.Put(op.box.value, self._region(op.source))
            case ops.TakeOp():
                region, root = self._region(op.destination), self.roots[op.destination]
                if root in self.buffers:
                    self.buffers[root] = replace(self.buffers[root], takes_a_box=True)
                return _plan.Take(op.box.value, region, ", ".join(node_names(op.location)))
        return self._launch(op)

    def _loop(self, op: ops.LoopOp) -> _plan.Loop:
        """A buffer from outside that the body uses is in use at all its steps."""
        outer, first = set(self.roots), self.steps
        condition = self._region(op.destinations[0]) if op.conditional else None
        body = self.read(op.step.blocks[0])
        for root, planned in self.buffers.items():
            if root in outer and planned.last_step >= first:
                steps = min(planned.first_step, first), max(planned.last_step, self.steps - 1)
                self.buffers[root] = replace(planned, first_step=steps[0], last_step=steps[1])
        return _plan.Loop(stage_set_by(op), read_size(op.trips), body, condition, op.backward)

    def _launch(self, op: ops.LaunchOp) -> _plan.Launch:
        values = [name.value for name in op.values or ()] or [""] * len(op.results)
        checks = tuple(name.value for name in op.checks or ())
        nodes = tuple(node_names(op.location))
        operands = [self._operand(buffer, written=False) for buffer in op.inputs]
        for buffer, value in zip(op.destinations, values, strict=True):
            operands.append(replace(self._operand(buffer, written=True), value=value))
            self._note_write(buffer, op, value or ", ".join(nodes))
        if op.workspace is not None:
            operands.append(self._operand(op.workspace, written=True))
        if checks:
            status = Region(Space.STATUS, 0, 4 * self.status_words, 4)
            operands.append(_plan.KernelOperand(status, True, "int32", (1,), (1,)))
            self.status_words += 1
        scratch = None if op.scratch is None else self._region(op.scratch)
        number, kernel = self.kernels[op.attributes[CODE].value]
        if self.is_open:
            table = Region(Space.SIZES, number, 0, 8 * len(kernel.sizes))
            operands.append(_plan.KernelOperand(table, False, "int64", (len(kernel.sizes),), (1,)))
        self.steps += 1
        return _plan.Launch(self.steps - 1, number, tuple(operands), nodes, checks, scratch)

    def _operand(self, buffer: ir.Value, written: bool) -> _plan.KernelOperand:
        port = Port.of(buffer)
        strides = None if port.packing else port.layout.strides
        dtype = dtype_name(port.element)
        return _plan.KernelOperand(self._region(buffer), written, dtype, port.layout.shape, strides)

    def _region(self, buffer: ir.Value) -> Region:
        """Also notes that the current step uses the buffer."""
        root, port = self.roots[buffer], Port.of(buffer)
        if root not in self.regions:
            add = self._add_weight if isinstance(root.owner, ops.WeightOp) else self._add_buffer
            self.regions[root] = add(root)
        if root in self.buffers:
            self.buffers[root] = replace(self.buffers[root], last_step=self.steps)
        whole = self.regions[root]
        offset = 0 if port.packing else Layout.of(buffer).offset * itemsize(port.element)
        return replace(whole, offset=whole.offset + offset, nbytes=maximum(port.nbytes, 0))

    def _add_weight(self, weight: ir.Value) -> Region:
        port, source = Port.of(weight), weight_source(weight)
        assert source
        key = xxhash.xxh3_128_hexdigest(repr((source[0], stored_form(source[1], port))).encode())
        packed = PackedWeight(key, int(port.nbytes), partial(_pack, self.store, *source, port))
        number, _ = self.weights.setdefault(key, (len(self.weights), packed))
        return Region(Space.WEIGHT, number, 0, port.nbytes)

    def _add_buffer(self, buffer: ir.Value) -> Region:
        planned = self.buffers[buffer] = _plan.PlannedBuffer(
            offset=self.offsets[buffer]
            if buffer.owner.offset is None
            else buffer.owner.offset.value,
            nbytes=span_bytes(buffer),
            first_step=self.steps,
            last_step=self.steps,
            node=", ".join(node_names(buffer.location)),
            dtype=dtype_name(buffer.type.element_type),
            shape=shape_of(buffer),
            strides=Layout.of(buffer).strides,
            stage=arena_of(buffer),
        )
        return Region(Space.ARENA, planned.stage, planned.offset, planned.nbytes)

    def _note_write(self, buffer: ir.Value, launch: ops.LaunchOp, name: str) -> None:
        root = self.roots[buffer]
        if not (planned := self.buffers.get(root)):
            return
        if FILLS in launch.attributes:
            planned = replace(planned, fills=(*planned.fills, str(launch.attributes[FILLS].value)))
        elif buffer != root:
            planned = replace(
                planned, aliases=(*planned.aliases, f"{name} {list(shape_of(buffer))}")
            )
        self.buffers[root] = planned
