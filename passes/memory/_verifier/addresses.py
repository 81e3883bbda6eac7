"""The verifier's own arithmetic of strides. On open sizes, a yes holds at every size."""

from berth._ir.layout import Layout
from berth._ir.views import View
from berth._sizes import Claim, Shape, Size, equals, indicator, known, product

Progression = tuple[Size, Size]  # a count of evenly spaced elements, and their stride


def is_empty(layout: Layout) -> bool:
    """At every size."""
    return 0 in layout.shape


def not_empty(shape: Shape) -> list[Claim]:
    """What a proof about some element of this shape may assume."""
    return [size >= 1 for size in shape if not isinstance(size, int)]


def last_address(layout: Layout) -> Size:
    steps = zip(layout.shape, layout.strides, strict=True)
    return layout.offset + sum((size - 1) * stride for size, stride in steps)


def _merged(runs: list[Progression]) -> list[Progression]:
    """Makes one run of each two of which the second goes on where the first ends."""
    merged: list[Progression] = []
    for count, stride in runs:
        if merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * count, merged[-1][1])
        elif count != 1:
            merged.append((count, stride))
    return merged


def _runs(layout: Layout) -> list[Progression]:
    """From the last dimension to the first."""
    return [*zip(layout.shape, layout.strides, strict=True)][::-1]


def runs_by_stride(layout: Layout) -> list[Progression]:
    """As few runs as reach the layout's addresses, the finest first if it `is_nested`."""
    runs = ((layout.shape[dim], layout.strides[dim]) for dim in reversed(layout.order))
    return _merged([(count, stride) for count, stride in runs if stride != 0])


def have_same_addresses(a: Layout, b: Layout) -> bool:
    """Whether they agree on each element, counted in row-major order."""
    if is_empty(a) or is_empty(b):
        return is_empty(a) and is_empty(b)
    return a.offset == b.offset and _merged(_runs(a)) == _merged(_runs(b))


def is_row_major(layout: Layout) -> bool:
    return have_same_addresses(layout, Layout((product(layout.shape),), (1,)))


def has_gaps(layout: Layout) -> bool:
    return not is_empty(layout) and last_address(layout) + 1 != product(layout.shape)


def is_nested(layout: Layout) -> bool:
    """Whether each stride steps over all that the finer ones reach, so no address is repeated."""
    given = not_empty(layout.shape)
    reach: Size = 0
    for count, stride in runs_by_stride(layout):
        if not known(reach < stride, given):
            return is_empty(layout)
        reach += (count - 1) * stride
    return is_empty(layout) or all(stride != 0 or count == 1 for count, stride in _runs(layout))


def stays_inside(view: View, source: Shape) -> bool:
    """Whether each element of the view is an element of a source of this shape."""
    if view.kind == "slice":
        given = not_empty(view.shape)
        return all(
            known(start >= 0, given) and known(start + step * (count - 1) < size, given)
            for start, step, count, size in zip(
                view.starts, view.steps, view.shape, source, strict=True
            )
        )
    if view.kind == "broadcast":
        pairs = zip(source[::-1], view.shape[::-1], strict=False)
        return all(_is_one_or(size, other) for size, other in pairs)
    if view.kind == "transpose":
        return view.shape == tuple(source[dim] for dim in view.permutation)
    return product(view.shape) == product(source)


def _is_one_or(size: Size, other: Size) -> bool:
    if size in (1, other) or known(equals((size - 1) * (size - other), 0)):
        return True
    return all(known(equals(size, other), [case]) for case in (size <= 0, size >= 2))


def follows(view: View, source: Layout, result: Layout) -> bool:
    """Whether `result` has the addresses that the view takes from `source`."""
    offset = source.offset
    if view.kind == "slice":
        offset += sum(a * b for a, b in zip(view.starts, source.strides, strict=True))
        strides = [a * b for a, b in zip(view.steps, source.strides, strict=True)]
    elif view.kind == "transpose":
        strides = [source.strides[dim] for dim in view.permutation]
    elif view.kind == "broadcast":
        strides = [0] * (len(result.shape) - len(source.shape))
        sizes = zip(source.shape, result.shape[len(strides) :], source.strides, strict=True)
        strides += [s if old == new else s * indicator(old >= 2) for old, new, s in sizes]
    else:
        return have_same_addresses(source, result)
    return have_same_addresses(Layout(result.shape, tuple(strides), offset), result)
