"""Steps that work element by element."""

import numpy as np
from onnx import helper

from .common import DTYPES, FLOATS, broadcastable, number, step


@step(5)
def unary(g, x):
    smooth = ["Tanh", "Sin", "Sigmoid", "Exp", "Erf", "Softplus", "HardSigmoid", "LeakyRelu"]
    exact = ["Relu", "Relu", "Neg", "Neg", "Abs", "Floor", "Round", "Sign", "Not", "BitwiseNot"]
    return g.node(g.choice(smooth + exact), x)


@step(10)
def binary(g, x):
    other = g.operand(broadcastable(g, x.shape) if g.chance(0.5) else x.shape, x.dtype)
    op = g.choice(["Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Xor", "BitwiseAnd"])
    return g.node(op, *g.sample([x, other], 2))


@step(1.5)
def scale(g, x):
    op, value = g.choice([("Mul", 1), ("Mul", 0.5), ("Sub", 0), ("Div", 3), ("Add", 2), ("Pow", 2)])
    return g.node(op, x, number(g, x, value))


@step(0.5)
def clip(g, x):
    return g.node("Clip", x, g.choice([None, number(g, x, 0)]), number(g, x, 1))


@step(2)
def cast(g, x):
    dtype = g.choice([*DTYPES, *FLOATS, *FLOATS[:1] * 6])
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@step(2)
def select(g, x):
    if g.chance(0.5):
        mask = g.operand(broadcastable(g, x.shape), np.dtype(bool))
    else:
        other = g.operand(broadcastable(g, x.shape), x.dtype)
        g.values.append(mask := g.node(g.choice(["Greater", "Equal", "LessOrEqual"]), x, other))
    return g.node("Where", mask, *g.sample([x, g.operand(broadcastable(g, x.shape), x.dtype)], 2))
