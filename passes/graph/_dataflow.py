"""The ops of one block as a graph whose edges look through views."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import prod

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from berth._codegen.backend import FEW_ROWS
from berth._ir import ops
from berth._ir.contraction import as_contraction
from berth._ir.flow import is_barrier
from berth._ir.generic import Access, identity, point
from berth._ir.kernel import ROOT_OPS, combiner, payload
from berth._ir.quantized import as_dequantization
from berth._ir.types import itemsize, shape_of
from berth._sizes import Shape, Size, typical

from ._accesses import is_valid, through_views
from ._blocks import captured, sources
from ._generics import Generic, Input

LONG_ROW = 16384
# What a kernel holds a copy of, and doesn't take as an argument.
CONSTANTS = (arith.ConstantOp, tensor.EmptyOp, ops.SplatOp, ops.SizeOp)


class Kind(Enum):
    ELEMENTWISE = auto()
    PAD = auto()
    REDUCTION = auto()
    CONTRACTION = auto()
    ROOT = auto()  # attention, scatter, scan and top-k
    HOST = auto()  # stays in the program: a concat, control flow, the terminator


@dataclass(eq=False)
class Edge:
    """`consumer` reads `source`, perhaps through views.

    `access` is over the consumer's loops. It is None where a kernel can't hold both ends.
    """

    consumer: "OpNode"
    source: ir.Value
    access: Access | None
    input: Input | None = None
    producer: "OpNode | None" = None


@dataclass(eq=False)
class OpNode:
    op: ir.OpView
    kind: Kind
    generic: Generic | None
    few_rows: int  # for the target
    edges: list[Edge] = field(default_factory=list)
    users: list[Edge] = field(default_factory=list)
    # Whether a comparison depends on the exact result. Then all users must see the same rounding:
    # an element that is rounded would never equal the largest of those that are not.
    is_compared: bool = False

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.op.results[0])

    @property
    def count(self) -> int:
        return typical_count(self.shape)

    @property
    def reduced(self) -> Shape:
        return self.generic.reduced if self.generic else ()

    @property
    def bytes(self) -> int:
        return self.count * sum(itemsize(result.type.element_type) for result in self.op.results)

    @property
    def producers(self) -> list["OpNode"]:
        return [edge.producer for edge in self.edges if edge.producer]

    @cached_property
    def is_long(self) -> bool:
        """Whether this is a reduction that a target may want to split."""
        is_starved = starves(self.count, typical_count(self.reduced), self.few_rows)
        return is_starved and combiner(self.op) is not None

    @cached_property
    def cost(self) -> int:
        """Roughly the instructions for one element."""
        return sum(map(_cost, self._payload_names)) if self.generic else 1

    @property
    def compares_operands(self) -> bool:
        """Whether it compares or rounds an operand, or hands one on to an op that does."""
        if self.kind not in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.PAD):
            return False
        names = self._payload_names
        hands_on = self.is_compared and all(name.startswith(_FREE + _PICKS) for name in names)
        return hands_on or any(name.startswith(_STEPS) for name in names)

    @cached_property
    def _payload_names(self) -> list[str]:
        return [op.operation.name for op in payload(self.op)] if self.generic else []


def typical_count(shape: Iterable[Size]) -> int:
    """For the policy's costs, which divide by it."""
    return prod(max(typical(size), 1) for size in shape)


def starves(rows: int, length: int, few_rows: int = FEW_ROWS) -> bool:
    """Whether one worker to a row would leave a machine idle for long."""
    return rows <= few_rows and length >= LONG_ROW


def kind_of(op: ir.OpView) -> Kind:
    if isinstance(op, linalg.GenericOp):
        if len(op.iterator_types) == op.results[0].type.rank:
            return Kind.ELEMENTWISE
        # A sum of products that reuses neither factor, such as a variance, is just a reduction.
        found = as_contraction(op)
        return Kind.CONTRACTION if found and (found.m or found.n) else Kind.REDUCTION
    if isinstance(op, tensor.PadOp):
        return Kind.PAD
    return Kind.ROOT if isinstance(op, ROOT_OPS) else Kind.HOST


