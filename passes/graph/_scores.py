"""Reads the input of a softmax as `scale * product + bias`, and builds that bias."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from math import inf, prod

from mlir import ir
from mlir.dialects import linalg

from berth._ir import ops
from berth._ir.contraction import as_contraction
from berth._ir.generic import Access, build_parallel, point
from berth._ir.scalar import Scalar, constant, select
from berth._ir.types import f32, is_float, shape_of
from berth._ir.views import View
from berth._sizes import Shape

from ._accesses import loops_of
from ._terms import TensorElement, Term, term_at, tested_byte

MAX_STEPS = 6
# Whatever a model adds to a number as low as this is lost in the rounding.
ABSORBING = -1e30
# A score is lost in the rounding when it is added to a mask as low as these.
LOW_MASK, LOW_F16_MASK = -1e9, -65504.0


@dataclass(frozen=True)
class Scale:
    factor: float


@dataclass(frozen=True)
class Add:
    element: TensorElement


@dataclass(frozen=True)
class Fill:
    """Puts `number` in the score's place where the bool `element` equals `where`."""

    element: TensorElement
    where: bool
    number: float


ScoreStep = Scale | Add | Fill


@dataclass(frozen=True)
class Scores:
    product: Term
    steps: tuple[ScoreStep, ...]
    shape: Shape  # the product's, which a run may broadcast along the batch

    @property
    def scale(self) -> float:
        return _scale(self.steps)

    @property
    def bias(self) -> tuple[ScoreStep, ...]:
        """The steps that turn 0 into the bias."""
        return tuple(dropwhile(lambda step: isinstance(step, Scale), self.steps))

    @property
    def fill_level(self) -> float | None:
        """A little above the bias of any filled score."""
        return max((0.99 * number for number, _ in self._fills()), default=None)

    def fits_one_bias(self, element: ir.Type) -> bool:
        """Whether a bias alone shows if a score was filled, wherever that changes the result."""
        highest = -1.0
        if _adds(self.steps):
            highest = LOW_F16_MASK if isinstance(element, ir.F16Type) else LOW_MASK
        return all(n <= (ABSORBING if _adds(later) else highest) for n, later in self._fills())

    def _fills(self) -> Iterator[tuple[float, Sequence[ScoreStep]]]:
        """The number of each fill, scaled as the softmax gets it, and the steps that follow."""
        for count, step in enumerate(self.steps, start=1):
            if isinstance(step, Fill):
                later = self.steps[count:]
                yield step.number * _scale(later), later


def _scale(steps: Sequence[ScoreStep]) -> float:
    return prod((step.factor for step in steps if isinstance(step, Scale)), start=1.0)


def _adds(steps: Sequence[ScoreStep]) -> bool:
    return any(isinstance(step, Add) for step in steps)


def read_scores(term: Term, shape: Shape, steps: tuple[ScoreStep, ...] = ()) -> Iterator[Scores]:
    """Each way to read `term` as steps after a product. `steps` are those that follow it."""
    op = term.value.owner
    if isinstance(op, linalg.GenericOp) and as_contraction(op):
        yield Scores(term, steps, shape)
    elif isinstance(op, ops.ViewOp):
        yield from _read_broadcast(op, term.position, shape, steps)
    elif len(steps) < MAX_STEPS:
        for inner, step in _last_steps(term):
            yield from read_scores(inner, shape, (step, *steps))


def _read_broadcast(
    view: ops.ViewOp, position: Access, shape: Shape, steps: tuple[ScoreStep, ...]
) -> Iterator[Scores]:
    """Scores meet a mask whose batch is its own, and that may be the larger."""
    own = shape_of(view.source)
    is_whole = View.of(view) == View("broadcast", shape) and position == point(shape)
    if is_whole and len(own) == len(shape) and own[-2:] == shape[-2:]:
        stretched = {dim for dim, size in enumerate(own) if size != shape[dim]}
        for scores in read_scores(term_at(TensorElement(view.source, point(own))), own):
            if stretched.isdisjoint(_varying(scores.steps)):
                yield replace(scores, steps=scores.steps + steps)


def _masks(steps: Sequence[ScoreStep]) -> list[TensorElement]:
    return [step.element for step in steps if not isinstance(step, Scale)]


def _varying(steps: Sequence[ScoreStep]) -> frozenset[int]:
    return loops_of(tuple(at for mask in _masks(steps) for at in mask.position))


def split_scale(term: Term) -> tuple[Term, float] | None:
    """The other operand and the factor, if the term scales by a positive constant."""
    for a, b in _either_way(term.operands("arith.mulf")):
        if b.number is not None and 0 < b.number < inf:
            return a, b.number
    match term.operands("arith.divf"):
        case [a, b] if b.number is not None and 0 < b.number < inf:
            return a, 1 / b.number
    return None


def _last_steps(term: Term) -> Iterator[tuple[Term, ScoreStep]]:
    if scaled := split_scale(term):
        yield scaled[0], Scale(scaled[1])
    for scores, added in _either_way(term.operands("arith.addf")):
        if added.number == 0:
            yield scores, Scale(1.0)
        elif added.stored and is_float(added.stored.tensor.type.element_type):
            yield scores, Add(added.stored)
    if operands := term.operands("arith.select"):
        mask = tested_byte(operands[0])
        for where, (filler, scores) in zip((True, False), _either_way(operands[1:]), strict=True):
            if mask and mask.stored and filler.number is not None:
                yield scores, Fill(mask.stored, where, filler.number)


def _either_way(operands: Sequence[Term]) -> list[Sequence[Term]]:
    return [operands, operands[::-1]] if operands else []


def build_bias(steps: Sequence[ScoreStep], scores: Shape) -> ir.Value:
    """In the shape of the scores, but of size 1 in the dimensions along which it repeats."""
    varying = _varying(steps)
    shape = tuple(size if dim in varying else 1 for dim, size in enumerate(scores))

    def apply_steps(*elements: Scalar) -> Scalar:
        bias, pending = constant(0, f32()), iter(elements)
        for step in steps:
            match step:
                case Scale(factor):
                    bias *= factor
                case Add():
                    bias += next(pending).cast(f32())
                case Fill(_, where, number):
                    choices = (number, bias) if where else (bias, number)
                    bias = select(next(pending).ne(0), *choices)
        return bias

    inputs = [(mask.tensor, mask.position) for mask in _masks(steps)]
    return build_parallel(shape, inputs, [f32()], apply_steps)[0]
