"""Slices, pads and tiles. They become views, concats and pads where their places are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mlir import ir
from mlir.dialects import linalg, tensor

from berth._ir import views
from berth._ir.padding import build_pad
from berth._ir.scalar import Scalar, select
from berth._ir.types import i, index, shape_of
from berth._sizes import Shape, Size, ceil_div, is_empty, known

from .build import derived, element_of, elementwise, extracted, loop_term, stored_constant, zeros
from .functions import floor_quotient
from .scope import Scope, converts, known_size
from .tensors import joined, mixed, reshaped
from .terms import Converted, Refusal, ScalarTerm, size_term


@dataclass(frozen=True)
class _Slice:
    starts: Sequence[ScalarTerm]
    shape: Shape
    steps: Sequence[ScalarTerm]

    @classmethod
    def of(cls, scope: Scope, op: ir.OpView, whole: ir.Value) -> Self:
        starts, sizes, steps = (
            mixed(getattr(op, f"static_{name}"), [scope[each] for each in getattr(op, name)])
            for name in ("offsets", "sizes", "strides")
        )
        found = cls(starts, scope.shape(sizes), steps)
        if (place := found.place) and not is_empty(found.shape):
            for start, size, step, extent in zip(
                *place[:1], found.shape, place[1], shape_of(whole), strict=True
            ):
                for claim in (start >= 0, start + (size - 1) * step < extent):
                    if not known(claim, [size >= 1]):
                        scope.sizes.require(claim, "the slice must lie within its tensor")
        return found

    @classmethod
    def at(cls, starts: Sequence[ScalarTerm], shape: Shape) -> Self:
        return cls(starts, shape, [size_term(1, index())] * len(shape))

    @property
    def place(self) -> tuple[list[Size], list[int]] | None:
        """The starts and the steps, if a view can have them."""
        starts = [each.size for each in self.starts if each.size is not None]
        steps = [each.size for each in self.steps if isinstance(each.size, int) and each.size > 0]
        return (starts, steps) if len(starts) == len(steps) == len(self.shape) else None


@converts("tensor.extract_slice")
def extract_slice(
    scope: Scope, op: tensor.ExtractSliceOp, source: ir.Value, *_: ScalarTerm
) -> ir.Value:
    part = _Slice.of(scope, op, source)
    if is_empty(part.shape):
        result = zeros(part.shape, source.type.element_type)
    elif place := part.place:
        result = views.sliced(source, place[0], part.shape, place[1])
    else:
        position = [
            derived(index(), lambda start, at, step: start + at * step, start, loop_term(n), step)
            for n, (start, step) in enumerate(zip(part.starts, part.steps, strict=True))
        ]
        element = extracted(source, position, source.type.element_type, may_fail=True)
        (result,) = elementwise(scope, part.shape, [element], {})
    return reshaped(scope, result, _without_dropped(part.shape, op.static_sizes, op.result.type))


def _without_dropped(shape: Shape, static: Sequence[int], written: ir.Type) -> Shape:
    """A slice's type may leave out dimensions of size 1."""
    kept: list[Size] = []
    for size, stated in zip(shape, static, strict=True):
        if len(kept) < written.rank and (stated != 1 or written.shape[len(kept)] == 1):
            kept.append(size)
    return tuple(kept)


@converts("tensor.insert_slice")
def insert_slice(
    scope: Scope, op: tensor.InsertSliceOp, source: ir.Value, whole: ir.Value, *_: ScalarTerm
) -> ir.Value:
    part = _Slice.of(scope, op, whole)
    expected = _without_dropped(part.shape, op.static_sizes, op.source.type)
    for a, b in zip(shape_of(source), expected, strict=True):
        scope.sizes.require_equal(a, b, "the sizes of its source and of the slice")
    if is_empty(part.shape):
        return whole
    source = reshaped(scope, source, part.shape)
    if (place := part.place) and set(place[1]) <= {1}:
        return _spliced(source, whole, place[0])
    return _selected(scope, source, whole, part)


@converts("tensor.insert")
def insert(
    scope: Scope, op: tensor.InsertOp, element: ScalarTerm, whole: ir.Value, *at: ScalarTerm
) -> ir.Value:
    shape = (1,) * len(at)
    return _selected(
        scope, elementwise(scope, shape, [element], {})[0], whole, _Slice.at(at, shape)
    )


def _spliced(source: ir.Value, whole: ir.Value, starts: Sequence[Size]) -> ir.Value:
    """Along each axis in turn, the result so far grows by what lies before it and after it."""
    sizes = shape_of(whole)
    for axis, size in enumerate(sizes):
        shape, end = shape_of(source), starts[axis] + shape_of(source)[axis]
        parts = [source]
        for place, start, length in ((0, 0, starts[axis]), (2, end, size - end)):
            if length != 0:
                corner = [*[0] * axis, start, *starts[axis + 1 :]]
                parts.insert(
                    place, views.sliced(whole, corner, [*shape[:axis], length, *shape[axis + 1 :]])
                )
        source = joined(parts, axis)
    return source


