"""Ops that only rearrange a tensor, or ask for its shape. Most become views."""

from itertools import accumulate
from math import prod

from .. import limits, structure
from ..dtypes import BOOL, INT64
from ..faults import Unsupported, require
from ..registry import Call, imports
from ..tensor import Tensor, broadcast_shapes, constant, full, normalize_axes


def integers(call: Call, name: str, operand: Tensor | None) -> list[int] | None:
    """A list that old opsets give as an attribute, and newer ones as an input."""
    if operand:
        return operand.numbers()
    return None if call[name] is None else list(call[name])


def shape_from(operand: Tensor) -> list[int]:
    limits.check_rank(operand.size)
    return operand.numbers()


@imports("Identity")
def identity(call: Call, x: Tensor) -> Tensor:
    return x


@imports("Dropout")
def dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    if training and training.number() and (not ratio or ratio.number()):
        raise Unsupported("random numbers, in training mode")
    return x, full(x.shape, 1, BOOL if call.version >= 10 else x.dtype)


@imports("Shape")
def shape(call: Call, x: Tensor) -> Tensor:
    return constant(x.shape[call["start"] : call["end"]], INT64)


@imports("Size")
def size(call: Call, x: Tensor) -> Tensor:
    return constant(x.size, INT64)


@imports("Reshape")
def reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = shape_from(shape)
    mismatch = f"{list(x.shape)} can't be reshaped to {sizes}"
    if not call["allowzero"]:
        require(0 not in sizes[x.rank :], mismatch)
        sizes = [size or x.shape[dim] for dim, size in enumerate(sizes)]
    if -1 in sizes:
        rest = -prod(sizes)
        require(sizes.count(-1) == 1 and rest > 0 and x.size % rest == 0, mismatch)
        sizes[sizes.index(-1)] = x.size // rest
    return x.reshape(sizes)


@imports("Flatten")
def flatten(call: Call, x: Tensor) -> Tensor:
    axis = x.rank if call["axis"] == x.rank else x.axis(call["axis"])
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


@imports("Squeeze")
def squeeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    named = integers(call, "axes", axes) or [d for d, size in enumerate(x.shape) if size == 1]
    dropped = {x.axis(axis) for axis in named}
    require(
        all(x.shape[dim] == 1 for dim in dropped),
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
    return spread.broadcast([n for pair in pairs for n in pair]).reshape(list(map(prod, pairs)))


@imports("Concat")
def concat(call: Call, *parts: Tensor) -> Tensor:
    return structure.concat(parts, parts[0].axis(call["axis"]))


@imports("Split")
def split(call: Call, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
    axis, count = x.axis(call["axis"]), len(call.outputs)
    total, sizes = x.shape[axis], integers(call, "split", lengths)
    require(call.get("num_outputs", count) == count, "num_outputs is not its number of outputs")
    if not sizes:
        step = -(-total // count)
        sizes = [step] * count
        if call.version >= 18:
            sizes = [max(0, min(step, total - part * step)) for part in range(count)]
    require(len(sizes) == count, f"it has {count} outputs for {len(sizes)} parts")
    return split_into(x, axis, sizes)


def split_into(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    require(
        min(sizes, default=0) >= 0 and sum(sizes) == x.shape[axis],
        f"an axis of {x.shape[axis]} can't be split into {sizes}",
    )
    ends = accumulate(sizes)
    return [x.slice({axis: range(end - n, end)}) for n, end in zip(sizes, ends, strict=True)]


@imports("Slice")
def slice_(
    call: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = integers(call, "starts", starts) or [], integers(call, "ends", ends) or []
    dims = normalize_axes(integers(call, "axes", axes) or range(len(firsts)), x.rank)
    strides = integers(call, "steps", steps) or [1] * len(firsts)
    require(
        len(firsts) == len(lasts) == len(dims) == len(strides),
        "its starts, ends, axes and steps differ in length",
    )
    require(all(strides), "a step is 0")
    kept = {
        dim: _slice_range(x.shape[dim], *bounds)
        for dim, *bounds in zip(dims, firsts, lasts, strides, strict=True)
    }
    ascending = x.slice({dim: r if r.step > 0 else r[::-1] for dim, r in kept.items()})
    return structure.flip(ascending, [dim for dim, r in kept.items() if r.step < 0])


def _slice_range(size: int, start: int, end: int, step: int) -> range:
    # Unlike Python, ONNX clamps a start before the first element to that element.
    return range(size)[max(start, -size) : end : step]


@imports("DepthToSpace")
def depth_to_space(call: Call, x: Tensor) -> Tensor:
    (n, c, h, w), block = x.dims(4), call["blocksize"]
    require(block > 0, "its blocksize is not positive")
    c //= block**2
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
    x = x.reshape((n, c, h // block, block, w // block, block)).transpose(*order)
    return x.reshape((n, c * block**2, h // block, w // block))
