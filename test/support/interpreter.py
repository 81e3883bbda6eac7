"""A reference interpreter for the `berth` dialect, over real strided memory.

It takes every address from a value's type, and shares no code with the memory passes. An allocation
starts as NaN; in a planned function it lies at its offset in one arena.
"""

from dataclasses import dataclass

import numpy as np
from mlir import ir

from .tiny_kernels import kernel_named

_DTYPES = {"f32": np.float32, "f64": np.float64, "i8": np.int8}


@dataclass
class _Memory:
    data: np.ndarray  # bytes
    # A launch with a stale destination writes memory of its own, which the destination follows.
    mirror: tuple[ir.Value, ir.Value] | None = None


def _geometry(memref):
    """The shape, strides and offset in bytes, and the dtype."""
    dtype = np.dtype(_DTYPES[str(memref.element_type)])
    strides, offset = memref.get_strides_and_offset()
    strides = [s * dtype.itemsize * (n > 1) for s, n in zip(strides, memref.shape, strict=True)]
    return tuple(memref.shape), strides, offset * dtype.itemsize, dtype


def _extent(memref):
    shape, strides, offset, dtype = _geometry(memref)
    return offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) + dtype.itemsize


def _poison(nbytes):
    return np.full(nbytes, 0xFF, np.uint8)


class _Interpreter:
    def __init__(self, function, weights):
        self.weights, self.memory = weights, {}
        attributes = function.attributes
        planned = "berth.arena_bytes" in attributes
        self.arena = _poison(attributes["berth.arena_bytes"].value) if planned else None

    def array(self, value):
        shape, strides, offset, dtype = _geometry(value.type)
        return np.ndarray(shape, dtype, self.memory[value].data, offset, strides)

    def define(self, value, contents=None):
        self.memory[value] = _Memory(_poison(_extent(value.type)))
        if contents is not None:
            self.array(value)[...] = contents
            self.memory[value].data.flags.writeable = False

    def run(self, block):
        for op in block:
            getattr(self, "on_" + op.operation.name.partition(".")[2])(op)

    def on_alloc(self, op):
        self.define(op.result)
        if self.arena is not None:
            self.memory[op.result].data = self.arena[op.offset.value :][: _extent(op.result.type)]

    def on_weight(self, op):
        self.define(op.result, self.weights[op.source.value])

    def on_view(self, op):
        self.memory[op.result] = self.memory[op.operands[0]]

    on_join = on_view

    def on_yield(self, op):
        pass

    on_return = on_yield

    def on_fill(self, op):
        self.memory[op.result] = self.memory[op.destination]
        self.array(op.result)[...] = op.value.value
        self.written(op.result)

    def on_copy(self, op):
        self.memory[op.result] = self.memory[op.destination]
        self.copy(op.source, op.result)

    def on_if(self, op):
        self.run(op.regions[0 if self.array(op.condition).item() else 1].blocks[0])
        for result, destination in zip(op.results, op.destinations, strict=True):
            self.memory[result] = self.memory[destination]

    def on_launch(self, op):
        accumulated = list(op.accumulates or ())
        for number, (result, old) in enumerate(zip(op.results, op.destinations, strict=True)):
            self.memory[result] = self.memory[old]
            if _geometry(result.type) != _geometry(old.type):
                self.define_stale(result, old, number in accumulated)
        results = [self.array(result) for result in op.results]
        arguments = [*map(self.array, op.inputs), *(results[n] for n in accumulated)]
        kernel_named(op.kernel.value).run(arguments, results)
        for result in op.results:
            self.written(result)

    def define_stale(self, result, old, is_accumulated):
        self.define(result)
        if is_accumulated:
            self.array(result).flat = np.resize(self.array(old), self.array(result).size)
        if self.array(result).size == self.array(old).size:
            self.memory[result].mirror = (result, old)

    def copy(self, source, destination):
        source_array, destination_array = self.array(source), self.array(destination)
        for number in range(source_array.size):
            destination_array.flat[number] = source_array.flat[number]
        self.written(destination)

    def written(self, value):
        if mirror := self.memory[value].mirror:
            self.copy(*mirror)


def interpret(function, inputs, weights):
    """What the outputs hold after a run. `inputs` has the other arguments, by number."""
    interpreter = _Interpreter(function, weights)
    arguments = list(function.arguments)
    for number, argument in enumerate(arguments):
        interpreter.define(argument, inputs.get(number))
    interpreter.run(function.entry_block)
    return [interpreter.array(a) for number, a in enumerate(arguments) if number not in inputs]
