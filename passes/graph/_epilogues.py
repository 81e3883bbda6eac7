"""Chooses the elementwise ops that run on a contraction's results before they are stored."""

from collections.abc import Sequence

from ._dataflow import Edge, Kind, OpNode
from ._tiers import Tiers, find_tiers

MAX_OPS = 32
MAX_OPERANDS = 12


def find_epilogues(nodes: Sequence[OpNode]) -> dict[OpNode, list[OpNode]]:
    """For each contraction, itself and then its epilogue."""
    tiers = find_tiers(nodes)
    contractions = [node for node in nodes if node.kind is Kind.CONTRACTION]
    groups = {node: [node] for node in contractions}
    for node in nodes:
        if node.kind is Kind.ELEMENTWISE and tiers[node]:
            group = groups[contractions[tiers[node] - 1]]
            if _can_follow(node, group, tiers):
                group.append(node)
    return {contraction: _cheapest_start(group) for contraction, group in groups.items()}


def _can_follow(node: OpNode, group: list[OpNode], tiers: Tiers) -> bool:
    """Whatever else an epilogue reads is of an earlier tier."""
    assert node.generic
    if group[0].is_long or len(group) >= MAX_OPS:
        return False
    members = [*group, node]
    operands = {e.source for member in members for e in member.edges if e.producer not in group}
    return len(operands) <= MAX_OPERANDS and all(
        edge.producer in group
        and edge.access is not None
        and node.generic.reads_in_step(edge.source, edge.access)
        for edge in node.edges
        if edge.producer and tiers[edge.producer] == tiers[node]
    )


def _cheapest_start(group: list[OpNode]) -> list[OpNode]:
    """Drops ops from the end if their users can take them and less is stored that way.

    That leaves the cast and the square at the start of a normalisation to its own kernel.
    """

    def stored_bytes(kept: list[OpNode]) -> int:
        return sum(n.bytes for n in kept if any(edge.consumer not in kept for edge in n.users))

    starts = [group]
    while len(last := starts[-1]) > 1 and all(map(_may_fuse, last[-1].users)):
        starts.append(last[:-1])
    return min(starts, key=stored_bytes)


def _may_fuse(edge: Edge) -> bool:
    return edge.access is not None and edge.consumer.kind is not Kind.PAD
