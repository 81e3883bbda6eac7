"""An op's *tier* is the number of the last contraction that it depends on, counted from 1.

An op can only be in that contraction's epilogue. In an earlier one, kernels would form a cycle.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from ._dataflow import Kind, OpNode


class Tiers(defaultdict[Hashable, int]):
    """Of nodes or of tensors, which are entered in the block's order. Inputs have tier 0."""

    def __init__(self) -> None:
        super().__init__(int)
        self._contractions = 0

    def of_next(self, kind: Kind, sources: Iterable[Hashable]) -> int:
        if kind is Kind.CONTRACTION:
            self._contractions += 1
            return self._contractions
        return max((self[source] for source in sources), default=0)


def find_tiers(nodes: Sequence[OpNode]) -> Tiers:
    tiers = Tiers()
    for node in nodes:
        tiers[node] = tiers.of_next(node.kind, node.producers)
    return tiers
