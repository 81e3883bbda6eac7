"""Elementwise kernels whose main input lies in another order than their result.

A workgroup reads a square of that input along one dimension, turns it in LDS, and writes along
the other, so that both the loads and the stores coalesce.
"""

from dataclasses import dataclass

from mlir import ir

from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i, itemsize, shape_of
from ..._sizes import ceil_div
from ..backend import Site
from ..indexing import address
from .base import Alternative, AmdEmitter, at_least
from .box import LoopBox, below, both, guarded, position_in
from .early_loads import final_reads
from .targets import Target
from .workgroup import Workgroup

_SIDE, _THREADS = 32, 256
_LINES = _THREADS // _SIDE  # that the threads take at once


@dataclass(frozen=True)
class Turn:
    """The input's contiguous dimension, and the first result's."""

    tensor: ir.Value
    read_along: int
    written_along: int


def find_turn(site: Site) -> Turn | None:
    shape = site.kernel.shape
    is_long = [at_least(size, _SIDE) >= _SIDE // 2 for size in shape]
    if not shape or not is_long[written := site.results[0].layout.order[-1]]:
        return None
    for tensor, access in final_reads(site.kernel):
        port = site.arguments[tensor.arg_number]
        strides = dict(address(port.layout, access).terms)
        read = next((dim for dim, stride in strides.items() if stride == 1), written)
        is_plain = shape_of(tensor) == shape and access == site.kernel.point
        crosses = read != written and written in strides and is_long[read]
        # A weight is stored in whatever order suits the kernel.
        if is_plain and crosses and not port.is_weight:
            return Turn(tensor, read, written)
    return None


class AmdTransposeEmitter(AmdEmitter):
    name = "transpose"

    def __init__(self, site: Site, target: Target, turn: Turn) -> None:
        super().__init__(site, target)
        self.turn, self.square = turn, (turn.read_along, turn.written_along)
        shape = site.kernel.shape
        extents = [ceil_div(n, _SIDE) if dim in self.square else n for dim, n in enumerate(shape)]
        self.grid = LoopBox.of(site.results[0].layout.order, extents)

    def alternatives(self) -> list[Alternative]:
        return [Alternative(self.grid.pieces, _THREADS, self._emit)]

    def _emit(self, group: Workgroup) -> None:
        evaluator, tensor = group.evaluator, self.turn.tensor
        corner = self.grid.locate(evaluator, group.id)
        element = tensor.type.element_type
        # A cell fills whole banks, and with an odd pitch a column is read without conflicts.
        bits, pitch = i(8 * itemsize(element)), _SIDE + 1
        tile = group.shared(_SIDE * pitch, i(max(bits.width, 32)))
        fast = group.thread % _SIDE
        slows = [group.thread / _SIDE + line for line in range(0, _SIDE, _LINES)]

        def cell(read: Scalar, written: Scalar) -> Linear:
            return evaluator.variable(written) * pitch + evaluator.variable(read)

        for slow in slows:
            position, _ = self._locate(group, corner, fast, slow)
            loaded = evaluator.element(tensor, position).bitcast(bits).unsigned()
            tile.store(cell(fast, slow), loaded.cast(tile.element))
        group.barrier()
        for slow in slows:
            position, inside = self._locate(group, corner, slow, fast)
            with guarded(inside):
                turned = tile.load(cell(slow, fast)).cast(bits).bitcast(element)
                evaluator.bind(tensor, position, turned)
                evaluator.store_results(position)

    def _locate(
        self, group: Workgroup, corner: dict[int, Linear], *offsets: Scalar
    ) -> tuple[Access, Scalar | None]:
        """The nearest position inside the results, and whether it is the one that was asked for."""
        evaluator, shape = group.evaluator, self.site.kernel.shape
        position, inside = dict(corner), None
        for dim, offset in zip(self.square, offsets, strict=True):
            at = evaluator.value(corner[dim]).unsigned() * _SIDE + offset
            exists = below(at, shape[dim], ceil_div(shape[dim], _SIDE) * _SIDE)
            at = at if exists is None else at.minimum(shape[dim] - 1)
            position[dim], inside = evaluator.variable(at, shape[dim]), both(inside, exists)
        return position_in(len(shape), position), inside
