"""Rotary embeddings, ONNX's and ONNX Runtime's. Each is one kernel for all heads."""

from ..._ir.generic import Linear, identity, loop
from .. import structure
from ..dtypes import INT64
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Position, Read
from ..primitives import compute, elementwise
from ..registry import Call, imports
from ..sizing import quotient, require
from ..tensor import Span, Tensor
from ..vendor import imports_vendor_op
from .attention import join_heads, split_heads
from .gather import take


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, is_interleaved: bool) -> Tensor:
    """Turns the first pairs of each head of `[batch, heads, rows, size]`.

    The angles' cosines and sines have the shape `[batch, rows, pairs]`.
    """
    (batch, heads, rows, size), pairs = x.dims(4), cos.dims(3)[2]
    require(2 * pairs <= size, f"it has {pairs} angles for heads of {size} elements")
    b, h, s, *inner = identity(5)
    order = -1 if is_interleaved else 1
    (part, pair), shape = inner[::order], (batch, heads, rows, *(2, pairs)[::order])
    halves = x.slice({3: Span(0, 2 * pairs)}).reshape(shape)
    real, imaginary = (Read(halves, (b, h, s, *(Linear((), n), pair)[::order])) for n in (0, 1))
    angles = (Read(t.broadcast((batch, rows, pairs)), (b, s, pair)) for t in (cos, sin))

    def turned(a: Element, b: Element, part: Element, cos: Element, sin: Element) -> Element:
        return where(part.eq(0), a * cos - b * sin, a * sin + b * cos)

    result = compute(shape, x.dtype, turned, real, imaginary, Position(part), *angles)
    rest = x.slice({3: Span(2 * pairs, size - 2 * pairs)})
    return structure.concat([result.reshape((batch, heads, rows, 2 * pairs)), rest], 3)


def angles_at(table: Tensor, positions: Tensor) -> Tensor:
    """The rows of a table of cosines or sines. A position doesn't count from the end."""
    length, _ = table.dims(2)
    return take(table, 0, elementwise(lambda at: where(at < 0, length, at), positions))


def _embed(call: Call, x: Tensor, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    split = split_heads(x, heads) if x.rank == 3 else x
    turned = call["rotary_embedding_dim"] or split.dims(4)[3]
    require(turned >= 0, f"it can't turn {turned} elements")
    pairs = Span(0, quotient(turned, 2, f"it can't turn {turned} elements in pairs"))
    require(cos.dims(3)[2] >= pairs.length, f"its caches have fewer than {pairs.length} angles")
    cos, sin = (table.slice({2: pairs}) for table in (cos, sin.conformed(cos.shape)))
    result = rotate(split, cos, sin, is_interleaved=bool(call["interleaved"]))
    return join_heads(result) if x.rank == 3 else result


@imports("RotaryEmbedding")
def rotary_embedding(
    call: Call, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    if positions:
        cos, sin = (angles_at(table, positions) for table in (cos, sin))
    return _embed(call, x, call["num_heads"], cos, sin)


@imports_vendor_op(
    "com.microsoft.RotaryEmbedding",
    "input:T position_ids:int64 cos_cache:T sin_cache:T",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
def vendor_rotary_embedding(
    call: Call, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor
) -> Tensor:
    """Positions of rank 1 or less give that of the first row."""
    if call["is_packed_batching"]:
        raise Unsupported("packed batches")
    require(x.rank in (3, 4), f"it needs rank 3 or 4, not the shape {list(x.shape)}")
    if positions.rank < 2:
        first, shape = positions.scalar(), (1, x.shape[-2])
        positions = compute(shape, INT64, Element.__add__, first, Position(loop(1)))
    heads = call["num_heads"]
    if x.rank == 3 and not heads:
        size = 2 * cos.dims(2)[1]
        heads = int(quotient(x.shape[2], size, f"{x.shape[2]} elements are no heads of {size}"))
    return _embed(call, x, heads, angles_at(cos, positions), angles_at(sin, positions))
