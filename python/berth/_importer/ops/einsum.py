"""Einsum, as a chain of contractions from left to right."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ..._ir.generic import Linear, loop
from ..._sizes import Size, is_unit
from .. import limits
from ..broadcasting import broadcast_shapes
from ..faults import blame
from ..operands import Read
from ..primitives import SUM, accumulate, contract, stored_as, unchanged
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor

# A letter names an axis. The axes of an ellipsis go by their negative distance from its end.
Labels = list[str | int]
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@imports("Einsum")
def einsum(call: Call, *operands: Tensor) -> Tensor:
    inputs, output = _parse(call["equation"], operands)
    sizes: dict[str | int, Size] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            with blame(f"axis {label}"):
                (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    limits.check_rank(len(sizes))
    terms = [
        (operand.fitted([sizes[label] for label in labels]), labels)
        for operand, labels in zip(operands, inputs, strict=True)
    ]
    while len(terms) > 2:
        later = {label for _, labels in terms[2:] for label in labels}.union(output)
        kept = [label for label in dict.fromkeys(terms[0][1] + terms[1][1]) if label in later]
        terms[:2] = [(_combine(terms[:2], kept, sizes), kept)]
    return stored_as(_combine(terms, output, sizes), operands[0].dtype)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), f"{equation!r} is not for {len(operands)} inputs")
    inputs = []
    for term, operand in zip(terms, operands, strict=True):
        inputs.append(_labels(term, operand.rank - len(term.replace("...", ""))))
        require(len(inputs[-1]) == operand.rank, f"{term!r} doesn't fit {list(operand.shape)}")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(
            sorted(a for a, n in counts.items() if n == 1 and isinstance(a, str))
        )
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    require(
        len(set(output)) == len(output) and set(output) <= set(counts),
        f"the output of {equation!r} has a repeated or an unknown axis",
    )
    return inputs, output


def _labels(term: str, ellipsis: int) -> Labels:
    found = _TERM.fullmatch(term)
    require(found, f"{term!r} is not a term of an equation")
    assert found
    return [*found[1], *(range(-ellipsis, 0) if found[2] else ()), *found[3]]


def _combine(
    terms: Sequence[tuple[Tensor, Labels]], kept: Labels, sizes: Mapping[str | int, Size]
) -> Tensor:
    """The product of one or two terms, summed over the labels that are not kept."""
    order = list(dict.fromkeys([*kept, *(label for _, labels in terms for label in labels)]))
    if len(terms) == 1 and len(terms[0][1]) == len(order) == len(kept):
        return terms[0][0].transpose(*map(terms[0][1].index, kept))
    spans = {
        a
        for tensor, labels in terms
        for a, n in zip(labels, tensor.shape, strict=True)
        if not is_unit(n)
    }
    extents = [sizes[label] if label in spans else 1 for label in order]
    reads = [
        Read(
            tensor,
            tuple(
                Linear() if is_unit(n) else loop(order.index(a))
                for a, n in zip(labels, tensor.shape, strict=True)
            ),
        )
        for tensor, labels in terms
    ]
    shape, summed = extents[: len(kept)], extents[len(kept) :]
    if len(reads) == 2:
        return contract(shape, summed, *reads)
    return accumulate(shape, summed, terms[0][0].dtype, SUM, unchanged, *reads)
