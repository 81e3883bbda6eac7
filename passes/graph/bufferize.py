"""Turns a program on tensors into one on buffers, without trying to save memory.

Every result gets a row-major allocation just before its launch. Views stay views; a reshape that
has no strided form reads a copy. Each output, each part of a concat and each result of a branch or
a trip is copied to its place, or filled there if it is a splat. The memory passes remove what is
needless.
"""

from collections import ChainMap

from mlir import ir
from mlir.dialects import arith, func, scf, tensor

from berth._ir import buffers, ops, views
from berth._ir.flow import current_row
from berth._ir.generic import splat_value
from berth._ir.layout import Layout
from berth._ir.state import STATE, TiedPair
from berth._ir.types import shape_of
from berth._ir.views import View
from berth._sizes import Size, is_empty

from .._registry import register_pass
from .._support import PassError, functions, host_functions

# Built where they are first needed, or read by the branch that they decide.
_DEFERRED = (
    ops.ViewOp,
    ops.WeightOp,
    ops.SizeOp,
    ops.SplatOp,
    arith.ConstantOp,
    arith.CmpIOp,
    tensor.EmptyOp,
    tensor.ExtractOp,
)


@register_pass("bufferize")
def bufferize(module: ir.Operation) -> None:
    scatters = {
        name
        for name, function in functions(module).items()
        if not function.is_external
        and any(isinstance(op, ops.ScatterOp) for op in function.entry_block)
    }
    for function in host_functions(module):
        types = [*function.type.inputs, *function.type.results]
        if all(isinstance(each, ir.RankedTensorType) for each in types):
            with ir.InsertionPoint(function), function.location:
                _bufferize_program(function, scatters)
            function.operation.erase()


def _bufferize_program(old: func.FuncOp, scatters: set[str]) -> None:
    """An argument that stands for a state's rows becomes a view of the output that holds them."""
    held = {
        state.output: (state, value) for value in old.arguments if (state := TiedPair.of(value))
    }
    fed = [value for value in old.arguments if not TiedPair.of(value)]
    types = [_row_major(value.type) for value in fed]
    given = old.attributes.get("arg_attrs")
    attributes = [given[value.arg_number] if given else ir.DictAttr.get() for value in fed]
    for number, result in enumerate(old.type.results):
        shape, marks = shape_of(result), {buffers.OUTPUT: ir.UnitAttr.get()}
        if number in held:
            state = held[number][0]
            shape, marks[STATE] = state.with_rows(shape, state.capacity), state.attribute()
        types.append(Layout.dense(shape).memref(result.element_type))
        attributes.append(ir.DictAttr.get(marks))
    new = func.FuncOp(old.sym_name.value, (types, []))
    for name in old.attributes:
        if name not in new.attributes and name != "res_attrs":
            new.attributes[name] = old.attributes[name]
    new.arg_attrs = attributes
    with ir.InsertionPoint(new.add_entry_block()):
        known, outputs = (
            dict(zip(fed, new.arguments, strict=False)),
            list(new.arguments)[len(fed) :],
        )
        for number, (state, value) in held.items():
            shape = shape_of(value)
            known[value] = state.first_rows(shape, state.held).build(outputs[number])
            outputs[number] = state.first_rows(shape, state.length).build(outputs[number])
        func.ReturnOp(_Scope(ChainMap(known), scatters).convert(old.entry_block, outputs))
    buffers.update_signature(new)


