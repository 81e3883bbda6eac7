"""Control flow, and sizes that depend on data."""

import numpy as np

from .common import INT_MAX, fed, need, step
from .elements import binary, scale, unary
from .moves import concat, transpose
from .products import matmul
from .reductions import normalize, reduce


@step(2)
def compress(g, x):
    axis = g.axis(x)
    mask = g.operand([x.shape[axis]], np.dtype(bool))
    if g.chance(0.5):
        return g.node("Compress", x, mask, axis=axis)
    return g.node("Gather", x, g.node("Squeeze", g.node("NonZero", mask), [0]), axis=axis)


@step(1.5)
def computed_size(g, x):
    axis, size = g.axis(x), g.node("Abs", fed(g, [1], g.any_size()))
    if g.chance(0.6):
        return g.node("Slice", x, *g.choice([([0], size), (size, [INT_MAX])]), [axis])
    return g.node("Pad", x, g.node("Concat", *g.sample([size, [1]], 2), axis=0), None, [axis])


def nested_step(g, x):
    late = [binary, transpose, reduce, concat, compress, loop] * g.has_late_dims
    result = g.choice([binary, normalize, scale, unary, matmul, branch, *late])(g, x)
    g.values.append(result := result[0] if isinstance(result, list) else result)
    return result


@step(3)
def loop(g, x):
    def body(counter, going, *carried):
        g.values += carried
        value = carried[0]
        if g.chance(0.4):
            row = g.node("Gather", g.operand([4, *x.shape[1:]], x.dtype), counter)
            value = g.node("Add", value, row)
        for _ in range(g.randint(1, 2)):
            value = nested_step(g, value)
        if g.chance(0.3):
            going = g.node("Less", counter, fed(g, [], (1, 3, 0, 2)))
        others = [g.operand(x.shape, x.dtype) for _ in carried[1:]]
        return [going, value, *others, *g.choices(g.values[-3:], k=rows)]

    firsts = [x, *(g.operand(x.shape, x.dtype) for _ in range(g.randrange(2)))]
    rows, starts = g.randrange(2), g.constant(True)
    trips = fed(g, [], (3, 1, rows, 4)) if g.chance(0.6) else g.constant(g.randint(2, 4))
    graph = g.subgraph(body, g.constant(0), starts, *firsts)
    return g.node("Loop", trips, starts, *firsts, body=graph, outputs=len(firsts) + rows)


@step(2)
def branch(g, x):
    def build():
        shapes.add((result := nested_step(g, x)).shape)
        return [result, g.operand(x.shape, x.dtype)][:count]

    count, first, shapes = g.randint(1, 2), g.randrange(2), set()
    flag = g.input([], bool, lambda feed, _: (feed + first) % 2)
    if g.chance(0.2):
        flag = g.node("Greater", g.node("Squeeze", g.size(g.any_size())), 1)
    branches = {name: g.subgraph(build) for name in ("then_branch", "else_branch")}
    need(len(shapes) == 1 or g.has_late_dims)
    return g.node("If", flag, **branches, outputs=count)
