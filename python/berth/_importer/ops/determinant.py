"""Det of small matrices, as geometry has them: Gaussian elimination, unrolled in one payload."""

from ..._ir.generic import Linear, identity
from ..._sizes import equals
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Read
from ..primitives import compute
from ..registry import Call, imports
from ..sizing import require
from ..tensor import Tensor, full

_MAX_ORDER = 8


@imports("Det")
def det(call: Call, x: Tensor) -> Tensor:
    order, batch = x.shape[x.axis(-2)], x.shape[:-2]
    require(equals(x.shape[-1], order), f"{list(x.shape)} doesn't hold square matrices")
    order = int(order)
    if order > _MAX_ORDER:
        raise Unsupported(f"matrices of more than {_MAX_ORDER} rows")
    if not order:
        return full(batch, 1, x.dtype)
    places = [Linear((), number) for number in range(order)]
    entries = [Read(x, (*identity(len(batch)), row, col)) for row in places for col in places]

    def element(*entries: Element) -> Element:
        return _determinant([list(entries[at : at + order]) for at in range(0, order**2, order)])

    return compute(batch, x.dtype, element, *entries)


def _determinant(rows: list[list[Element]]) -> Element:
    pivot, *others = rows
    if not others:
        return pivot[0]
    for number, row in enumerate(others):
        # Negating one of two exchanged rows keeps the determinant.
        swap, pairs = abs(row[0]) > abs(pivot[0]), list(zip(pivot, row, strict=True))
        pivot = [where(swap, b, a) for a, b in pairs]
        others[number] = [where(swap, -a, b) for a, b in pairs]
    divisor = where(pivot[0].eq(0), 1, pivot[0])
    minor = [
        [b - row[0] / divisor * a for a, b in zip(pivot[1:], row[1:], strict=True)]
        for row in others
    ]
    return pivot[0] * _determinant(minor)
