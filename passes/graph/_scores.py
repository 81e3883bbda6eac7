"""Reads the input of a softmax as `scale * product + bias`, and builds that bias."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from berth._codegen.contraction import as_contraction
from berth._ir.generic import build_parallel
from berth._ir.layout import Shape
from berth._ir.scalar import Scalar, constant, select
from berth._ir.types import f32, is_float

from ._accesses import loops_of
from ._terms import Element, Term, tested_byte

MAX_STEPS = 6
# Added to any score that a model has, it gives itself; so adding it is as good as selecting it.
ABSORBING = -1e30
# No real score is this low, so beside one it weighs nothing, just as `ABSORBING` does.
NEGLIGIBLE = -1e9
LOWEST_F16 = -65504.0


@dataclass(frozen=True)
class Step:
    """Multiplies by `number`, adds `element`, or puts `number` where `element` is true or false."""

    kind: str  # "scale", "add", "fill_true" or "fill_false"
    number: float = 0.0
    element: Element | None = None


@dataclass(frozen=True)
class Scores:
    product: Term
    steps: tuple[Step, ...]

    @property
    def scale(self) -> float:
        scale = 1.0
        for step in self.steps:
            scale *= step.number if step.kind == "scale" else 1
        return scale

    @property
    def bias(self) -> tuple[Step, ...]:
        """The steps that turn 0 into the bias."""
        first = next((n for n, step in enumerate(self.steps) if step.element), len(self.steps))
        return self.steps[first:]


def read_scores(term: Term, steps: tuple[Step, ...] = ()) -> Iterator[Scores]:
    """Each way to read `term` as steps after a product. `steps` are those that follow it."""
    op = term.value.owner
    if isinstance(op, linalg.GenericOp) and as_contraction(op):
        yield Scores(term, steps)
    elif len(steps) < MAX_STEPS:
        for inner, step in _last_steps(term, is_last=not steps):
            yield from read_scores(inner, (step, *steps))


def split_scale(term: Term) -> tuple[Term, float] | None:
    """The other operand and the factor, if the term scales by a positive constant."""
    for a, b in _either_way(term.operands("arith.mulf")):
        if b.number is not None and 0 < b.number < float("inf"):
            return a, b.number
    match term.operands("arith.divf"):
        case [a, b] if b.number is not None and 0 < b.number < float("inf"):
            return a, 1 / b.number
    return None


def _last_steps(term: Term, is_last: bool) -> Iterator[tuple[Term, Step]]:
    if scaled := split_scale(term):
        yield scaled[0], Step("scale", scaled[1])
    for scores, added in _either_way(term.operands("arith.addf")):
        if added.number == 0:
            yield scores, Step("scale", 1.0)
        elif added.stored and is_float(added.stored.tensor.type.element_type):
            yield scores, Step("add", element=added.stored)
    if operands := term.operands("arith.select"):
        mask = tested_byte(operands[0])
        choices = zip(("fill_true", "fill_false"), _either_way(operands[1:]), strict=True)
        for kind, (filler, scores) in choices:
            if mask and mask.stored and (number := _absorbing(filler, term, is_last)):
                yield scores, Step(kind, number, mask.stored)


def _absorbing(filler: Term, selected: Term, is_last: bool) -> float | None:
    """A number to add in place of selecting `filler`, for which the softmax is the same."""
    if (number := filler.number) is None or number <= ABSORBING:
        return number
    is_f16 = selected.stored and isinstance(selected.stored.tensor.type.element_type, ir.F16Type)
    return ABSORBING if is_last and number <= (LOWEST_F16 if is_f16 else NEGLIGIBLE) else None


def _either_way(operands: Sequence[Term]) -> list[Sequence[Term]]:
    return [operands, operands[::-1]] if operands else []


def bias_shape(steps: Sequence[Step], scores: Shape) -> Shape:
    """The shape of the scores, less the dimensions along which the bias repeats."""
    varying = loops_of(tuple(at for step in steps if step.element for at in step.element.position))
    return tuple(size if dim in varying else 1 for dim, size in enumerate(scores))


def build_bias(steps: Sequence[Step], shape: Shape) -> ir.Value:
    def apply_steps(*elements: Scalar) -> Scalar:
        bias, pending = constant(0, f32()), list(elements)
        for step in steps:
            if step.kind == "scale":
                bias *= step.number
            elif step.kind == "add":
                bias += pending.pop(0).cast(f32())
            else:
                choices = (step.number, bias) if step.kind == "fill_true" else (bias, step.number)
                bias = select(pending.pop(0).ne(0), *choices)
        return bias

    inputs = [(step.element.tensor, step.element.position) for step in steps if step.element]
    return build_parallel(shape, inputs, [f32()], apply_steps)[0]
