"""What all CPU emitters share: the entry functions' ABI, tasks and scratch."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir
from mlir.dialects import func, llvm

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._ir.scalar import Scalar
from ..._ir.types import index
from ..._plan import Entry
from ..._sizes import Size, ceil_div, maximum, product
from ..backend import Emitter, Site
from ..evaluator import Evaluator
from ..indexing import Variables
from ..precision import may_round_to_bf16
from .dots import round_by_instruction
from .evaluator import CpuEvaluator
from .machine import AMX_BF16, BF16, EXTENSIONS, Machine
from .scratch import Scratch, as_memref, scratch_bytes

TASK_ELEMENTS = 8192  # less work than this isn't worth another thread


def target_features(extension: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#llvm.target_features<{json.dumps(EXTENSIONS[extension])}>")


def units_per_task(unit_work: Size, task_work: int = TASK_ELEMENTS) -> Size:
    return ceil_div(task_work, maximum(unit_work, 1))


class CpuEmitter(Emitter):
    """Its work is a box of independent *units*, of which a task takes a few in a row."""

    def __init__(self, site: Site, machine: Machine) -> None:
        super().__init__(site)
        self.machine = machine

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        """The arrays of floats that each thread needs."""
        return {}

    def scratch_bytes(self) -> Size:
        return scratch_bytes(self.scratch_sizes, self.machine.float_type)

    @property
    def extension(self) -> str | None:
        """Which of the machine's `extensions` its code uses."""
        return None

    @property
    def _rounds_results(self) -> bool:
        """Whether it may use the instruction for that, which takes subnormal numbers for 0."""
        has_bfloats = any(isinstance(port.element, ir.BF16Type) for port in self.site.results)
        is_able = BF16 in self.machine.extensions and self.extension in (None, BF16, AMX_BF16)
        return has_bfloats and is_able and may_round_to_bf16(self.site)

    @property
    def units(self) -> Sequence[Size]:
        """The extents of the box."""
        raise NotImplementedError

    @property
    def grain(self) -> Size:
        """How many units a task has."""
        return 1

    def emit_unit(self, thread: "Thread", unit: list[Linear]) -> None:
        raise NotImplementedError

    def emit_units(self, thread: "Thread", first: Scalar, stop: Scalar) -> None:
        """Loops over a range of units, and divides only where a new line of them starts."""
        variables, box = thread.evaluator, self.units
        moving = [dim for dim, extent in enumerate(box) if extent != 1]
        if len(moving) < 2:
            with counted(first, stop) as number:
                self.emit_unit(thread, variables.unflatten(number, box))
            return
        last = moving[-1]
        with (
            each_line(variables, box[: last + 1], first, stop) as (line, *ends),
            counted(*ends) as step,
        ):
            rest = [Linear()] * (len(box) - last - 1)
            self.emit_unit(thread, [*line, variables.variable(step, box[last]), *rest])

    def emit(self, symbol: str) -> list[Entry]:
        """Builds a function with the signature that `Entry` describes."""
        pointer, units, grain = llvm.PointerType.get(), self.units, self.grain
        function = func.FuncOp(symbol, ([pointer, index(), index(), pointer], []))
        with ir.InsertionPoint(function.add_entry_block()):
            operands, begin, end, memory = function.arguments
            parameters = []
            for number, memref in enumerate(self.parameter_types()):
                slot = llvm.GEPOp(pointer, operands, [], [number], pointer, "none").result
                parameters.append(as_memref(llvm.load(pointer, slot), memref))
            with self.reading_sizes(parameters[-1]):
                evaluator = CpuEvaluator(self.site, parameters, self.machine)
                scratch = Scratch(evaluator, memory, self.scratch_sizes, self.machine.float_type)
                first, stop = Scalar(begin) * grain, (Scalar(end) * grain).minimum(product(units))
                self.emit_units(Thread(evaluator, scratch), first, stop)
            func.ReturnOp([])
        if self._rounds_results:
            round_by_instruction(function)
        if extension := self.extension or (self._rounds_results and BF16):
            function.attributes["target_features"] = target_features(extension)
        return [Entry(symbol, (ceil_div(product(units), grain), 1, 1))]


class Thread(NamedTuple):
    """What the code of a unit works with."""

    evaluator: Evaluator
    scratch: Scratch


@contextmanager
def each_line(
    variables: Variables, box: Sequence[Size], first: Scalar, stop: Scalar
) -> Iterator[tuple[list[Linear], Scalar, Scalar]]:
    """Loops over the lines along a box's last dimension that a range of its positions touches.

    Gives each line's position, and the range's part of the line.
    """
    *outer, length = box
    with counted(first.unsigned() / length, (stop + (length - 1)).unsigned() / length) as line:
        start = line * length
        ends = (first - start).maximum(0), (stop - start).minimum(length)
        yield variables.unflatten(line, outer), *ends
