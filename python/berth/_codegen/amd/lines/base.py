"""A workgroup for each line."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ...._ir.control import fold
from ...._ir.generic import Access
from ...._ir.scalar import Scalar
from ...._sizes import ceil_div
from ...backend import Site
from ...serial import SerialKernel
from ..base import Alternative, AmdEmitter, at_least, next_power_of_two
from ..box import LoopBox, position_in
from ..targets import Target
from ..workgroup import Workgroup

_Kernel = TypeVar("_Kernel", bound=SerialKernel, covariant=True)
# A step along the line, which is the last one again past the end, and whether it exists.
Step = tuple[Scalar, Scalar]

OPEN_LENGTH = 1 << 16  # what a line of open length is taken to have
FEWEST_THREADS, MOST_THREADS = 256, 1024
_NEIGHBOURS = 8  # the most steps that a thread takes in a round


class LineEmitter(AmdEmitter, Generic[_Kernel]):
    def __init__(self, site: Site, target: Target, kernel: _Kernel) -> None:
        super().__init__(site, target)
        self.kernel, length = kernel, at_least(kernel.length, OPEN_LENGTH)
        self.lines = LoopBox.of(range(len(kernel.domain)), kernel.domain)
        self.threads = min(max(next_power_of_two(length // 4), FEWEST_THREADS), MOST_THREADS)
        self._neighbours = min(-(-length // self.threads), _NEIGHBOURS)

    def alternatives(self) -> list[Alternative]:
        return [Alternative(self.lines.pieces, self.threads, self.emit_group)]

    @abstractmethod
    def emit_group(self, group: Workgroup) -> None: ...

    def line(self, group: Workgroup, number: Scalar) -> Access:
        return position_in(len(self.lines.loops), self.lines.locate(group.evaluator, number))

    def sweep(
        self,
        group: Workgroup,
        carried: Sequence[Scalar],
        visit: Callable[[list[Step], list[Scalar]], Sequence[Scalar]],
    ) -> list[Scalar]:
        """In each round the threads take the next steps in order, a few neighbours each."""
        length, count = self.kernel.length, self._neighbours

        def take_round(number: Scalar, values: list[Scalar]) -> Sequence[Scalar]:
            first = (number.unsigned() * group.size + group.thread) * count
            steps = [first + ahead for ahead in range(count)]
            return visit([(step.minimum(length - 1), step < length) for step in steps], values)

        return fold(0, ceil_div(length, group.size * count), carried, take_round)
