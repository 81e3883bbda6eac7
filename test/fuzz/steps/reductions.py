"""Reductions, normalisations and ordering."""

from ..builder import values_of
from .common import FLOATS, need, step


@step(4)
def reduce(g, x):
    axes = sorted({g.axis(x) for _ in range(g.randint(1, 2))})
    op = g.choice(["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    need(x.dtype in FLOATS or op not in ("ReduceMean", "ReduceL2"))
    if g.chance(0.4):
        return g.node(op, x, axes, keepdims=g.randrange(2))
    total = g.node(op, x, axes)
    g.values += [total] * g.chance(0.3)
    return g.node("Sub", x, total)


@step(2.5)
def normalize(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        return g.node(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)
    if g.chance(0.2) and x.rank > 2:
        factors = [g.weight(x.shape[1:2], x.dtype) for _ in range(2)]
        return g.node("InstanceNormalization", x, *factors, epsilon=0.125)
    factors = [g.weight(x.shape[axis:], x.dtype) for _ in range(g.randint(1, 2))]
    return g.node("LayerNormalization", x, *factors, axis=axis, epsilon=0.125)


@step(1.5)
def order(g, x):
    axis, op = g.axis(x), g.choice(["CumSum", "ArgMax", "ArgMin", "TopK"])
    if op == "CumSum":
        return g.node(op, x, axis, exclusive=g.randrange(2), reverse=g.randrange(2))
    if op != "TopK":
        return g.node(op, x, axis=axis, keepdims=g.randrange(2), select_last_index=g.randrange(2))
    count = g.choice([1, 2, x.shape[axis], g.any_size()])
    need((values_of(count) <= values_of(x.shape[axis])).all())
    return g.node(op, x, g.size(count), axis=axis, largest=g.randrange(2), outputs=2)
