"""A `linalg.generic` as a value that can be changed and built again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mlir import ir
from mlir.dialects import arith, linalg

from berth._ir.attributes import has_fastmath
from berth._ir.generic import (
    Access,
    Linear,
    build_parallel,
    build_reduction,
    identity,
    loop,
    loop_index,
    read_loops,
)
from berth._ir.kernel import payload, yielded
from berth._ir.scalar import Scalar, constant
from berth._ir.types import i, index, shape_of
from berth._sizes import Shape

from ._accesses import compose, plain_loop
from ._blocks import is_used


@dataclass(frozen=True)
class Input:
    """The payload's `argument` is the element of `tensor` at `access`."""

    argument: ir.BlockArgument
    tensor: ir.Value
    access: Access


@dataclass(frozen=True)
class Generic:
    """The payload of `op` in a loop nest. Inputs that the payload ignores are left out."""

    op: linalg.GenericOp
    shape: Shape
    reduced: Shape
    inputs: tuple[Input, ...]
    indices: Access  # what `linalg.index` gives for each of the op's own loops

    @classmethod
    def of(cls, op: linalg.GenericOp) -> Self:
        loops = read_loops(op)
        inputs = map(Input, payload(op).arguments, op.inputs, loops.accesses)
        used = tuple(each for each in inputs if is_used(each.argument))
        shape = loops.extents[: loops.rank]
        return cls(op, shape, loops.reduced, used, identity(len(loops.extents)))

    @property
    def extents(self) -> Shape:
        return self.shape + self.reduced

    def reads_in_step(self, tensor: ir.Value, access: Access) -> bool:
        """Whether each element of the result reads the same element of `tensor`."""
        if self.reduced or shape_of(tensor) != self.shape:
            return False
        return all(access[dim] == loop(dim) for dim, size in enumerate(self.shape) if size != 1)

    def over(self, shape: Shape, reduced: Shape, old_loops: Access) -> Self:
        """The same in other loops; `old_loops` gives the present ones in terms of those."""
        inputs = (replace(e, access=compose(e.access, old_loops)) for e in self.inputs)
        indices = compose(self.indices, old_loops)
        return replace(self, shape=shape, reduced=reduced, inputs=(*inputs,), indices=indices)

    @property
    def index_loops(self) -> set[int]:
        """The loops whose position the payload asks for."""
        asked = (op for op in payload(self.op) if isinstance(op, linalg.IndexOp))
        return {number for op in asked for number in self.indices[op.dim.value].loops}

    def build(
        self,
        outer: Callable[[ir.Value], ir.Value] = lambda value: value,
        initial: Sequence[ir.Value] = (),
        wide: bool = False,
    ) -> list[ir.Value]:
        """`outer` replaces the values that the payload takes from outside.

        An input may be wider than its argument. With `wide`, so are the results that the payload
        narrows with a rounding that may be skipped.
        """
        block = payload(self.op)
        *body, terminator = block
        results = [unrounded(value) if wide else value for value in terminator.operands]
        arguments = [each.argument for each in self.inputs]
        if self.reduced:
            arguments += list(block.arguments)[-len(results) :]

        def copy_payload(*elements: Scalar) -> list[Scalar]:
            copies = _PayloadCopy(self.indices, outer)
            for argument, element in zip(arguments, elements, strict=True):
                copies.bind(argument, element)
            for inner in body:
                copies.add(inner)
            return [Scalar(copies[value]) for value in results]

        inputs = [(each.tensor, each.access) for each in self.inputs]
        if self.reduced:
            totals = initial or [outer(value) for value in self.op.outputs]
            return build_reduction(self.reduced, inputs, totals, copy_payload)
        return build_parallel(self.shape, inputs, [value.type for value in results], copy_payload)


class _PayloadCopy:
    """Copies scalar ops to the insertion point, without the roundings that may be skipped."""

    def __init__(self, indices: Access, outer: Callable[[ir.Value], ir.Value]) -> None:
        self._indices, self._outer = indices, outer
        self._copies: dict[ir.Value, ir.Value] = {}
        self._wide: dict[ir.Value, Scalar] = {}

    def bind(self, value: ir.Value, element: Scalar) -> None:
        if element.element == value.type:
            self._copies[value] = element.value
        else:
            self._wide[value] = element

    def __getitem__(self, value: ir.Value) -> ir.Value:
        if value not in self._copies:
            wide = self._wide.get(value)
            copy = self._outer(value) if wide is None else wide.narrowed(value.type).value
            self._copies[value] = copy
        return self._copies[value]

    def add(self, op: ir.OpView) -> None:
        result = op.results[0]
        if isinstance(op, linalg.IndexOp):
            self._copies[result] = _index_value(self._indices[op.dim.value])
        elif isinstance(op, arith.ExtFOp) and op.operands[0] in self._wide:
            self._copies[result] = self._wide[op.operands[0]].cast(result.type).value
        elif (wide := unrounded(result)) != result:
            self._wide[result] = Scalar(self[wide])
        else:
            operands = [self[operand] for operand in op.operands]
            copy = op.operation.clone()
            for number, operand in enumerate(operands):
                copy.operands[number] = operand
            self._copies[result] = copy.results[0]


def _index_value(position: Linear) -> ir.Value:
    if (number := plain_loop(position)) is not None:
        return linalg.IndexOp(number).result
    terms = (loop_index(number) * factor for number, factor in position.terms)
    return sum(terms, constant(position.constant, i(64))).cast(index()).value


def unrounded(element: ir.Value) -> ir.Value:
    """What `element` was narrowed from, if that rounding may be skipped; otherwise `element`."""
    op = element.owner
    if isinstance(op, arith.TruncFOp) and has_fastmath(op, arith.FastMathFlags.contract):
        return op.operands[0]
    return element


def unwidened(element: ir.Value) -> ir.Value:
    return element.owner.operands[0] if isinstance(element.owner, arith.ExtFOp) else element


def before_widening(value: ir.Value) -> ir.Value | None:
    """The tensor of which `value` is a copy in a wider float type."""
    if not isinstance(value.owner, linalg.GenericOp) or len(value.owner.results) > 1:
        return None
    generic, (element,) = Generic.of(value.owner), yielded(payload(value.owner))
    for each in generic.inputs:
        if each.argument == unwidened(element) and generic.reads_in_step(each.tensor, each.access):
            return each.tensor
    return None
