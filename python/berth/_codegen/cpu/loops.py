"""Loops over boxes and runs of elements. A box maps the numbers of its loops to their extents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import memref, scf

from ..._ir.control import counted, fold, when
from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i, index
from ..indexing import Buffer, Variables

Box = Mapping[int, int]
Steps = Mapping[int, Linear]  # where some loops stand; the others stand at 0


class Run(NamedTuple):
    """A loop through a buffer."""

    extent: int
    stride: int


def at_steps(expression: Linear, steps: Steps) -> Linear:
    terms = (steps[number] * factor for number, factor in expression.terms if number in steps)
    return sum(terms, Linear((), expression.constant))


def position(access: Access, steps: Steps) -> Access:
    return tuple(at_steps(at, steps) for at in access)


def runs(box: Box, address: Linear) -> list[Run]:
    """The box's walk through a buffer in as few loops as possible, but at least one."""
    merged = [Run(1, 0)]
    for number, extent in box.items():
        stride = address.coefficient(number)
        if merged[-1].extent == 1 or merged[-1].stride == stride * extent:
            merged[-1] = Run(merged[-1].extent * extent, stride)
        elif extent > 1:
            merged.append(Run(extent, stride))
    return merged


def offsets(variables: Variables, walk: Sequence[Run]) -> Callable[[Linear], Linear]:
    """How far the walk has come at a given step. A table is much faster than divisions."""
    if len(walk) == 1:
        return lambda step: step * walk[0].stride
    reaches = (np.arange(run.extent, dtype=np.int64) * run.stride for run in walk)
    table = Buffer(variables, _constant_array(reduce(np.add.outer, reaches).ravel()))
    return lambda step: variables.variable(table.load(step).cast(index()))


def _constant_array(values: np.ndarray) -> ir.Value:
    """A read-only global of the device module that is being built."""
    module = ir.InsertionPoint.current.block.owner.operation
    while module.name != "builtin.module":
        module = module.parent
    body, flat = module.regions[0].blocks[0], ir.MemRefType.get(values.shape, i(64))
    name, content = f"table{len(body.operations)}", ir.DenseElementsAttr.get(values)
    with ir.InsertionPoint.at_block_begin(body):
        memref.GlobalOp(name, flat, sym_visibility="private", initial_value=content, constant=True)
    return memref.get_global(flat, name)


def row_major(steps: Sequence[Linear], extents: Sequence[int]) -> Linear:
    number = Linear()
    for step, extent in zip(steps, extents, strict=True):
        number = number * extent + step
    return number


def unrolled_fold(
    count: int, initial: Sequence[Scalar], body: Callable[[Scalar, list[Scalar]], Sequence[Scalar]]
) -> list[Scalar]:
    """A `fold` that LLVM unrolls, which it does much faster than Python builds the copies."""
    results = fold(0, count, initial, body)
    unroll = ir.Attribute.parse("#llvm.loop_annotation<unroll = <full = true>>")
    results[0].value.owner.attributes["loop_annotation"] = unroll
    return results


def search(start: Scalar, step: int, passes_over: Callable[[Scalar], Scalar]) -> Scalar:
    """The first of `start`, `start + step`, ... for which the condition fails. One must."""
    kind = start.value.type
    loop = scf.WhileOp([kind], [start.value])
    test, advance = loop.before.blocks.append(kind), loop.after.blocks.append(kind)
    with ir.InsertionPoint(test):
        scf.ConditionOp(passes_over(Scalar(test.arguments[0])).value, list(test.arguments))
    with ir.InsertionPoint(advance):
        scf.YieldOp([(Scalar(advance.arguments[0]) + step).value])
    return Scalar(loop.results[0])


def pieces(variables: Variables, count: int) -> Iterator[Linear]:
    """`count` lanes, as vectors whose sizes are powers of two and a rest of at most three.

    LLVM takes a long vector of any other size apart into scalars wherever it lives across a loop.
    """
    first = 0
    while rest := count - first:
        size = rest if rest < 4 else 1 << (rest.bit_length() - 1)
        yield variables.lane(size) + first
        first += size


def each_vector(variables: Variables, extent: int, lanes: int) -> Iterator[Linear]:
    """Yields the positions of a whole vector inside a loop, and then those of the rest."""
    vectors, rest = divmod(extent, lanes)
    if vectors:
        with variables.loops(vectors) as (vector,):
            yield vector * lanes + variables.lane(lanes)
    yield from (piece + vectors * lanes for piece in pieces(variables, rest))


def each_in_range(
    variables: Variables, start: Scalar, stop: Scalar, lanes: int
) -> Iterator[Linear]:
    """As `each_vector`, for bounds known only at run time: the rest is a loop over scalars."""
    rest = stop - (stop - start).unsigned() % lanes
    with counted(start, rest, lanes) as first:
        yield variables.variable(first) + variables.lane(lanes)
    with counted(rest, stop) as single:
        yield variables.variable(single)


def each_width(variables: Variables, part: Linear, extent: int, width: int) -> Iterator[int]:
    """Yields the size of part number `part` of `extent`, inside a branch for each possible one."""
    whole, rest = divmod(extent, width)
    if not (whole and rest):
        yield rest or width
        return
    with when(variables.value(part) < whole):
        yield width
    with when(variables.value(part) >= whole):
        yield rest


def fold_vectors(
    variables: Variables,
    extent: int,
    lanes: int,
    initial: Scalar,
    body: Callable[[Linear, Scalar], Scalar],
) -> list[Scalar]:
    """Carries one value over the positions of the whole vectors, and another over the rest."""
    vectors, rest = divmod(extent, lanes)
    totals = []

    def step(vector: Scalar, total: list[Scalar]) -> list[Scalar]:
        return [body(variables.variable(vector, vectors) * lanes + variables.lane(lanes), *total)]

    if vectors:
        totals += fold(0, vectors, [initial.spread(lanes)], step)
    if rest:
        totals.append(body(variables.lane(rest) + vectors * lanes, initial))
    return totals
