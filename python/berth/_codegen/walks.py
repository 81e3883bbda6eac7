"""What a kernel makes of its loops: addresses, which are linear in them, and anything else."""

from collections.abc import Mapping, Sequence
from typing import Self

from mlir import ir
from mlir.dialects import linalg, tensor

from .._ir.generic import Linear
from .._ir.kernel import TensorRead, payload
from .._sizes import Size
from .backend import Site
from .indexing import address


class Walks:
    """Loops are numbered as in the reads."""

    def __init__(self, site: Site, reads: Sequence[TensorRead]) -> None:
        self._addresses: list[Linear] = []
        # The loops whose own values matter: a payload asks for them, or padding tests them.
        self._counted: set[int] = set()
        for read in reads:
            op, access = read.tensor.owner, read.access
            if access is None:
                continue
            if isinstance(read.tensor, ir.BlockArgument):
                layout = site.arguments[read.tensor.arg_number].layout
                self._addresses.append(address(layout, access))
            elif isinstance(op, tensor.PadOp):
                self._counted.update(number for at in access for number in at.loops)
            elif isinstance(op, linalg.GenericOp):
                if site.kernel.loops[op].reduced:
                    access += site.kernel.reduction_loops(op)
                asked = (each.dim.value for each in payload(op) if isinstance(each, linalg.IndexOp))
                self._counted.update(number for dim in asked for number in access[dim].loops)

    @classmethod
    def of_results(cls, site: Site) -> Self:
        walks = cls(site, site.kernel.reads)
        walks._addresses += [address(port.layout, site.kernel.point) for port in site.results]
        return walks

    def depend_on(self, loop: int) -> bool:
        return loop in self._counted or any(loop in at.loops for at in self._addresses)

    def are_contiguous(self, loop: int) -> bool:
        return all(at.coefficient(loop) in (0, 1) for at in self._addresses)

    def merged(self, box: Mapping[int, Size]) -> dict[int, Size]:
        """Where a loop only continues the next in every buffer, the next one takes all its steps.

        It then runs past the end of its dimension, to the right addresses, and the other stays 0.
        """
        merged: dict[int, Size] = {}
        for loop, extent in box.items():
            outer = next(reversed(merged), None)
            if outer is not None and self._continues(outer, loop, extent):
                merged[loop] = merged.pop(outer) * extent
            else:
                merged[loop] = extent
        return merged

    def _continues(self, outer: int, inner: int, extent: Size) -> bool:
        return self._counted.isdisjoint((outer, inner)) and all(
            at.coefficient(outer) == at.coefficient(inner) * extent for at in self._addresses
        )