def _selected(scope: Scope, source: ir.Value, whole: ir.Value, part: _Slice) -> ir.Value:
    """Each element of the result asks whether the slice has it."""
    old, read = element_of(whole)
    position, is_inside = [], size_term(1, i(1))
    for number, (start, size, step) in enumerate(
        zip(part.starts, part.shape, part.steps, strict=True)
    ):
        offset = derived(index(), Scalar.__sub__, loop_term(number), start)
        position.append(
            offset if step.size == 1 else derived(index(), floor_quotient, offset, step)
        )
        operands = is_inside, offset, position[-1], step, size_term(size, index())
        is_inside = derived(i(1), _also_inside, *operands)
    new = derived(old.type, select, is_inside, extracted(source, position, old.type), old)
    return elementwise(scope, shape_of(whole), [new], read)[0]


def _also_inside(before: Scalar, offset: Scalar, at: Scalar, step: Scalar, size: Scalar) -> Scalar:
    return before & (at * step).eq(offset) & (at.unsigned() < size)


@converts("tensor.pad")
def pad(scope: Scope, op: tensor.PadOp, source: ir.Value, *_: ScalarTerm) -> ir.Value:
    low, high = (
        [known_size(each) for each in mixed(static, [scope[amount] for amount in amounts])]
        for static, amounts in ((op.static_low, op.low), (op.static_high, op.high))
    )
    with scope.speculating():
        (padding,) = scope.run(op.region.blocks[0], list(map(loop_term, range(len(low)))))
    return _padded(scope, source, low, high, padding)


def _padded(
    scope: Scope, source: ir.Value, low: Sequence[Size], high: Sequence[Size], padding: ScalarTerm
) -> ir.Value:
    sizes = shape_of(source)
    shape = scope.shape([a + size + b for a, size, b in zip(low, sizes, high, strict=True)])
    if all(amount == 0 for amount in (*low, *high)):
        return source
    value = stored_constant(padding)
    if value is not None and not is_empty(sizes) and all(known(n >= 0) for n in (*low, *high)):
        for size in sizes:
            scope.sizes.require(size >= 1, "the tensor that it pads must have elements")
        return build_pad(source, low, high, value)
    (whole,) = elementwise(scope, shape, [padding], {})
    if is_empty(sizes) or is_empty(shape):
        return whole
    return _selected(scope, source, whole, _Slice.at([size_term(n, index()) for n in low], sizes))


def _tiling(scope: Scope, op: ir.OpView, shape: Shape) -> tuple[Shape, Shape, list[int]]:
    """The shape in whole tiles, that with each tiled axis split, and the packed order."""
    tiles = mixed(op.static_inner_tiles, [scope[each] for each in op.inner_tiles])
    if not all(isinstance(tile.size, int) and tile.size > 0 for tile in tiles):
        raise Refusal("the sizes of its tiles must be constants")
    by_axis = dict(zip(op.inner_dims_pos, map(known_size, tiles), strict=True))
    split: list[Size] = []
    whole, firsts = [], []
    for axis, size in enumerate(shape):
        count = ceil_div(size, by_axis.get(axis, 1))
        whole.append(count * by_axis.get(axis, 1))
        firsts.append(len(split))
        split += [count, by_axis[axis]] if axis in by_axis else [count]
    outer = list(op.outer_dims_perm or ()) or range(len(shape))
    return tuple(whole), tuple(split), [firsts[n] for n in outer] + [firsts[n] + 1 for n in by_axis]


@converts("linalg.pack")
def pack(scope: Scope, op: linalg.PackOp, source: ir.Value, *_: Converted) -> ir.Value:
    sizes = shape_of(source)
    whole, split, order = _tiling(scope, op, sizes)
    if op.padding_value is not None:
        high = [a - b for a, b in zip(whole, sizes, strict=True)]
        source = _padded(scope, source, [0] * len(sizes), high, scope[op.padding_value])
    return views.transpose(reshaped(scope, source, split), order)


@converts("linalg.unpack")
def unpack(
    scope: Scope, op: linalg.UnPackOp, source: ir.Value, result: ir.Value, *_: ScalarTerm
) -> ir.Value:
    sizes = shape_of(result)
    whole, split, order = _tiling(scope, op, sizes)
    source = views.transpose(source, [order.index(axis) for axis in range(len(order))])
    for a, b in zip(shape_of(source), split, strict=True):
        scope.sizes.require_equal(a, b, "the number of its tiles and that which the result needs")
    return views.sliced(reshaped(scope, source, whole), [0] * len(sizes), sizes)
