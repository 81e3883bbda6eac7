"""What the emitters of products and convolutions share: panels, and the epilogue."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from ..._ir.contraction import Contraction, Factor
from ..._ir.control import when
from ..._ir.generic import Linear, loop, splat_value
from ..._ir.layout import Layout, Order, Packing
from ..._ir.scalar import Scalar, constant
from ..._ir.types import f32
from ..._sizes import Size, ceil_div, product
from ..backend import Port, Site
from ..evaluator import Evaluator
from ..indexing import address
from ..walks import Walks
from .base import CpuEmitter, Thread
from .loops import Box, Steps, at_steps, each_width, position, row_major, runs
from .machine import Machine
from .matrix import Matrix, copy_matrix
from .panels import panel_packing, step_order
from .place import Place
from .prefetch import prefetch
from .tile import Tile
from .vectors import each_piece, each_vector


class ContractionEmitter(CpuEmitter):
    """Its lanes run along the loop `column`, in the right-hand side and in the results."""

    def __init__(self, site: Site, machine: Machine, contraction: Contraction) -> None:
        super().__init__(site, machine)
        self.contraction = contraction
        self.column = (contraction.n or contraction.batch)[-1]
        self.columns = contraction.extents[self.column]

    @cached_property
    def tile(self) -> Tile:
        return Tile.for_columns(self.machine, self.columns)

    @property
    def panels(self) -> Size:
        return ceil_div(self.columns, self.tile.width)

    @cached_property
    def rows(self) -> Box:
        rows, access = self.box(self.contraction.m), self.contraction.lhs.access
        # A patch takes a loop that has absorbed others for a longer dimension of its source.
        return (
            Walks.of_results(self.site).merged(rows)
            if all(loop(n) in access for n in rows)
            else rows
        )

    @property
    def lhs_layout(self) -> Layout:
        """As the merged `rows` see it."""
        lhs = self.contraction.lhs
        layout = self.port(lhs).layout
        shape = list(layout.shape)
        for number, extent in self.box(self.contraction.m).items():
            if self.rows.get(number, 1) != extent:
                shape[lhs.access.index(loop(number))] = self.rows.get(number, 1)
        return Layout(tuple(shape), layout.strides)

    @cached_property
    def steps(self) -> dict[int, Size]:
        """The summed loops, in the order of a panel's rows."""
        return self.box(step_order(self.contraction))

    @property
    def depth(self) -> Size:
        return product(self.steps.values())

    @cached_property
    def batch(self) -> dict[int, Size]:
        """The loops with a right-hand side of their own."""
        return self.box(sorted({*self.contraction.batch, *self.contraction.n} - {self.column}))

    @cached_property
    def packing(self) -> Packing | None:
        rhs, width = self.contraction.rhs, self.tile.width
        return panel_packing(self.site, rhs, width, [*self.batch], self.column, [*self.steps])

    @property
    def can_pack(self) -> bool:
        """Whether the right-hand side is a weight that the loops index plainly."""
        rhs, loops = self.contraction.rhs, ([*self.batch], self.column, [*self.steps])
        is_possible = self.is_packed or self.site.may_pack
        return is_possible and panel_packing(self.site, rhs, 1, *loops) is not None

    @property
    def is_packed(self) -> bool:
        return self.port(self.contraction.rhs).packing is not None

    def port(self, factor: Factor) -> Port:
        return self.site.arguments[factor.argument]

    def box(self, loops: Iterable[int]) -> dict[int, Size]:
        return {number: self.contraction.extents[number] for number in loops}

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        return {self.contraction.rhs.argument: self.packing} if self.packing else {}

    def result_order(self) -> Order:
        """A convolution's groups stay next to its channels, so that a view can merge them."""
        contraction, dimensions = self.contraction, range(len(self.site.kernel.shape))
        if all(row < self.column for row in contraction.m):
            return tuple(dimensions)
        channels = sorted(contraction.batch + contraction.n)
        return (*(dim for dim in dimensions if dim not in channels), *channels)

    @property
    def panel_size(self) -> Size:
        return self.depth * self.tile.row_size

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        return {} if self.is_packed else {"panel": self.panel_size}

    def rhs_panel(self, thread: Thread, origin: Steps, panel: Linear) -> Place:
        """Among the packed weights, or else staged now."""
        evaluator = thread.evaluator
        if not self.is_packed:
            corner = {**origin, self.column: panel * self.tile.width}
            self._stage_panel(evaluator, corner, panel, thread.scratch["panel"])
            return thread.scratch["panel"]
        place = [*(origin[number] for number in self.batch), panel]
        number = row_major(place, [*self.batch.values(), self.panels])
        return Place(evaluator.arguments[self.contraction.rhs.argument], number * self.panel_size)

    def _stage_panel(
        self, evaluator: Evaluator, origin: Steps, panel: Linear, staged: Place
    ) -> None:
        rhs, width, lanes = self.contraction.rhs, self.tile.width, self.machine.lanes
        if self.columns % width != 0:
            with when(evaluator.value(panel) >= self.columns // width):
                for spare in each_vector(evaluator, self.panel_size, lanes):
                    (staged + spare).store(constant(0, f32()))
        walk = address(self.port(rhs).layout, rhs.access)
        run, *more = runs(self.steps, walk)
        if more or rhs.is_padded:
            self._gather_panel(evaluator, origin, panel, staged)
            return
        corner = Place(evaluator.arguments[rhs.argument], at_steps(walk, origin))
        source = Matrix(corner, run.stride, walk.coefficient(self.column))
        for columns in each_width(evaluator, panel, self.columns, width):
            copy_matrix(source, Matrix(staged, width, 1), self.depth, columns, lanes)

    def _gather_panel(
        self, evaluator: Evaluator, origin: Steps, panel: Linear, staged: Place
    ) -> None:
        rhs, extents = self.contraction.rhs, list(self.steps.values())
        for lane in self.each_lanes(evaluator, panel):
            with evaluator.loops(*extents) as steps:
                at = {**origin, self.column: origin[self.column] + lane}
                at.update(zip(self.steps, steps, strict=True))
                element = evaluator.element(rhs.tensor, position(rhs.access, at)).widened()
                (staged + row_major(steps, extents) * self.tile.width + lane).store(element)

    def each_lanes(self, evaluator: Evaluator, panel: Linear) -> Iterator[Linear]:
        """Yields the panel's columns as a few vectors, with a branch for a ragged last panel."""
        for width in each_width(evaluator, panel, self.columns, self.tile.width):
            yield from each_piece(evaluator, width, self.tile.width)

    def prefetch_results(self, evaluator: Evaluator, row: Steps) -> None:
        """Where the next task will store this row. Rows lie too far apart for hardware to guess."""
        width, point = self.tile.width, self.site.kernel.point
        for buffer, port in zip(evaluator.results, self.site.results, strict=True):
            prefetch(Place(buffer, address(port.layout, position(point, row))) + width, width)

    def store_total(self, evaluator: Evaluator, steps: Steps, total: Scalar) -> None:
        """Runs the epilogue on the sum of the products at one position."""
        op = self.contraction.op
        point = position(self.site.kernel.point, steps)
        initial = splat_value(op.outputs[0])
        if initial is None or initial.value != 0:
            total += evaluator.element(op.outputs[0], point)
        evaluator.bind(op.result, point, total)
        evaluator.store_results(point)