class _Scope:
    """Converts one block. `known` holds the buffer of each tensor that has one so far."""

    def __init__(self, known: ChainMap[ir.Value, ir.Value], scatters: set[str]) -> None:
        self._known, self._scatters = known, scatters
        self._dense: dict[ir.Value, ir.Value] = {}

    def convert(self, block: ir.Block, destinations: list[ir.Value]) -> list[ir.Value]:
        """Writes what the block yields to `destinations`, and returns the written values."""
        return self._write_all(self._convert_body(block), destinations)

    def _convert_body(self, block: ir.Block) -> list[ir.Value]:
        """Gives the tensors that the block yields."""
        *body, terminator = block
        for op in body:
            if not isinstance(op, _DEFERRED):
                with op.location:
                    self._known.update(zip(op.results, self._command(op), strict=True))
        return list(terminator.operands)

    def _write_all(self, values: list[ir.Value], destinations: list[ir.Value]) -> list[ir.Value]:
        written = []
        for value, destination in zip(values, destinations, strict=True):
            with value.location:
                written.append(self._write(value, destination))
        return written

    def _command(self, op: ir.OpView) -> list[ir.Value]:
        if isinstance(op, func.CallOp):
            return self._launch(op)
        if isinstance(op, tensor.ConcatOp):
            return [self._concat(op)]
        if isinstance(op, scf.IfOp):
            return self._branch(op)
        if isinstance(op, ops.IterateOp):
            return self._loop(op)
        if isinstance(op, ops.MeasureOp):
            return list(ops.MeasureOp(list(map(self._buffer, op.numbers)), op.dims).results)
        if isinstance(op, ops.PutOp):
            return list(ops.PutOp(self._stored(op.source), op.box).results)
        if isinstance(op, ops.TakeOp):
            destination = _allocate(op.result)
            return [ops.TakeOp(destination.type, op.box, destination=destination).result]
        raise PassError(op, "is not in a kernel; run fuse-kernels first")

    def _launch(self, call: func.CallOp) -> list[ir.Value]:
        operands = list(call.operands)
        data = operands.pop() if call.callee.value in self._scatters else None
        inputs = [self._buffer(operand) for operand in operands]
        destinations = [_allocate(result) for result in call.results]
        details = {n: call.attributes[n] for n in ("values", "checks") if n in call.attributes}
        if data is not None:
            destinations = [self._write(data, destinations[0])]
            details["accumulates"] = [0]
        types = [destination.type for destination in destinations]
        return list(ops.LaunchOp(types, call.callee, inputs, destinations, **details).results)

    def _concat(self, op: tensor.ConcatOp) -> ir.Value:
        whole, parts = _allocate(op.result), []
        axis = op.dim.value
        starts: list[Size] = [0] * op.result.type.rank
        for operand in op.operands:
            parts.append(self._write(operand, views.sliced(whole, starts, shape_of(operand))))
            starts[axis] += shape_of(operand)[axis]
        return buffers.join(whole, parts) if len(parts) > 1 else parts[0]

    def _branch(self, op: scf.IfOp) -> list[ir.Value]:
        condition = self._buffer(_condition(op))
        destinations = [_allocate(result) for result in op.results]
        branch = ops.IfOp([each.type for each in destinations], condition, destinations)
        for old, new in zip(op.regions, branch.regions, strict=True):
            with ir.InsertionPoint(new.blocks.append()):
                scope = _Scope(self._known.new_child(), self._scatters)
                ops.YieldOp(scope.convert(old.blocks[0], destinations))
        return list(branch.results)

    def _loop(self, op: ops.IterateOp) -> list[ir.Value]:
        carried, old = list(map(self._stored, op.initial)), op.step.blocks[0]
        stacks = [_allocate(result) for result in list(op.results)[len(carried) :]]
        types = [destination.type for destination in carried + stacks]
        flags = {"conditional": op.conditional, "backward": op.backward}
        loop = ops.LoopOp(types, op.counter, op.trips, carried + stacks, len(carried), **flags)
        known = self._known.new_child(dict(zip(old.arguments, carried, strict=True)))
        with ir.InsertionPoint(loop.step.blocks.append()):
            rows = [current_row(op, shape_of(stack)).build(stack) for stack in stacks]
            ops.YieldOp(_Scope(known, self._scatters)._trip(old, carried, rows))
        return list(loop.results)

    def _trip(
        self, body: ir.Block, carried: list[ir.Value], rows: list[ir.Value]
    ) -> list[ir.Value]:
        """The carried values are overwritten last, when nothing needs their old contents."""
        results, arguments = self._convert_body(body), list(body.arguments)
        rows = self._write_all(results[len(carried) :], rows)
        changed = [n for n, argument in enumerate(arguments) if results[n] != argument]
        old = (n for n in changed if views.view_chain(results[n])[0] in arguments)
        saved = {number: self._stored(results[number]) for number in old}
        written = list(carried)
        for number in changed:
            if number in saved:
                written[number] = buffers.copy(saved[number], carried[number])
            else:
                (written[number],) = self._write_all([results[number]], [carried[number]])
        return written + rows

    def _stored(self, value: ir.Value) -> ir.Value:
        """A row-major copy that nothing else uses."""
        return self._write(value, _allocate(value))

    def _write(self, value: ir.Value, destination: ir.Value) -> ir.Value:
        if is_empty(shape_of(value)):
            return destination
        if (element := splat_value(views.view_chain(value)[0])) is not None:
            return buffers.fill(destination, element)
        op = value.owner
        if isinstance(op, ops.ViewOp) and value not in self._known:
            # A copy reshapes too, so it needs no other copy before it.
            source = self._buffer(op.source)
            if View.of(op).layout(Layout.of(source)) is None:
                return buffers.copy(source, destination)
        return buffers.copy(self._buffer(value), destination)

    def _buffer(self, value: ir.Value) -> ir.Value:
        missing = [value]
        while missing[-1] not in self._known and isinstance(missing[-1].owner, ops.ViewOp):
            missing.append(missing[-1].owner.source)
        for each in reversed(missing):
            if each not in self._known:
                with each.location:
                    self._known[each] = self._deferred(each.owner)
        return self._known[value]

    def _deferred(self, op: ir.OpView) -> ir.Value:
        if isinstance(op, ops.WeightOp):
            memref = _row_major(op.result.type)
            return ops.WeightOp(memref, op.source, start=op.start, strides=op.strides).result
        if isinstance(op, ops.ViewOp):
            view, source = View.of(op), self._known[op.source]
            if view.layout(Layout.of(source)) is None:
                if op.source not in self._dense:
                    self._dense[op.source] = buffers.copy(source, _allocate(op.source))
                source = self._dense[op.source]
            return view.build(source)
        if (element := splat_value(op.result)) is None:
            raise PassError(op, "is read as a tensor, but is neither a splat nor a weight")
        return buffers.fill(_allocate(op.result), element)


def _condition(branch: scf.IfOp) -> ir.Value:
    comparison = branch.condition.owner
    if isinstance(comparison, arith.CmpIOp) and isinstance(comparison.lhs.owner, tensor.ExtractOp):
        return comparison.lhs.owner.tensor
    raise PassError(branch, "needs a condition that compares the element of a tensor with 0")


def _row_major(tensor_type: ir.Type) -> ir.Type:
    return Layout.dense(shape_of(tensor_type)).memref(tensor_type.element_type)


def _allocate(value: ir.Value) -> ir.Value:
    return buffers.alloc(Layout.dense(shape_of(value)), value.type.element_type)
