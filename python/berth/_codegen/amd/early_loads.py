"""Starts the loads that a kernel's last stage needs, so that their latency passes unnoticed."""

from collections.abc import Sequence

from mlir import ir

from ..._ir.generic import Access
from ..._ir.kernel import KernelFunction
from ..._ir.types import shape_of
from ..evaluator import Evaluator

_MOST_LOADS = 12  # each holds on to as many as four registers


def final_reads(kernel: KernelFunction) -> list[tuple[ir.Value, Access]]:
    """The arguments that are read outside any reduction, such as a bias, and where."""
    return [
        (read.tensor, read.access)
        for read in kernel.reads
        if read.reduction is None and read.access is not None and read.tensor in kernel.arguments
    ]


def load_early(evaluator: Evaluator, positions: Sequence[Access]) -> None:
    """For the results at these positions. The evaluator remembers the elements."""
    reads = final_reads(evaluator.kernel)
    if len(reads) * len(positions) > _MOST_LOADS:
        return
    for position in positions:
        for tensor, access in reads:
            at = [each.substitute(position) for each in access]
            # A read through a pad may lie outside, and is left to the evaluator.
            if not any(map(evaluator.may_leave, at, shape_of(tensor))):
                evaluator.element(tensor, at)
