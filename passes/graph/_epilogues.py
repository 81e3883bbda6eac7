"""Chooses the elementwise ops that run on a contraction's results before they are stored."""

from collections.abc import Sequence

from ._dataflow import Edge, Kind, Node

MAX_OPS = 32
MAX_OPERANDS = 12


def find_epilogues(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each contraction, itself and then its epilogue."""
    stages = find_stages(nodes)
    contractions = [node for node in nodes if node.kind is Kind.CONTRACTION]
    groups = {node: [node] for node in contractions}
    for node in nodes:
        if node.kind is Kind.ELEMENTWISE and stages[node]:
            group = groups[contractions[stages[node] - 1]]
            if _can_follow(node, group, stages):
                group.append(node)
    return {contraction: _cheapest_start(group) for contraction, group in groups.items()}


def find_stages(nodes: Sequence[Node]) -> dict[Node, int]:
    """The last contraction that each node depends on, counted from 1."""
    stages: dict[Node, int] = {}
    contractions = 0
    for node in nodes:
        if node.kind is Kind.CONTRACTION:
            stages[node] = contractions = contractions + 1
        else:
            stages[node] = max((stages[producer] for producer in node.producers), default=0)
    return stages


def _can_follow(node: Node, group: list[Node], stages: dict[Node, int]) -> bool:
    """Whatever else an epilogue reads is of an earlier stage, so kernels can't form a cycle."""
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
        if edge.producer and stages[edge.producer] == stages[node]
    )


def _cheapest_start(group: list[Node]) -> list[Node]:
    """Drops ops from the end if their users can take them and less is stored that way.

    That leaves the cast and the square at the start of a normalisation to its own kernel.
    """

    def stored_bytes(kept: list[Node]) -> int:
        return sum(n.bytes for n in kept if any(edge.consumer not in kept for edge in n.users))

    starts = [group]
    while len(last := starts[-1]) > 1 and all(map(_may_fuse, last[-1].users)):
        starts.append(last[:-1])
    return min(starts, key=stored_bytes)


def _may_fuse(edge: Edge) -> bool:
    return edge.access is not None and edge.consumer.kind is not Kind.PAD
