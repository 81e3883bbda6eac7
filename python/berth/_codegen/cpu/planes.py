"""The epilogue of a product whose results are contiguous along its rows, as in channels-first."""

from ..._ir.control import counted
from ..._ir.generic import Linear
from ..._sizes import Size, ceil_div, typical
from ..indexing import address
from .base import Thread
from .blocks import Block, Blocks
from .contraction import ContractionEmitter
from .loops import row_major
from .matrix import Matrix, copy_matrix
from .vectors import each_vector


class Planes:
    """Transposes a block's sums, so that the lanes run along its lines and store whole vectors."""

    def __init__(self, emitter: ContractionEmitter, blocks: Blocks) -> None:
        self.emitter, self.blocks, self.lanes = emitter, blocks, emitter.machine.lanes
        self.rows = ceil_div(blocks.rows, self.lanes) * self.lanes

    def pays(self) -> bool:
        """Otherwise each lane of a row is stored by itself."""
        site, box = self.emitter.site, self.blocks.box
        if not box or 2 * typical(self.emitter.columns) < self.lanes:
            return False
        *_, along = box
        walks = (address(port.layout, site.kernel.point) for port in site.results)
        return typical(box[along]) >= self.lanes and all(w.coefficient(along) == 1 for w in walks)

    @property
    def scratch_sizes(self) -> dict[str, Size]:
        width = self.emitter.tile.width
        return {"sums": self.rows * width, "planes": self.rows * width}

    def store(self, thread: Thread, block: Block, panel: Linear) -> None:
        (evaluator, scratch), emitter, box = thread, self.emitter, self.blocks.box
        width, (*_, along) = emitter.tile.width, box
        sums, planes = Matrix(scratch["sums"], width, 1), Matrix(scratch["planes"], 1, self.rows)
        copy_matrix(sums, planes, self.rows, width, self.lanes)
        live = evaluator.value(panel * -width + emitter.columns).minimum(width)
        with counted(0, live) as index, block.each_line() as (line, inside):
            column = evaluator.variable(index, width)
            first = row_major([inside.get(row, Linear()) for row in box], [*box.values()])
            for length in line.each_length():
                for at in each_vector(evaluator, length, self.lanes):
                    steps = line.origin | {
                        along: line.origin[along] + at,
                        emitter.column: panel * width + column,
                    }
                    emitter.store_total(evaluator, steps, planes.at(first + at, column).load())
