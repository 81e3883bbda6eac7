"""Ops that only rearrange a tensor, or ask for its shape. Most become views."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ..._sizes import (
    Polynomial,
    Size,
    Undecided,
    ceil_div,
    equals,
    exact_quotient,
    indicator,
    is_late,
    known,
    maximum,
    minimum,
    product,
    same,
)
from .. import limits, structure
from ..broadcasting import broadcast_shapes
from ..dtypes import INT64
from ..registry import Call, imports
from ..sizing import (
    active_solver,
    any_open,
    assume,
    decide,
    is_zero,
    prefer,
    quotient,
    require,
    require_all,
)
from ..tensor import Span, Tensor, from_sizes, normalize_axes, without_twins


def integers(call: Call, name: str, operand: Tensor | None) -> list[int] | None:
    """A list that old opsets give as an attribute, and newer ones as an input."""
    if operand:
        return operand.numbers()
    return None if call[name] is None else list(call[name])


def sizes_of(call: Call, name: str, operand: Tensor | None) -> list[Size]:
    """Like `integers`, where they may be open."""
    return operand.sizes() if operand else list(call[name] or ())


def shape_from(operand: Tensor) -> list[Size]:
    limits.check_rank(int(operand.size))
    return operand.sizes()


@imports("Identity")
def identity(call: Call, x: Tensor) -> Tensor:
    return x


@imports("Shape")
def shape(call: Call, x: Tensor) -> Tensor:
    return from_sizes(x.shape[call["start"] : call["end"]], INT64)


@imports("Size")
def size(call: Call, x: Tensor) -> Tensor:
    return from_sizes([x.size], INT64).scalar()


@imports("Reshape")
def reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = shape_from(shape)
    mismatch = f"{list(x.shape)} can't be reshaped to {sizes}"
    if is_late(*sizes) and not any(same(size, -1) for size in sizes):
        return x.reshape(_resolved(x, sizes, bool(call["allowzero"]), mismatch))
    for size in filter(any_open, sizes):
        if not assume(size >= 0):
            raise Undecided(size)
    if not call["allowzero"]:
        require_all((size > 0 for size in sizes[x.rank :] if not same(size, -1)), mismatch)
        sizes[: x.rank] = map(_unless_zero, sizes, x.shape)
    given = [size for size in sizes if not same(size, -1)]
    if len(given) < len(sizes):
        require_all((len(given) == len(sizes) - 1, *(size > 0 for size in given)), mismatch)
        whole, parts = without_twins(x.shape, given)
        rest = quotient(product(whole), product(parts), mismatch)
        sizes = [rest if same(size, -1) else size for size in sizes]
    return x.reshape(sizes)


def _resolved(x: Tensor, sizes: list[Size], allows_zero: bool, mismatch: str) -> list[Size]:
    """For sizes that the run computes, any of which may turn out to be 0 or -1."""
    if not allows_zero:
        sizes = [*map(_unless_zero, sizes, x.shape), *sizes[x.rank :]]
    signed = [n for n, size in enumerate(sizes) if is_late(size) and not known(size >= 0)]
    require_all((sizes[n] >= -1 for n in signed), mismatch)
    if not signed:
        return sizes
    require(sum(indicator(sizes[n] < 0) for n in signed) <= 1, mismatch)
    solver = active_solver()
    given = [solver.derive(maximum(size, -size), "n") for size in sizes]
    require(product(given) >= sum(indicator(sizes[n] < 0) for n in signed), mismatch)
    rest = x.size // product(given)
    return [
        solver.derive(maximum(size, 0) + indicator(size < 0) * rest, "n") if n in signed else size
        for n, size in enumerate(sizes)
    ]


def _unless_zero(size: Size, own: Size) -> Size:
    """A 0 among Reshape's sizes stands for the input's own."""
    if isinstance(size, Polynomial) and exact_quotient(own, _distinct_factors(size)) is not None:
        return size  # where it is 0, so is the input's
    if is_late(size):
        return size + own * indicator(equals(size, 0))
    return own if is_zero(size) else size


def _distinct_factors(size: Polynomial) -> Size:
    """A simpler size that is 0 just where this one is."""
    (factors, _), *other_terms = size.terms
    return size if other_terms else product([atom.size for atom in dict.fromkeys(factors)])


@imports("Flatten")
def flatten(call: Call, x: Tensor) -> Tensor:
    axis = x.rank if call["axis"] == x.rank else x.axis(call["axis"])
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


@imports("Squeeze")
def squeeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    named = integers(call, "axes", axes)
    named = named or [dim for dim, size in enumerate(x.shape) if decide(equals(size, 1))]
    dropped = {x.axis(axis) for axis in named}
    require_all(
        (equals(x.shape[dim], 1) for dim in dropped),
        f"the axes {named} of {list(x.shape)} don't all have size 1",
    )
    return x.reshape([size for dim, size in enumerate(x.shape) if dim not in dropped])


@imports("Unsqueeze")
def unsqueeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    named, sizes = integers(call, "axes", axes) or [], list(x.shape)
    limits.check_rank(x.rank + len(named))
    for axis in sorted(normalize_axes(named, x.rank + len(named))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@imports("Transpose")
def transpose(call: Call, x: Tensor) -> Tensor:
    return x.transpose(*call.get("perm", reversed(range(x.rank))))


@imports("Expand")
def expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(broadcast_shapes(x.shape, shape_from(shape)))


@imports("Tile")
def tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    counts = shape_from(repeats)
    require(len(counts) == x.rank, f"it has {len(counts)} repeats for rank {x.rank}")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = x.reshape([n for size in x.shape for n in (1, size)])
    return spread.broadcast([n for pair in pairs for n in pair]).reshape(list(map(product, pairs)))


@imports("Concat")
def concat(call: Call, *parts: Tensor) -> Tensor:
    first = next((part for part in parts if not part.is_empty), parts[0])
    return structure.concat(parts, first.axis(call["axis"]))


@imports("Split")
def split(call: Call, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
    axis, count = x.axis(call["axis"]), len(call.outputs)
    total, sizes = x.shape[axis], sizes_of(call, "split", lengths)
    require(call.get("num_outputs", count) == count, "num_outputs is not its number of outputs")
    if not sizes and (call.version < 18 or prefer(equals(total % count, 0))):
        sizes = [quotient(total, count, f"an axis of {total} has no {count} equal parts")] * count
    elif not sizes:
        step = ceil_div(total, count)
        ends = [minimum(step * part, total) for part in range(count)] + [total]
        sizes = [end - start for start, end in pairwise(ends)]
    require(len(sizes) == count, f"it has {count} outputs for {len(sizes)} parts")
    return split_into(x, axis, sizes)


def split_into(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    require_all(
        (*(size >= 0 for size in sizes), equals(sum(sizes), x.shape[axis])),
        f"an axis of {x.shape[axis]} can't be split into {sizes}",
    )
    ends = accumulate(sizes)
    return [x.slice({axis: Span(end - n, n)}) for n, end in zip(sizes, ends, strict=True)]


@imports("DepthToSpace")
def depth_to_space(call: Call, x: Tensor) -> Tensor:
    (n, c, h, w), block = x.dims(4), call["blocksize"]
    require(block > 0, "its blocksize is not positive")
    c = quotient(c, block**2, f"its blocksize doesn't fit the shape {list(x.shape)}")
    if call.one_of("mode", "DCR", "CRD") == "DCR":
        x = x.reshape((n, block, block, c, h, w)).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape((n, c, block, block, h, w)).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape((n, c, h * block, w * block))


@imports("SpaceToDepth")
def space_to_depth(call: Call, x: Tensor) -> Tensor:
    (n, c, h, w), block = x.dims(4), call["blocksize"]
    require(block > 0, "its blocksize is not positive")
    order = call.choose("mode", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    h, w = (quotient(size, block, f"its blocksize doesn't divide {size}") for size in (h, w))
    x = x.reshape((n, c, h, block, w, block)).transpose(*order)
    return x.reshape((n, c * block**2, h, w))