def stands_before_factors(op: ir.OpView | ir.Block) -> bool:
    """Whether a product takes it into its kernel, however many others read it."""
    return isinstance(op, tensor.PadOp) or as_dequantization(op) is not None


def read_dataflow(block: ir.Block, few_rows: int) -> list[OpNode]:
    """The nodes that the terminator needs, in order. Views and constants are not among them."""
    nodes = []
    producers: dict[ir.Value, OpNode] = {}  # since the last barrier
    earlier: dict[ir.Value, tuple[OpNode, OpNode]] = {}  # the producer, and the barrier after it
    for op in block:
        if isinstance(op, (ops.ViewOp, ops.WeightOp, *CONSTANTS)):
            continue
        generic = Generic.of(op) if isinstance(op, linalg.GenericOp) else None
        node = OpNode(op, kind_of(op), generic, few_rows)
        node.edges = _edges(node)
        for edge in node.edges:
            edge.producer = producers.get(edge.source)
            if edge.source in earlier:
                # To its user it is like an input, and to its producer like an output.
                producer, barrier = earlier.pop(edge.source)
                barrier.edges.append(Edge(barrier, edge.source, None, producer=producer))
        if is_barrier(op):
            earlier.update((value, (producer, node)) for value, producer in producers.items())
            producers = {}
        producers.update(dict.fromkeys(op.results, node))
        nodes.append(node)
    needed = []
    for node in reversed(nodes):
        if node.users or node is nodes[-1] or is_barrier(node.op):
            needed.append(node)
            for edge in node.edges:
                if edge.producer:
                    edge.producer.users.append(edge)
                    edge.producer.is_compared |= node.compares_operands
    return needed[::-1]


def _edges(node: OpNode) -> list[Edge]:
    op, edges = node.op, []
    if generic := node.generic:
        for each in generic.inputs:
            source, access = through_views(each.tensor, each.access)
            if node.kind is Kind.CONTRACTION and not stands_before_factors(each.tensor.owner):
                access = None
            if access is not None and not is_valid(access, shape_of(source), generic.extents):
                access = None
            edges.append(Edge(node, source, access, each))
        in_memory = captured(op) + (list(op.outputs) if generic.reduced else [])
    elif node.kind is Kind.HOST:
        in_memory = list(sources(op))
    elif isinstance(op, ops.AttentionOp):
        in_memory = [op.query, op.key, op.value]
        if op.bias is not None:
            source, access = through_views(op.bias, point(shape := shape_of(op.bias)))
            is_linear = access is not None and is_valid(access, shape_of(source), shape)
            edges.append(Edge(node, source, access if is_linear else None))
    else:
        operands = [op.source] if node.kind is Kind.PAD else list(op.operands)
        in_memory = [operands.pop()] if isinstance(op, ops.ScatterOp) else []
        for operand in operands:
            if isinstance(operand.owner, ops.ViewOp):
                in_memory.append(operand)
            else:
                edges.append(Edge(node, operand, identity(operand.type.rank)))
    return edges + [Edge(node, *through_views(value, None)) for value in in_memory]


_STEPS = ("arith.cmpf", "arith.fpto", "arith.remf", "math.floor", "math.ceil", "math.round")
_PICKS = (
    "arith.max",
    "arith.min",
    "arith.cmpi",
    "arith.select",
    "arith.subf",
    "arith.negf",
    "math.absf",
)
_FREE = ("arith.constant", "arith.ext", "arith.trunc", "arith.index_cast", "linalg.", "berth.size")
_SLOW = ("math.", "arith.div", "arith.rem", "tensor.extract", "berth.check_index")


def _cost(name: str) -> int:
    return 0 if name.startswith(_FREE) else 5 if name.startswith(_SLOW) else 1
