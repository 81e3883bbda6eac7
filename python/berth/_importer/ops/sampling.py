"""Ops that interpolate at positions that a tensor gives."""

import itertools
from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul

from ..._ir.generic import Linear, identity, loop
from ..._sizes import Size, equals, product
from ..dtypes import INT64, compute_dtype, is_float
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import compute
from ..registry import Call, imports
from ..sizing import quotient, require, require_all
from ..tensor import Tensor, full
from ..window import Window
from .convolution import with_bias
from .products import matmul

# A whole-numbered position on one axis, which may be outside it, and its weight.
_Tap = tuple[Element, Element]
_MAX_TAPS = 64


def _nearest(at: Element) -> list[_Tap]:
    return [(at.apply("roundeven"), at.like(1))]


def linear_taps(at: Element) -> list[_Tap]:
    floor = at.apply("floor")
    return [(floor, floor + 1 - at), (floor + 1, at - floor)]


def _cubic(at: Element, a: float = -0.75) -> list[_Tap]:
    floor, taps = at.apply("floor"), []
    for offset in (-1, 0, 1, 2):
        near = abs(at - (floor + offset))
        inner = (near * (a + 2) - (a + 3)) * near * near + 1
        outer = (((near - 5) * near + 8) * near - 4) * a
        taps.append((floor + offset, inner if offset in (0, 1) else outer))
    return taps


def weighted_terms(
    table: Table, leading: Sequence[Element], taps: Sequence[list[_Tap]], sizes: Sequence[Size]
) -> list[Element]:
    """Each combination of taps times its weight, or zero if it lies outside."""
    axes = []
    for along, size in zip(taps, sizes, strict=True):
        tests = [(at, weight, (at >= 0) & (at <= size - 1)) for at, weight in along]
        axes.append([(where(ok, at, 0).to(INT64).minimum(size - 1), w, ok) for at, w, ok in tests])
    terms = []
    for corner in itertools.product(*axes):
        indices, weights, inside = zip(*corner, strict=True)
        weight = reduce(mul, weights)
        terms.append(
            where(reduce(and_, inside), table(*leading, *indices).to(weight.dtype) * weight, 0)
        )
    return terms


def _reflect(at: Element, low: float, width: Size) -> Element:
    """Into the interval from `low` on."""
    period, distance = at.like(2 * width), abs(at - low)
    phase = distance - (distance / period).apply("floor") * period
    return where(period.eq(0), 0, phase.minimum(period - phase)) + low


@imports("GridSample")
def grid_sample(call: Call, x: Tensor, grid: Tensor) -> Tensor:
    sizes, rank, corners = x.shape[2:], x.rank, bool(call["align_corners"])
    require(sizes, "its input has no spatial axes")
    require_all(
        (equals(grid.dims(rank)[0], x.shape[0]), equals(grid.shape[-1], len(sizes))),
        f"a grid of shape {list(grid.shape)} doesn't fit the input {list(x.shape)}",
    )
    modes = {"linear": linear_taps, "nearest": _nearest, "cubic": _cubic}
    kernel = call.choose("mode", modes | {"bilinear": linear_taps, "bicubic": _cubic})
    padding = call.one_of("padding_mode", "zeros", "border", "reflection")
    if (4 if kernel is _cubic else 2) ** len(sizes) > _MAX_TAPS:
        raise Unsupported(f"{len(sizes)} spatial axes")
    wide = compute_dtype(x.dtype if is_float(x.dtype) else grid.dtype)

    def confine(at: Element, size: Size) -> Element:
        if padding == "reflection":
            at = _reflect(at, 0, size - 1) if corners else _reflect(at, -0.5, size)
        return at if padding == "zeros" else at.clamp(0, size - 1)

    def taps(unit: Element, size: Size) -> list[_Tap]:
        at = (unit + 1) * (unit.like(size - 1) / 2) if corners else ((unit + 1) * size - 1) / 2
        if kernel is _cubic:
            return [(confine(tap, size), weight) for tap, weight in _cubic(at)]
        return kernel(confine(at, size))

    def element(table: Table, n: Element, c: Element, *units: Element) -> Element:
        along = [taps(unit.to(wide), size) for unit, size in zip(units, sizes, strict=True)]
        return reduce(add, weighted_terms(table, (n, c), along, sizes))

    # A grid lists its coordinates from the innermost axis outwards.
    point = (loop(0), *identity(rank)[2:])
    units = [Read(grid, (*point, Linear((), dim))) for dim in reversed(range(len(sizes)))]
    shape = x.shape[:2] + grid.shape[1:-1]
    return compute(shape, x.dtype, element, Lookup(x), *positions(2), *units)


@imports("DeformConv")
def deform_conv(
    call: Call,
    x: Tensor,
    filters: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Samples every window into columns, which a product with the filters then reduces."""
    window = Window.of(call, x, filters.dims(x.rank)[2:])
    (batch, channels, *sizes), rank, (outputs, depth) = x.shape, x.rank - 2, filters.shape[:2]
    groups, fields = call.get("group", 1), call.get("offset_group", 1)
    message = "its groups don't fit its input"
    require_all((min(groups, fields) > 0, equals(channels, groups * depth)), message)
    if 2**rank > _MAX_TAPS:
        raise Unsupported(f"{rank} spatial axes")
    shape = (batch, fields, quotient(channels, fields, message), *window.kernel, *window.output)
    offsets = offsets.reshape((batch, fields, *window.kernel, rank, *window.output))
    scales = (batch, fields, 1, *shape[3:])
    mask = mask.reshape(scales) if mask else full(scales, 1, x.dtype)

    def element(table: Table, scale: Element, n: Element, c: Element, *rest: Element) -> Element:
        pairs = zip(rest[:rank], rest[rank:], strict=True)
        along = [linear_taps(at.to(offset.dtype) + offset) for at, offset in pairs]
        return reduce(add, weighted_terms(table, (n, c), along, sizes)) * scale

    loops = identity(len(shape))
    taps, points = loops[3 : 3 + rank], loops[3 + rank :]
    spots = [at + -a.low for at, a in zip(window.access(3 + rank, 3), window.axes, strict=True)]
    moves = [Read(offsets, (*loops[:2], *taps, Linear((), dim), *points)) for dim in range(rank)]
    at = map(Position, (loop(0), loop(1) * shape[2] + loop(2), *spots))
    columns = compute(shape, x.dtype, element, Lookup(x), mask, *at, *moves)
    length = depth * product(window.kernel)
    columns = columns.reshape((batch, groups, length, product(window.output)))
    total = matmul(filters.reshape((groups, quotient(outputs, groups, message), length)), columns)
    return with_bias(total.reshape((batch, outputs, *window.output)), bias, x)
