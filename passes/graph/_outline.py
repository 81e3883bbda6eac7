"""Turns the policy's kernels into private functions, and calls them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.generic import Access, build_parallel, identity
from berth._ir.kernel import payload
from berth._ir.locations import fused_location, node_names, value_name
from berth._ir.types import shape_of

from .._support import functions
from ._accesses import plain_loop
from ._blocks import captured
from ._dataflow import CONSTANTS, Edge, Kind, OpNode
from ._generics import Input
from ._policy import FusionGroup


class Outliner:
    """Keeps one function for each distinct kernel of a module."""

    def __init__(self, module: ir.Operation) -> None:
        self._body = module.regions[0].blocks[0]
        self._taken = set(functions(module))
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def call(
        self, kernel: FusionGroup, members: Sequence[OpNode]
    ) -> list[tuple[ir.Value, ir.Value]]:
        """Builds the call. Returns each value that it replaces, with the replacement."""
        stored = [node for node in members if node in kernel.stored]
        results = [result for node in stored for result in node.op.results]
        if kernel.root.kind is not Kind.ROOT:
            read = {edge.source for node in stored for edge in node.users}
            results = [result for result in results if result in read]
        location = fused_location(node.op for node in members)
        with location:
            with ir.InsertionPoint(self._body):
                function = func.FuncOp("kernel", ([], []), visibility="private")
            operands = _Body(function, kernel).build(members, results)
            name = self._name(function, kernel)
            call = func.CallOp([result.type for result in results], name, operands)
        call.attributes["values"] = _strings([_value_name(result) for result in results])
        if checks := _checks(members):
            call.attributes["checks"] = _strings(checks)
        return list(zip(results, call.results, strict=True))

    def _name(self, function: func.FuncOp, kernel: FusionGroup) -> str:
        """Names the function, or erases it in favour of an equal one."""
        text = function.operation.get_asm(use_local_scope=True, assume_verified=True)
        if text in self._names:
            function.operation.erase()
            return self._names[text]
        stem = _stem(kernel)
        while (name := f"{stem}_{self._counts[stem]}") in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        function.attributes["sym_name"] = ir.StringAttr.get(name)
        return self._names.setdefault(text, name)


class _Body:
    """Copies ops into a function. Between them, f16 and bf16 results stay f32 where they may."""

    def __init__(self, function: func.FuncOp, kernel: FusionGroup) -> None:
        self._function, self._kernel = function, kernel
        self._block = function.add_entry_block()
        self._operands: list[ir.Value] = []
        self._copies: dict[ir.Value, ir.Value] = {}
        self._wide: dict[ir.Value, ir.Value] = {}

    def build(self, members: Sequence[OpNode], results: Sequence[ir.Value]) -> list[ir.Value]:
        """Returns the values to pass as arguments."""
        with ir.InsertionPoint(self._block):
            for node in members:
                with node.op.location:
                    if node.generic:
                        self._copy_generic(node)
                    else:
                        self._copy_op(node)
            func.ReturnOp([self._exact(result) for result in results])
        types = [[value.type for value in values] for values in (self._operands, results)]
        self._function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        return self._operands

    def _copy_generic(self, node: OpNode) -> None:
        assert node.generic
        inputs = tuple(self._input(edge) for edge in node.edges if edge.input)
        wide = any(self._is_fused(edge) and edge.consumer.generic for edge in node.users)
        copies = replace(node.generic, inputs=inputs).build(self._outer, wide=wide)
        for result, copy in zip(node.op.results, copies, strict=True):
            (self._copies if copy.type == result.type else self._wide)[result] = copy

    def _input(self, edge: Edge) -> Input:
        assert edge.input
        if self._is_fused(edge) and edge.producer and edge.access is not None:
            may_be_wide = edge.source in self._wide and not edge.producer.is_compared
            source = self._wide[edge.source] if may_be_wide else self._exact(edge.source)
            return Input(edge.input.argument, source, edge.access)
        is_factor = edge.consumer.kind is Kind.CONTRACTION
        tensor = (self._argument if is_factor else self._outer)(edge.input.tensor)
        return replace(edge.input, tensor=tensor)

    def _copy_op(self, node: OpNode) -> None:
        op, root = node.op, self._kernel.root
        fused = dict(self._fused_operand(edge) for edge in node.edges if self._is_fused(edge))
        is_factor = root.kind is Kind.CONTRACTION and node in root.producers
        # The operands of a product get arguments of their own, so that each can be packed.
        read = self._argument if is_factor or isinstance(op, ops.AttentionOp) else self._outer
        inner = {value: self._outer(value) for value in captured(op)}
        operands = list(op.operands)
        data = [operands.pop()] if isinstance(op, ops.ScatterOp) else []
        operands = [
            fused[value]
            if value in fused
            else read(value)
            if _is_tensor(value)
            else self._outer(value)
            for value in operands
        ]
        copy = op.operation.clone()
        for number, operand in enumerate(operands + [self._argument(value) for value in data]):
            copy.operands[number] = operand
        for nested in (each for region in copy.regions for each in region.blocks[0]):
            for number, operand in enumerate(nested.operands):
                nested.operands[number] = inner.get(operand, operand)
        self._copies.update(zip(op.results, copy.results, strict=True))

    def _fused_operand(self, edge: Edge) -> tuple[ir.Value, ir.Value]:
        """The operand and its copy. A kernel holds no view, so a generic spreads a bias."""
        op, copy = edge.consumer.op, self._exact(edge.source)
        if not isinstance(op, ops.AttentionOp) or op.bias == edge.source:
            return edge.source, copy
        assert edge.access is not None
        inputs, element = [(copy, edge.access)], copy.type.element_type
        return op.bias, build_parallel(shape_of(op.bias), inputs, [element], lambda x: x)[0]

    def _is_fused(self, edge: Edge) -> bool:
        members = self._kernel.visits
        return edge.access is not None and edge.producer in members and edge.consumer in members

    def _exact(self, value: ir.Value) -> ir.Value:
        """The copy of a member's result in its own type, with a rounding that is never skipped."""
        if value not in self._copies:
            shape, element = shape_of(value), value.type.element_type
            inputs = [(self._wide[value], identity(len(shape)))]
            (copy,) = build_parallel(shape, inputs, [element], lambda x: x.cast(element))
            self._copies[value] = copy
        return self._copies[value]

    def _outer(self, value: ir.Value) -> ir.Value:
        """A copy of a constant, and an argument for any other value from outside the kernel."""
        if value not in self._copies:
            if isinstance(value.owner, CONSTANTS):
                start = ir.InsertionPoint.at_block_begin(self._block)
                self._copies[value] = value.owner.operation.clone(ip=start).result
            else:
                self._copies[value] = self._argument(value)
        return self._copies[value]

    def _argument(self, value: ir.Value) -> ir.Value:
        self._operands.append(value)
        return self._block.add_argument(value.type, ir.Location.unknown())


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _stem(kernel: FusionGroup) -> str:
    root = kernel.root
    if root.kind is Kind.ROOT:
        return root.op.operation.name.removeprefix("berth.")
    if root.kind is Kind.CONTRACTION:
        assert root.generic
        return "conv" if any(_slides(each.access) for each in root.generic.inputs) else "matmul"
    return "elementwise" if kernel.row_loops is None else "rows"


def _slides(access: Access) -> bool:
    return any(at.terms and plain_loop(at) is None for at in access)


def _value_name(result: ir.Value) -> str:
    return value_name(result.owner.location) if len(result.owner.results) == 1 else ""


def _checks(members: Sequence[OpNode]) -> list[str]:
    return [
        next(iter(node_names(inner.location) or node_names(node.op.location)), "")
        for node in members
        if node.generic
        for inner in payload(node.op)
        if isinstance(inner, ops.CheckIndexOp)
    ]


def _strings(texts: Sequence[str]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.StringAttr.get(text) for text in texts])
