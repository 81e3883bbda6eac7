"""Loops and branches, so that an emitter reads from top to bottom."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import scf

from .._sizes import Size
from .scalar import Scalar, constant
from .types import index

Bound = Scalar | Size


def as_index(value: Bound) -> Scalar:
    return value if isinstance(value, Scalar) else constant(value, index())


@contextmanager
def counted(start: Bound, stop: Bound, step: Bound = 1) -> Iterator[Scalar]:
    """`with counted(0, n) as i:` builds the body of a loop."""
    loop = scf.ForOp(*(as_index(bound).value for bound in (start, stop, step)))
    with ir.InsertionPoint(loop.body):
        yield Scalar(loop.induction_variable)
        scf.YieldOp([])


def fold(
    start: Bound,
    stop: Bound,
    initial: Sequence[Scalar],
    body: Callable[[Scalar, list[Scalar]], Sequence[Scalar]],
    step: Bound = 1,
) -> list[Scalar]:
    """A loop that carries values: `body(i, values)` returns those for the next round."""
    bounds = (as_index(bound).value for bound in (start, stop, step))
    loop = scf.ForOp(*bounds, [value.value for value in initial])
    with ir.InsertionPoint(loop.body):
        carried = body(Scalar(loop.induction_variable), list(map(Scalar, loop.inner_iter_args)))
        scf.YieldOp([value.value for value in carried])
    return list(map(Scalar, loop.results))


def fold_while(
    initial: Sequence[Scalar], body: Callable[[list[Scalar]], tuple[Scalar, Sequence[Scalar]]]
) -> list[Scalar]:
    """Runs `body` at least once. It returns whether to go on, and the next values."""
    kinds = [value.value.type for value in initial]
    loop = scf.WhileOp(kinds, [value.value for value in initial])
    before, after = loop.before.blocks.append(*kinds), loop.after.blocks.append(*kinds)
    with ir.InsertionPoint(before):
        goes_on, carried = body(list(map(Scalar, before.arguments)))
        scf.ConditionOp(goes_on.value, [value.value for value in carried])
    with ir.InsertionPoint(after):
        scf.YieldOp(list(after.arguments))
    return list(map(Scalar, loop.results))


@contextmanager
def when(condition: Scalar) -> Iterator[None]:
    """`with when(condition):` builds code that runs only if it holds."""
    with ir.InsertionPoint(scf.IfOp(condition.value).then_block):
        yield
        scf.YieldOp([])


def update_if(
    condition: Scalar, values: Sequence[Scalar], update: Callable[[], Sequence[Scalar]]
) -> list[Scalar]:
    """What `update` computes, if the condition holds, and otherwise `values`."""
    branch = scf.IfOp(condition.value, [value.value.type for value in values], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([value.value for value in update()])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([value.value for value in values])
    return list(map(Scalar, branch.results))
