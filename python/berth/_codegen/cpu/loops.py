"""Loops over boxes and runs of elements. A box maps the numbers of its loops to their extents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mlir import ir
from mlir.dialects import llvm

from ..._ir.control import as_index, fold, fold_while, update_if, when
from ..._ir.generic import Access, Linear
from ..._ir.scalar import Scalar
from ..._ir.types import i
from ..._sizes import Claim, Size, indicator
from ..indexing import Variables

Box = Mapping[int, Size]
Steps = Mapping[int, Linear]  # where some loops stand; the others stand at 0


class Stretch(NamedTuple):
    """A loop through a buffer."""

    extent: Size
    stride: Size


def at_steps(expression: Linear, steps: Steps) -> Linear:
    terms = (steps[number] * factor for number, factor in expression.terms if number in steps)
    return sum(terms, Linear((), expression.constant))


def position(access: Access, steps: Steps) -> Access:
    return tuple(at_steps(at, steps) for at in access)


def runs(box: Box, address: Linear) -> list[Stretch]:
    """The box's walk through a buffer in as few loops as possible, but at least one."""
    merged = [Stretch(1, 0)]
    for number, extent in box.items():
        stride = address.coefficient(number)
        if merged[-1].extent == 1 or merged[-1].stride == stride * extent:
            merged[-1] = Stretch(merged[-1].extent * extent, stride)
        elif extent != 1:
            merged.append(Stretch(extent, stride))
    return merged


def row_major(steps: Sequence[Linear], extents: Sequence[Size]) -> Linear:
    number = Linear()
    for step, extent in zip(steps, extents, strict=True):
        number = number * extent + step
    return number


def provided(claim: Claim) -> Iterator[None]:
    """Yields inside a branch on a claim about sizes. One that is decided needs no branch."""
    holds = indicator(claim)
    if holds == 1:
        yield
    elif holds != 0:
        with when(as_index(holds).ne(0)):
            yield


def update_provided(
    claim: Claim, values: Sequence[Scalar], update: Callable[[], Sequence[Scalar]]
) -> list[Scalar]:
    """As `update_if`, for a claim about sizes."""
    holds = indicator(claim)
    if isinstance(holds, int):
        return list(update() if holds else values)
    return update_if(as_index(holds).ne(0), values, update)


def each_width(variables: Variables, part: Linear, extent: Size, width: Size) -> Iterator[Size]:
    """Yields the size of part number `part` of `extent`, inside a branch for each possible one."""
    whole, rest = extent // width, extent % width
    if whole == 0 or rest == 0:
        yield rest or width
        return
    with when(variables.value(part) < whole):
        yield width
    with when(variables.value(part) >= whole):
        yield rest


def opaque(value: Scalar) -> Scalar:
    """Hides how an index was made. LLVM would repeat a quotient's formula inside the loops."""
    hidden = llvm.inline_asm(i(64), [value.cast(i(64)).value], "", "=r,0")
    return Scalar(hidden).cast(value.element)


def keep_order() -> None:
    """No load moves across this. LLVM would start those of several steps at once, and spill."""
    llvm.inline_asm(None, [], "", "", has_side_effects=True)


def unrolled_fold(
    count: int, initial: Sequence[Scalar], body: Callable[[Scalar, list[Scalar]], Sequence[Scalar]]
) -> list[Scalar]:
    """A `fold` that LLVM unrolls, which it does much faster than Python builds the copies."""
    return _annotated(fold(0, count, initial, body), "full")


def rolled_fold(
    count: int, initial: Sequence[Scalar], body: Callable[[Scalar, list[Scalar]], Sequence[Scalar]]
) -> list[Scalar]:
    """A `fold` that stays a loop, since LLVM would mix the copies of its body until they spill."""
    return _annotated(fold(0, count, initial, body), "disable")


def _annotated(results: list[Scalar], unrolling: str) -> list[Scalar]:
    unroll = ir.Attribute.parse(f"#llvm.loop_annotation<unroll = <{unrolling} = true>>")
    results[0].value.owner.attributes["loop_annotation"] = unroll
    return results


def search(start: Scalar, step: int, passes_over: Callable[[Scalar], Scalar]) -> Scalar:
    """The first of `start`, `start + step`, ... for which the condition fails. One must."""

    def advance(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        at = carried[0] + step
        return passes_over(at), [at]

    return fold_while([start - step], advance)[0]
