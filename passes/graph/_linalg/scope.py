"""Walks the blocks of the old function, and builds what each op's rule makes of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from mlir import ir

from berth._ir.locations import node_names
from berth._ir.source_lines import named_by_line
from berth._ir.types import shape_of
from berth._sizes import Shape, Size, product

from ..._support import PassError, functions
from .sizes import SizeInference
from .terms import Converted, Refusal, ScalarTerm, storage_type

Rule = Callable[..., Converted | Sequence[Converted]]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
_MOST_OPS = 200_000  # with loops unrolled and calls inlined
_MOST_RANK, _MOST_ELEMENTS = 24, 2**35


def converts(*names: str) -> Callable[[_Rule], _Rule]:
    """Registers `rule(scope, op, *operands)`, which returns the op's results.

    The name "linalg.*" stands for every op of that dialect without a rule of its own.
    """

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Scope:
    def __init__(
        self, module: ir.Operation, sizes: SizeInference, add_weight: Callable[[np.ndarray], str]
    ) -> None:
        self.functions, self.sizes, self.add_weight = functions(module), sizes, add_weight
        self.callers: list[str] = []
        self.indices: list[ScalarTerm] = []  # of the loops of the payload that is being read
        self.known_elements: dict[
            ir.Value, Sequence[ScalarTerm]
        ] = {}  # of tensors that may be shapes
        self.is_speculative = False  # whether the scalars being read may go unused in a run
        self._values: dict[ir.Value, Converted] = {}
        self._budget = _MOST_OPS

    def run(self, block: ir.Block, arguments: Sequence[Converted]) -> list[Converted]:
        """What the block yields."""
        if len(block.region.blocks) > 1:
            raise Refusal("Berth takes no region of several blocks; branch with scf.if")
        self._values.update(zip(block.arguments, arguments, strict=False))
        *body, terminator = block
        self._budget -= 1 + len(body)
        if self._budget < 0:
            raise Refusal(f"with its loops unrolled, the program has over {_MOST_OPS:,} ops")
        for op in body:
            with self.converting(op):
                self._values.update(zip(op.results, self._convert(op), strict=True))
        return [self[value] for value in terminator.operands]

    def __getitem__(self, old: ir.Value) -> Converted:
        return self._values[old]

    @contextmanager
    def converting(self, op: ir.OpView) -> Iterator[None]:
        """What is built within goes by the op's ONNX nodes, or else by its line."""
        location, outer = named_by_line(op.location), self.sizes.node
        self.sizes.node = ", ".join(node_names(location))
        try:
            with location:
                yield
        except Refusal as refusal:
            raise PassError(op, str(refusal)) from refusal
        finally:
            self.sizes.node = outer

    @contextmanager
    def speculating(self) -> Iterator[None]:
        outer, self.is_speculative = self.is_speculative, True
        try:
            yield
        finally:
            self.is_speculative = outer

    def shape(self, sizes: Sequence[ScalarTerm | Size]) -> Shape:
        """Of a tensor that is about to be made."""
        shape = tuple(map(known_size, sizes))
        for size in shape:
            self.sizes.require(size >= 0, "a size of its result must not be negative")
        count = product(size for size in shape if isinstance(size, int) and size)
        if len(shape) > _MOST_RANK or count > _MOST_ELEMENTS:
            raise Refusal(
                f"a tensor may have {_MOST_RANK} dimensions and {_MOST_ELEMENTS:,} elements"
            )
        return shape

    def _convert(self, op: ir.OpView) -> Sequence[Converted]:
        name = op.operation.name
        rule = RULES.get(name) or RULES.get(f"{name.partition('.')[0]}.*")
        if not rule:
            raise Refusal(f"Berth can't compile {name}")
        for value in op.results:
            check_type(value.type)
        results = rule(self, op, *(self[operand] for operand in op.operands))
        results = [results] if isinstance(results, ir.Value | ScalarTerm) else results
        for old, new in zip(op.results, results, strict=True):
            if isinstance(new, ir.Value):
                self._check_static_sizes(old.type, new)
        return results

    def _check_static_sizes(self, written: ir.Type, tensor: ir.Value) -> None:
        for stated, size in zip(written.shape, shape_of(tensor), strict=True):
            if stated >= 0:
                self.sizes.require_equal(size, stated, "a size of its result and that in its type")


def check_type(written: ir.Type) -> None:
    if isinstance(written, ir.RankedTensorType):
        storage_type(written.element_type)
        if written.encoding is not None and not str(written.encoding).startswith("#berth."):
            raise Refusal(f"Berth takes no tensor with the encoding {written.encoding}")
    elif not isinstance(written, ir.IntegerType | ir.IndexType | ir.FloatType):
        raise Refusal(f"Berth takes ranked tensors and scalars here, not {written}")


def known_size(size: ScalarTerm | Size) -> Size:
    if not isinstance(size, ScalarTerm):
        return size
    if size.size is None:
        raise Refusal("Berth needs this size to follow from the inputs' shapes, not from data")
    return size.size
