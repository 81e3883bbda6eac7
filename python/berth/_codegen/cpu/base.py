"""What all CPU emitters share: the entry functions' ABI and scratch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir
from mlir.dialects import builtin, func, llvm

from ..._ir.scalar import Scalar, constant
from ..._ir.types import i, index
from ..backend import Emitter, Site
from ..evaluator import Evaluator
from .evaluator import CpuEvaluator
from .machine import Machine
from .scratch import Scratch, scratch_bytes


class Tasks(NamedTuple):
    """Inside an entry: it must do tasks `begin` to `end`, and has `scratch` to itself."""

    evaluator: Evaluator
    begin: Scalar
    end: Scalar
    scratch: Scratch


class CpuEmitter(Emitter):
    def __init__(self, site: Site, machine: Machine) -> None:
        super().__init__(site)
        self.machine = machine

    @property
    def scratch_sizes(self) -> dict[str, int]:
        """The arrays of floats that each thread needs."""
        return {}

    def scratch_bytes(self) -> int:
        return scratch_bytes(self.scratch_sizes, self.machine.float_type)

    @contextmanager
    def entry(self, symbol: str) -> Iterator[Tasks]:
        """Builds a function with the signature that `Entry` describes."""
        pointer = llvm.PointerType.get()
        function = func.FuncOp(symbol, ([pointer, index(), index(), pointer], []))
        with ir.InsertionPoint(function.add_entry_block()):
            operands, begin, end, scratch = function.arguments
            parameters = []
            for number, memref in enumerate(self.parameter_types()):
                slot = llvm.GEPOp(pointer, operands, [], [number], pointer, "none").result
                parameters.append(_as_memref(llvm.load(pointer, slot), memref))
            scratch = _as_memref(scratch, ir.MemRefType.get([self.scratch_bytes()], i(8)))
            evaluator = CpuEvaluator(self.site, parameters, self.machine)
            arrays = Scratch(evaluator, scratch, self.scratch_sizes, self.machine.float_type)
            yield Tasks(evaluator, Scalar(begin), Scalar(end), arrays)
            func.ReturnOp([])


def _as_memref(pointer: ir.Value, memref: ir.Type) -> ir.Value:
    """Fills in the descriptor that a flat memref lowers to; its size and stride are static."""
    descriptor = ir.Type.parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>")
    value = llvm.mlir_poison(descriptor)
    for field, content in enumerate((pointer, pointer, constant(0, i(64)).value)):
        value = llvm.insertvalue(value, content, [field])
    return builtin.UnrealizedConversionCastOp([memref], [value]).result
