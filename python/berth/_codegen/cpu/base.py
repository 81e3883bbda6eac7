"""What all CPU emitters share: the entry functions' ABI, tasks and scratch."""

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
from .evaluator import CpuEvaluator
from .machine import EXTENSIONS, Machine
from .scratch import Scratch, as_memref, scratch_bytes

TASK_ELEMENTS = 8192  # less work than this isn't worth another thread


def target_features(extension: str) -> ir.Attribute:
    return ir.Attribute.parse(f'#llvm.target_features<["{EXTENSIONS[extension]}"]>')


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
    def units(self) -> Sequence[Size]:
        """The extents of the box."""
        raise NotImplementedError

    @property
    def grain(self) -> Size:
        """How many units a task has."""
        return 1

    def emit_unit(self, thread: "Thread", unit: list[Linear]) -> None:
        raise NotImplementedError

    def emit(self, symbol: str) -> list[Entry]:
        """Builds a function with the signature that `Entry` describes."""
        pointer, units, grain = llvm.PointerType.get(), self.units, self.grain
        function = func.FuncOp(symbol, ([pointer, index(), index(), pointer], []))
        if self.extension:
            function.attributes["target_features"] = target_features(self.extension)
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
                with _each_unit(evaluator, units, first, stop) as unit:
                    self.emit_unit(Thread(evaluator, scratch), unit)
            func.ReturnOp([])
        return [Entry(symbol, (ceil_div(product(units), grain), 1, 1))]


class Thread(NamedTuple):
    """What the code of a unit works with."""

    evaluator: Evaluator
    scratch: Scratch


@contextmanager
def _each_unit(
    variables: Variables, box: Sequence[Size], first: Scalar, stop: Scalar
) -> Iterator[list[Linear]]:
    """Loops over a range of a box's positions, and divides only where a new line starts."""
    moving = [dim for dim, extent in enumerate(box) if extent != 1]
    if len(moving) < 2:
        with counted(first, stop) as number:
            yield variables.unflatten(number, box)
        return
    last, length = moving[-1], box[moving[-1]]
    with counted(first.unsigned() / length, (stop + (length - 1)).unsigned() / length) as line:
        position, start = (
            variables.unflatten(line, [*box[:last], 1, *box[last + 1 :]]),
            line * length,
        )
        with counted((first - start).maximum(0), (stop - start).minimum(length)) as step:
            position[last] = variables.variable(step, length)
            yield position
