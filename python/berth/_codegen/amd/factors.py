"""A contraction's factors as matrices: which loops make their rows, and how they lie in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

from mlir import ir
from mlir.dialects import linalg, tensor

from ..._ir.contraction import Contraction, Factor
from ..._ir.generic import Access, Linear, loop
from ..._ir.kernel import KernelFunction
from ..._ir.padding import padding_value
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize, shape_of
from ..._sizes import fixed, typical
from ..backend import Port
from ..evaluator import Evaluator
from ..indexing import Buffer, address, extract
from .base import dividing
from .box import LoopBox
from .instructions import TILE, reinterpreted
from .packing import Fragments, Numbers, recipe_for
from .workgroup import Workgroup


@dataclass(frozen=True, eq=False)
class FactorMatrix:
    contraction: Contraction
    factor: Factor
    port: Port
    rows: LoopBox

    @cached_property
    def fragments(self) -> Fragments | None:
        """How it is packed, if it is."""
        packing = self.port.packing
        return Fragments.from_parameters(*packing.parameters) if packing else None

    def buffer(self, group: Workgroup) -> Buffer:
        return group.evaluator.arguments[self.factor.argument]

    def is_packed_as(self, element: ir.Type) -> bool:
        return self.port.packing is not None and self.port.packing.recipe == recipe_for(element)

    def number_in(self, dimensions: Numbers, loops: Mapping[int, Linear]) -> Linear:
        """The row-major number of a position in these dimensions of a weight."""
        number = Linear()
        for dim, own in zip(dimensions, self.loops_of(dimensions), strict=True):
            number = number * self.port.layout.shape[dim] + loops[own]
        return number

    def correction(self, evaluator: Evaluator, position: Access) -> Scalar:
        """What the results at `position` lack, if this weight is packed as bytes."""
        assert self.fragments
        loops, size = dict(enumerate(position)), itemsize(self.port.element)
        shape = self.fragments.packed_shape(fixed(self.port.layout.shape), 1)
        batch, row = (self.number_in(d, loops) for d in (self.fragments.batch, self.fragments.rows))
        first = (batch * (shape[1] * TILE) + evaluator.in_lane(row, 0)) * (4 // size)
        lanes = evaluator.lanes(row)
        at = first + prod(shape) // size + evaluator.lane((lanes or 1) * 4 // size)
        words = reinterpreted(evaluator.arguments[self.factor.argument].load(at), i(32))
        return words if lanes else extract(words, 0)

    @property
    def is_computed(self) -> bool:
        """From `factor.source`, which has the same shape, and perhaps from other arguments."""
        return isinstance(self.factor.tensor.owner, linalg.GenericOp)

    @property
    def is_padded_with_zeros(self) -> bool:
        pad = self.factor.tensor.owner
        return isinstance(pad, tensor.PadOp) and padding_value(pad).value == 0

    def reads(self, kernel: KernelFunction) -> list[tuple[ir.Value, Access]]:
        """What an element needs besides any statistics, over the contraction's loops."""
        # In `reads_of`, the loops of all the kernel's reductions follow one another.
        theirs = kernel.point + kernel.reduction_loops(self.contraction.op)
        own = {at.loops[0]: loop(number) for number, at in enumerate(theirs) if at.loops}
        back = [own.get(number, Linear()) for number in range(max(own) + 1)]
        access = tuple(at.substitute(theirs) for at in self.factor.access)
        return [
            (read.tensor, tuple(at.substitute(back) for at in read.access))
            for read in kernel.reads_of([self.factor.tensor], access)
            if read.reduction is None
            and read.access is not None
            and read.tensor in kernel.arguments
        ]

    def loops_of(self, dimensions: Numbers) -> Numbers:
        return tuple(self.factor.access[dim].loops[0] for dim in dimensions)

    def fragments_for(self, depth: Numbers) -> Fragments | None:
        """How it would be packed, with the loops of `k` in this order, if it can be."""
        layout, access = self.port.layout, self.factor.access
        is_fixed = all(isinstance(size, int) for size in layout.shape + layout.strides)
        is_whole = self.port.is_weight and is_fixed and not self.factor.is_padded
        if not is_whole or layout.span < layout.count:
            return None
        moving = [dim for dim, size in enumerate(layout.shape) if size > 1]
        dimensions = {
            number: dim
            for dim in moving
            for number in access[dim].loops
            if access[dim] == loop(number) and self.contraction.extents[number] == layout.shape[dim]
        }
        if len(dimensions) < len(moving) or not dimensions.keys() >= {*self.rows.loops, *depth}:
            return None
        groups = (self.contraction.batch, self.rows.loops, depth)
        return Fragments(*(tuple(dimensions[n] for n in g if n in dimensions) for g in groups))

    @cached_property
    def _address(self) -> Linear:
        return address(self.port.layout, self.factor.access)

    def stride(self, number: int) -> float:
        """Of a loop, typically; infinite if the loop doesn't move through this factor."""
        return abs(typical(self._address.coefficient(number))) or inf

    def padded_dimensions(self) -> list[int]:
        padded, inner = shape_of(self.factor.tensor), self.port.layout.shape
        return [dim for dim, size in enumerate(inner) if padded[dim] != size]

    def load_width(self, depth: Numbers, run: int) -> int:
        """How many neighbours in `k`, of a chunk's `run`, one instruction can load."""
        if self.fragments:
            return run
        return self._contiguous_run(depth[-1], run)

    def row_run(self, depth: Numbers, run: int) -> int:
        """The same for neighbouring rows."""
        if self.fragments or not self.lies_along_rows(depth):
            return 1
        return self._contiguous_run(self.rows.loops[-1], run)

    def _contiguous_run(self, last: int, run: int) -> int:
        if any(last in self.factor.access[dim].loops for dim in self.padded_dimensions()):
            return 1
        is_contiguous = self._address.coefficient(last) == 1
        return dividing(self.contraction.extents[last], run) if is_contiguous else 1

    def lies_along_rows(self, depth: Numbers) -> bool:
        """Whether neighbouring rows are closer in memory than neighbours in `k`."""
        return bool(self.rows.loops) and self.stride(self.rows.loops[-1]) < self.stride(depth[-1])
