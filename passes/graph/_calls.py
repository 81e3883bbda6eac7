"""Kernel calls, for the passes that join kernels after `fuse-kernels`."""

from collections.abc import Callable, Iterator, Sequence

from mlir import ir
from mlir.dialects import arith, func, linalg, tensor

from berth._ir import ops
from berth._ir.kernel import KernelFunction, payload
from berth._ir.locations import fused_location

from .._support import functions

_Body = Callable[[Sequence[ir.Value]], Sequence[ir.Value]]


class Callees:
    """A module's kernel functions, each read once."""

    def __init__(self, module: ir.Operation) -> None:
        self._module, self._symbols = module, ir.SymbolTable(module)
        self._read: dict[str, KernelFunction] = {}

    def of(self, call: func.CallOp) -> KernelFunction:
        if (name := call.callee.value) not in self._read:
            self._read[name] = KernelFunction(self._symbols[name])
        return self._read[name]

    def add(self, name: str, arguments: Sequence[ir.Type], body: _Body) -> KernelFunction:
        with ir.InsertionPoint(self._module.regions[0].blocks[0]):
            function = func.FuncOp(name, (arguments, []), visibility="private")
        with ir.InsertionPoint(function.add_entry_block()):
            func.ReturnOp(results := list(body(list(function.arguments))))
        signature = ir.FunctionType.get(arguments, [result.type for result in results])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        self._symbols.insert(function)
        return KernelFunction(function)

    def copy(self, kernel: KernelFunction, name: str) -> func.FuncOp:
        function = kernel.function.operation.clone(
            ir.InsertionPoint(self._module.regions[0].blocks[0])
        ).opview
        function.attributes["sym_name"] = ir.StringAttr.get(name)
        self._symbols.insert(function)
        return function

    def erase_replaced(self, names: set[str], calls: Iterator[func.CallOp]) -> None:
        """Erases those of the named functions that none of the calls needs."""
        known = functions(self._module)
        for name in names - {call.callee.value for call in calls}:
            known[name].erase()


def call_in_place_of(
    kernel: KernelFunction, operands: Sequence[ir.Value], calls: Sequence[func.CallOp]
) -> func.CallOp:
    types = [result.type for result in kernel.results]
    return func.CallOp(types, kernel.name, list(operands), loc=fused_location(calls))


def take_over(new: func.CallOp, old: func.CallOp) -> None:
    """The new call's results serve the uses of the old one's, under the same names."""
    for name in ("values", "checks"):
        if name in old.attributes:
            new.attributes[name] = old.attributes[name]
    for result, replacement in zip(old.results, new.results, strict=True):
        result.replace_all_uses_with(replacement)


def inline(kernel: KernelFunction, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """Copies its body to the insertion point, and gives the results."""
    copies = dict(zip(kernel.arguments, arguments, strict=True))
    for op in list(kernel.function.entry_block)[:-1]:
        copy = op.operation.clone()
        for each in (copy, *(inner for region in copy.regions for inner in region.blocks[0])):
            for place, operand in enumerate(each.operands):
                each.operands[place] = copies.get(operand, operand)
        copies.update(zip(op.results, copy.results, strict=True))
    return [copies[result] for result in kernel.results]


def is_plain(kernel: KernelFunction) -> bool:
    """Whether it has only generics that read nothing but their inputs, and constants."""
    *body, _ = kernel.function.entry_block
    allowed = (linalg.GenericOp, arith.ConstantOp, tensor.EmptyOp, ops.SplatOp)
    positional = (linalg.IndexOp, tensor.ExtractOp, ops.CheckIndexOp)
    inner = (op for generic in kernel.loops for op in payload(generic))
    return all(isinstance(op, allowed) for op in body) and not any(
        isinstance(op, positional) for op in inner
    )


def readers(value: ir.Value) -> Iterator[ir.OpOperand]:
    """Its uses and those of its views, other than by views."""
    for use in value.uses:
        op = use.owner.operation.opview
        yield from readers(op.result) if isinstance(op, ops.ViewOp) else [use]
