"""Views, other moves of elements, and sizes as data."""

from onnx import helper

from ..builder import size_of, values_of
from .common import INT_MAX, indices, need, number, step


@step(5)
def reshape(g, x):
    shape, axis = list(x.shape), g.axis(x)
    if g.chance(0.5) and axis:
        shape[axis - 1 : axis + 1] = [size_of(values_of(shape[axis - 1]) * values_of(shape[axis]))]
    elif g.chance(0.85):
        sizes = values_of(shape[axis])
        factors = [2, 3, 4, 8, *(n for value in g.values for n in value.shape)]
        factors = [f for f in map(values_of, factors) if f.all() and not (sizes % f).any()]
        factor = g.choice(factors or [values_of(1)])
        shape[axis : axis + 1] = g.sample([size_of(factor), size_of(sizes // factor)], 2)
    else:
        g.shuffle(shape)
    if g.chance(0.4):
        shape[g.randrange(len(shape))] = -1
    if -1 in shape or g.chance(0.5):
        kept = [
            0 if x.shape[d : d + 1] == (n,) and g.chance(0.6) else n for d, n in enumerate(shape)
        ]
        return g.node("Reshape", x, g.sizes(kept))
    return g.node("Reshape", x, g.sizes(shape), allowzero=1)


@step(1.5)
def change_rank(g, x):
    if 1 in x.shape and g.chance(0.6):
        return g.node("Squeeze", x, [x.shape.index(1)])
    axis = g.randint(0, x.rank)
    return g.node("Unsqueeze", x, [axis]) if g.chance(0.6) else g.node("Flatten", x, axis=axis)


@step(4)
def transpose(g, x):
    need(x.rank > 1)
    return g.node("Transpose", x, perm=g.sample(range(x.rank), x.rank))


@step(4)
def cut(g, x):
    """Its bounds may lie outside the axis in some feeds, and may be other sizes."""
    axis, stride = g.axis(x), g.choice([1, 1, 1, 1, 2, 3, -1, -2])
    start = g.choice([0, 0, 1, 2, -1, -3, g.any_size()])
    end = g.choice([INT_MAX, INT_MAX, -1, -2, 3, 5, g.any_size(), g.any_size()])
    if stride < 0:
        start, end = g.choice([-1, -1, 4, INT_MAX]), g.choice([-INT_MAX, -INT_MAX, 0, -4])
    result = g.node("Slice", x, g.size(start), g.size(end), [axis], [stride])
    need(result.shape[axis] or g.chance(0.1))
    return result


@step(1)
def split(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        need(not (values_of(x.shape[axis]) % 2).any())
        return g.node("Split", x, axis=axis, num_outputs=2, outputs=2)
    first = g.choice([1, 2, g.any_size()])
    rest = values_of(x.shape[axis]) - values_of(first)
    need(rest.min() >= 0)
    return g.node("Split", x, g.sizes([first, size_of(rest)]), axis=axis, outputs=2)


@step(1.5)
def expand(g, x):
    if g.chance(0.3):
        return g.node("Tile", x, g.sizes([g.choice([1, 1, 2, g.any_size()]) for _ in x.shape]))
    shape = [g.any_size() if n == 1 else g.choice([1, n]) for n in (1, *x.shape)[x.rank > 2 :]]
    return g.node("Expand", x, g.sizes(shape))


@step(5)
def concat(g, x):
    axis = g.axis(x)
    sizes = g.choices([x.shape[axis], g.any_size()], k=g.randint(1, 2))
    parts = [x, *(g.operand(x.resized(axis, size), x.dtype) for size in sizes)]
    parts = [g.node("Neg", part) if g.chance(0.3) else part for part in parts]
    return g.node("Concat", *g.sample(parts, len(parts)), axis=axis)


@step(1.5)
def pad(g, x):
    amounts = g.choices([0, 0, 0, 0, 1, 2, g.any_size()], k=2 * x.rank)
    if g.chance(0.7):
        return g.node("Pad", x, g.sizes(amounts), number(g, x, g.choice([0, 1.5])))
    mode = g.choice(["edge", "reflect", "wrap"])
    need(
        all((values_of(a) < values_of(n)).all() for a, n in zip(amounts, x.shape * 2, strict=True))
    )
    return g.node("Pad", x, g.sizes(amounts), mode=mode)


@step(0.5)
def triangle(g, x):
    need(x.rank > 1)
    return g.node("Trilu", x, g.randint(-1, 2), upper=g.randrange(2))


@step(2)
def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        shape = x.resized(axis, g.any_size())
        return g.node("GatherElements", x, indices(g, shape, x.shape[axis]), axis=axis)
    shape = [g.any_size() for _ in range(g.choice([0, 1, 1, 2]))]
    return g.node("Gather", x, indices(g, shape, x.shape[axis]), axis=axis)


@step(1)
def scatter(g, x):
    axis, reduction = g.axis(x), g.choice(["none", "none", "add", "max"])
    if g.chance(0.5):
        shape = x.resized(axis, g.any_size())
        at, updates = indices(g, shape, x.shape[axis]), g.operand(shape, x.dtype)
        return g.node("ScatterElements", x, at, updates, axis=axis, reduction=reduction)
    count = g.any_size()
    at = g.node("Cast", indices(g, [count, 1], x.shape[0]), to=7)
    return g.node("ScatterND", x, at, g.operand(x.resized(0, count), x.dtype), reduction=reduction)


@step(1.5)
def positions(g, x):
    axis, to = g.axis(x), helper.np_dtype_to_tensor_dtype(x.dtype)
    count, first = g.node("Squeeze", g.size(x.shape[axis])), g.node("Squeeze", g.size(g.any_size()))
    if g.chance(0.25):
        return g.node("Add", x, g.node("Cast", count, to=to))
    bounds = (0, count) if g.chance(0.6) else (first, g.node("Add", first, count))
    steps = g.node("Cast", g.node("Range", *bounds, 1), to=to)
    return g.node("Add", x, g.node("Reshape", steps, g.sizes([-1] + [1] * (x.rank - axis - 1))))


@step(0.7)
def filled(g, x):
    axis, value = (
        g.axis(x),
        helper.make_tensor("", helper.np_dtype_to_tensor_dtype(x.dtype), [1], [1]),
    )
    ones = g.node("ConstantOfShape", g.sizes(x.resized(axis, g.any_size())), value=value)
    return g.node("Concat", *g.sample([x, ones], 2), axis=axis)
