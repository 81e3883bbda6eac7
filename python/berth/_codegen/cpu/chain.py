"""A product and the depthwise convolution that reads it. The product exists only in patches."""

from collections.abc import Iterator
from functools import cached_property

from ..._ir.chain import Chain
from ..._ir.control import counted, when
from ..._ir.generic import Access, Linear
from ..._ir.layout import Layout, Packing
from ..._ir.types import shape_of
from ..backend import Site
from ..evaluator import Evaluator
from ..indexing import address
from .base import Thread
from .depthwise import DepthwiseEmitter
from .loops import Steps, at_steps, runs
from .machine import Machine
from .panels import panel_packing, step_order
from .patch import Line, Patch, padding_value
from .place import Place
from .tile import Tile, add_to, multiply

_HEIGHT = 14  # the pixels of a line share one address register


class ChainEmitter(DepthwiseEmitter):
    """Computes the patch that `DepthwiseEmitter` would copy."""

    name = "chain"
    max_rows = 896  # what neighbouring patches share is computed twice

    def __init__(self, site: Site, machine: Machine, chain: Chain) -> None:
        super().__init__(site, machine, chain.depthwise)
        self.product = product = chain.product
        (self.channel,) = product.n
        self.product_steps = {number: product.extents[number] for number in step_order(product)}

    def applies(self) -> bool:
        can_pack = self.site.may_pack or self.port(self.product.rhs).packing is not None
        return can_pack and self.product_packing is not None

    @cached_property
    def product_packing(self) -> Packing | None:
        rhs, steps = self.product.rhs, [*self.product_steps]
        return panel_packing(self.site, rhs, self.tile.width, [], self.channel, steps)

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        assert self.product_packing
        return super().weight_layouts() | {self.product.rhs.argument: self.product_packing}

    @property
    def lhs_layout(self) -> Layout:
        """Only its shape and its order matter."""
        return Layout.dense(shape_of(self.contraction.lhs.source))

    def stage_patch(self, thread: Thread, patch: Patch, origin: Steps) -> None:
        evaluator, width = thread.evaluator, self.tile.width
        panel = evaluator.variable(evaluator.value(origin[self.column]).unsigned() / width)
        with patch.each_line(evaluator, origin, thread.scratch["patch"]) as line:
            padding = padding_value(evaluator, self.contraction.lhs)
            for ends in ((0, line.start), (line.stop, line.along.size)):
                with counted(*ends) as index:
                    (line.place(evaluator.variable(index)) + evaluator.lane(width)).store(padding)
            self._multiply_line(evaluator, line, panel)
            for lane in self.each_lanes(evaluator, panel):
                with counted(line.start, line.stop) as index:
                    pixel = evaluator.variable(index)
                    self._finish(evaluator, line.position(pixel, lane), line.place(pixel) + lane)

    def _multiply_line(self, evaluator: Evaluator, line: Line, panel: Linear) -> None:
        lhs, width = self.product.lhs, self.tile.width
        walk = address(self.port(lhs).layout, lhs.access)
        source = Place(evaluator.arguments[lhs.argument], Linear())
        size = self.product.size(self.product.k) * width
        weights = Place(evaluator.arguments[self.product.rhs.argument], panel * size)
        tile = Tile.of(self.machine, self.tile.vectors, _HEIGHT)
        for first, height in _each_tile(evaluator, line, tile.height):
            pixels = (dict(enumerate(line.position(first + n, Linear()))) for n in range(height))
            rows = [source + at_steps(walk, pixel) for pixel in pixels]
            totals = multiply(tile, rows, runs(self.product_steps, walk), weights)
            add_to(line.place(first), totals, Linear())

    def _finish(self, evaluator: Evaluator, position: Access, total: Place) -> None:
        """Runs the product's epilogue."""
        evaluator.bind(self.product.op.result, position, total.load())
        total.store(evaluator.element(self.contraction.lhs.source, position))


def _each_tile(evaluator: Evaluator, line: Line, height: int) -> Iterator[tuple[Linear, int]]:
    """The last tile overlaps the one before it. A line that is too short goes pixel by pixel."""
    is_long = line.stop - line.start >= height
    with when(is_long), counted(line.start, line.stop, height) as first:
        yield evaluator.variable(first.minimum(line.stop - height)), height
    with when(~is_long), counted(line.start, line.stop) as first:
        yield evaluator.variable(first), 1
