"""Groups the ops of a block into kernels. `fuse_kernels.py` states the rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlir import ir

from berth._ir import ops
from berth._ir.attributes import is_open
from berth._ir.generic import Access, Linear, loop, point, splat_value, without_unit_dimensions
from berth._ir.padding import low_padding
from berth._ir.types import shape_of
from berth._sizes import Size

from ._accesses import compose, loops_of
from ._dataflow import Edge, Kind, OpNode, stands_before_factors, starves, typical_count
from ._epilogues import find_epilogues
from ._tiers import find_tiers

MAX_OPS = 64
MAX_OPERANDS = 24
MAX_VISITS = 5  # places in one kernel that evaluate one op
REPEATABLE_COST = 4  # of an element that a window or a broadcast evaluates again and again
DUPLICABLE_COST = 16  # of an element that several kernels evaluate
MASK_COST = 48  # of an element of a large mask that attention evaluates for each score
LARGE_MASK = 1 << 18  # elements for one head


@dataclass(frozen=True)
class Visit:
    """A place where a kernel evaluates an op, `trips` times in all.

    The access is over the kernel's loops: its results' dimensions, then those of its reductions.
    """

    access: Access
    trips: int


@dataclass(eq=False)
class FusionGroup:
    """`root` is the contraction, or else the last op. Kernels can run in order of `position`."""

    root: OpNode
    position: int
    visits: dict[OpNode, set[Visit]] = field(default_factory=dict)
    stored: list[OpNode] = field(default_factory=list)
    operands: set[ir.Value] = field(default_factory=set)
    extents: list[Size] = field(default_factory=list)
    own_loops: dict[OpNode, Access] = field(default_factory=dict)
    row_loops: frozenset[int] | None = None

    def __post_init__(self) -> None:
        self.extents = list(self.root.shape)
        self.add(self.root, {self.at_results})

    @property
    def at_results(self) -> Visit:
        return Visit(point(self.root.shape), self.root.count)

    @property
    def may_have_rows(self) -> bool:
        return self.root.kind not in (Kind.CONTRACTION, Kind.ROOT)

    def add(self, node: OpNode, visits: set[Visit]) -> None:
        self.visits[node] = visits
        self.operands = self.operands_with(node)
        self.own_loops[node] = tuple(
            loop(len(self.extents) + number) if size != 1 else Linear()
            for number, size in enumerate(node.reduced)
        )
        self.extents += node.reduced
        if node.kind is Kind.REDUCTION:
            self.row_loops = loops_of(next(iter(visits)).access)

    def operands_with(self, node: OpNode) -> set[ir.Value]:
        outside = (edge for edge in node.edges if edge.producer not in self.visits)
        added = {edge.source for edge in outside if _takes_memory(edge.source)}
        return (self.operands | added).difference(node.op.results)

    def visits_along(self, edge: Edge) -> Iterator[Visit]:
        assert edge.access is not None
        consumer, shape = edge.consumer, shape_of(edge.source)
        if isinstance(consumer.op, ops.AttentionOp):
            yield Visit(edge.access, typical_count(shape_of(consumer.op.bias)))
            return
        if consumer.kind is Kind.ROOT:
            yield Visit(point(shape), typical_count(shape))
            return
        for visit in self.visits[consumer]:
            if consumer.kind is Kind.PAD:
                shifted = zip(visit.access, low_padding(consumer.op), strict=True)
                inside = visit.trips * typical_count(shape) // consumer.count
                yield Visit(tuple(at + -low for at, low in shifted), inside)
            else:
                access = compose(edge.access, visit.access + self.own_loops[consumer])
                trips = visit.trips
                if consumer.reduced:
                    trips = self._rows(visit) * typical_count(consumer.reduced)
                yield Visit(without_unit_dimensions(access, shape), trips)

    def can_hoist(self, reduction: OpNode, visits: set[Visit]) -> bool:
        """Whether the reduction would be computed once per row, as `KernelFunction.rows` does."""
        if not self.may_have_rows or self.root.is_long:
            return False
        if reduction.is_long or len({visit.access for visit in visits}) > 1:
            return False
        visit = next(iter(visits))
        rows = self._rows(visit)
        length = self.root.count // max(rows, 1)
        return (
            self._is_outside_reductions(visit)
            and self.row_loops in (None, loops_of(visit.access))
            and rows <= reduction.count
            and (length <= typical_count(reduction.reduced) or not starves(rows, length))
        )

    def is_large_mask(self, visits: set[Visit]) -> bool:
        """Whether attention would read an op that grows with the square of the tokens."""
        if not isinstance(self.root.op, ops.AttentionOp):
            return False
        *batch, queries, keys = shape_of(self.root.op.bias)
        is_square = all({len(batch), len(batch) + 1} <= loops_of(v.access) for v in visits)
        grows = is_open([queries]) and is_open([keys])
        return is_square and (grows or typical_count((queries, keys)) >= LARGE_MASK)

    def is_per_row(self, node: OpNode, visit: Visit) -> bool:
        """Whether only a broadcast repeats the visit, so it can move out of the inner loops."""
        is_movable = self.may_have_rows and self._is_outside_reductions(visit)
        return is_movable and self._rows(visit) <= node.count

    def _is_outside_reductions(self, visit: Visit) -> bool:
        return all(number < len(self.root.shape) for number in loops_of(visit.access))

    def _rows(self, visit: Visit) -> int:
        return typical_count(self.extents[number] for number in loops_of(visit.access))


@dataclass(frozen=True)
class _Cone:
    """What it takes to compute an element of an op from tensors that are stored anyway."""

    cost: int
    leaves: frozenset[ir.Value]
    is_statistic: bool  # a function of reductions' results, such as a mean or a deviation
    has_reduction: bool


def choose_kernels(nodes: Sequence[OpNode]) -> list[FusionGroup]:
    return _Policy(nodes).kernels


class _Policy:
    """Places the epilogues, and then every other op after all its users."""

    def __init__(self, nodes: Sequence[OpNode]) -> None:
        epilogues, tiers = find_epilogues(nodes), find_tiers(nodes)
        self._in_epilogue = {node for group in epilogues.values() for node in group}
        ordered = sorted(nodes, key=lambda node: (tiers[node], node not in self._in_epilogue))
        self._positions = {node: number for number, node in enumerate(ordered)}
        self._homes: dict[OpNode, list[FusionGroup]] = {node: [] for node in nodes}
        self._cones: dict[OpNode, _Cone] = {}
        self.kernels: list[FusionGroup] = []
        for node in nodes:
            if node.kind is Kind.REDUCTION:
                self._cones[node] = _Cone(0, frozenset(node.op.results), True, not node.is_long)
            elif node.kind in (Kind.ELEMENTWISE, Kind.PAD) and node not in self._in_epilogue:
                self._cones[node] = self._cone(node)
        for group in epilogues.values():
            self._place_epilogue(group)
        for node in reversed(ordered):
            if node.kind is not Kind.HOST and node not in self._in_epilogue:
                self._place(node)

    def _cone(self, node: OpNode) -> _Cone:
        cost, is_statistic, has_reduction = node.cost, False, False
        leaves: set[ir.Value] = set()
        for edge in node.edges:
            if edge.producer in self._cones and edge.access is not None:
                cone = self._cones[edge.producer]
                cost += cone.cost
                leaves |= cone.leaves
                is_statistic |= cone.is_statistic and edge.producer.count == node.count
                has_reduction |= cone.has_reduction
            elif _takes_memory(edge.source):
                leaves.add(edge.source)
        # Only a cheap cone's leaves are asked for, and keeping all would take quadratic time.
        kept = frozenset(leaves if cost <= DUPLICABLE_COST else ())
        return _Cone(cost, kept, is_statistic, has_reduction)

    def _open(self, root: OpNode) -> FusionGroup:
        kernel = FusionGroup(root, self._positions[root])
        self.kernels.append(kernel)
        self._homes[root].append(kernel)
        return kernel

    def _join(self, node: OpNode, kernel: FusionGroup, visits: set[Visit]) -> None:
        kernel.add(node, visits)
        self._homes[node].append(kernel)

    def _place_epilogue(self, group: list[OpNode]) -> None:
        kernel = self._open(group[0])
        for node in group[1:]:
            self._join(node, kernel, {kernel.at_results})
        kernel.stored = [n for n in group if any(edge.consumer not in group for edge in n.users)]

    def _place(self, node: OpNode) -> None:
        readers: dict[FusionGroup, list[Edge]] = {}
        for edge in node.users:
            for kernel in self._homes[edge.consumer]:
                readers.setdefault(kernel, []).append(edge)
        offers = {
            kernel: visits
            for kernel, edges in readers.items()
            if (visits := self._offer(node, kernel, edges))
        }
        on_host = [edge.consumer for edge in node.users if edge.consumer.kind is Kind.HOST]
        is_stored = bool(on_host) or len(offers) < len(readers)
        is_mask = all(kernel.is_large_mask(visits) for kernel, visits in offers.items())
        is_inlined = not is_stored and (len(offers) == 1 or is_mask or self._is_cheap(node))
        if is_inlined or stands_before_factors(node.op):
            for kernel, visits in offers.items():
                self._join(node, kernel, visits)
            if is_stored:
                self._open(node).stored.append(node)
            return
        first = min(readers, key=lambda kernel: kernel.position, default=None)
        if first in offers and self._can_store(node, first, offers[first], on_host):
            self._join(node, first, offers[first])
            first.stored.append(node)
        else:
            self._open(node).stored.append(node)

    def _offer(self, node: OpNode, kernel: FusionGroup, edges: list[Edge]) -> set[Visit] | None:
        """Where `kernel` would evaluate `node`, if it can and that is no waste."""
        if node.kind is Kind.ROOT or any(_needs_memory(edge, kernel) for edge in edges):
            return None
        visits = {visit for edge in edges for visit in kernel.visits_along(edge)}
        is_bias = any(isinstance(edge.consumer.op, ops.AttentionOp) for edge in edges)
        if is_bias and not kernel.is_large_mask(visits):
            return None
        if all(edge.consumer.kind is Kind.CONTRACTION for edge in edges):
            return visits
        operands = len(kernel.operands_with(node)) + len(kernel.stored)
        if len(kernel.visits) >= MAX_OPS or operands > MAX_OPERANDS:
            return None
        if node.kind is Kind.REDUCTION:
            return {max(visits, key=_trips)} if kernel.can_hoist(node, visits) else None
        return visits if self._is_worth_inlining(node, kernel, visits) else None

    def _is_worth_inlining(self, node: OpNode, kernel: FusionGroup, visits: set[Visit]) -> bool:
        cone = self._cones[node]
        if len({visit.access for visit in visits}) > MAX_VISITS:
            return False
        if kernel.is_large_mask(visits):
            return node.kind is Kind.ELEMENTWISE and cone.cost <= MASK_COST
        is_repeated = max(map(_trips, visits)) > node.count
        if is_repeated or isinstance(kernel.root.op, ops.TopKOp):
            is_free = cone.cost <= REPEATABLE_COST and not cone.has_reduction
            is_per_row = cone.is_statistic and all(kernel.is_per_row(node, v) for v in visits)
            return is_free or is_per_row or node.kind is Kind.PAD
        # An op that ends a normalisation keeps its reductions out of a kernel that has no rows.
        return kernel.may_have_rows or not cone.has_reduction

    def _is_cheap(self, node: OpNode) -> bool:
        """Whether computing `node` in each kernel that reads it costs no more than storing it."""
        cone = self._cones[node]
        read = sum(typical_count(shape_of(leaf)) for leaf in cone.leaves)
        return cone.cost <= DUPLICABLE_COST and not cone.has_reduction and read < 2 * node.count

    def _can_store(
        self, node: OpNode, kernel: FusionGroup, visits: set[Visit], later: list[OpNode]
    ) -> bool:
        """Whether `node` can be one more result of the first kernel that reads it."""
        return (
            kernel.root.kind is not Kind.ROOT
            and not kernel.root.is_long
            and node.shape == kernel.root.shape
            and kernel.at_results in visits
            and all(self._positions[other] > kernel.position for other in later)
        )


def _needs_memory(edge: Edge, kernel: FusionGroup) -> bool:
    """A contraction's factors are arguments, under their padding too."""
    is_factor = kernel.root.kind is Kind.CONTRACTION and edge.consumer in kernel.root.producers
    return edge.access is None or is_factor


def _takes_memory(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and splat_value(value) is None


def _trips(visit: Visit) -> int:
    return visit.trips
