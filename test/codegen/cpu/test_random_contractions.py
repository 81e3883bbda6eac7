"""Seeded random products, convolutions and attention, with sizes around the edges of tiles."""

import random

import pytest

from berth._codegen.cpu.machine import machine_for
from support.cases import assert_cases_match, case


def random_convolution(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    groups = rng.choice([1, 1, 1, 2, 11])
    depth, outputs = rng.choice([1, 1, 3, 8, 16]), rng.choice([1, 1, 5, 16, 24, 33])
    kernel, strides, dilations = (
        [rng.choice(choices) for _ in range(rank)]
        for choices in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    if rng.random() < 0.3:
        kernel, strides, dilations = [3] * rank, [1] * rank, [1] * rank
    pads = [rng.choice([0, 0, 1, 2]) for _ in range(2 * rank)]
    sizes = [
        (k - 1) * d + rng.randint(1, [130, 18, 6][rank - 1])
        for k, d in zip(kernel, dilations, strict=True)
    ]
    x, before = (rng.choice([1, 1, 3]), groups * depth, *sizes), "t = Identity(x)"
    if rng.random() < 0.6:
        x = (x[0], *sizes, x[1])
        before = f"t = Transpose<perm={[0, rank + 1, *range(1, rank + 1)]}>(x)"
    filters = rng.choice("WWWw")
    attributes = f"group={groups}, strides={strides}, dilations={dilations}, pads={pads}"
    body = f"{before}  c = Conv<{attributes}>(t, {filters}, B)  y = Relu(c)"
    shapes = {filters: (groups * outputs, depth, *kernel), "B": (groups * outputs,)}
    return case(None, body, x=x, **shapes)


def random_product(rng):
    m, n, k = (rng.choice([1, 2, 5, 7, 16, 24, 31, 49, 113]) for _ in range(3))
    steps, operands = [], {}
    for name, side, shape in ((rng.choice("aaA"), "l", (m, k)), (rng.choice("bBB"), "r", (k, n))):
        shape = (*rng.choice([(), (), (3,), (2, 1), (2, 3)]), *shape)
        order = rng.choice([range(len(shape)), rng.sample(range(len(shape)), len(shape))])
        operands[name] = tuple(shape[order.index(dim)] for dim in range(len(shape)))
        steps.append(f"{side} = Transpose<perm={list(order)}>({name})")
    return case(None, f"{' '.join(steps)}  p = MatMul(l, r)  y = Add(p, c)", c=(m, n), **operands)


def random_attention(rng):
    queries, keys, size, value_size = (rng.choice([1, 2, 3, 8, 17, 40, 150]) for _ in range(4))
    mask = rng.choice([(queries, keys), (keys,), (2, queries, 1), (2, 1, keys)])
    body = "s = MatMul(q, k)  b = Add(s, mask)  p = Softmax(b)  y = MatMul(p, v)"
    shapes = {"q": (2, queries, size), "k": (2, size, keys), "v": (2, keys, value_size)}
    return case(None, body, mask=mask, **shapes)


# On any other host, "cpu" is AVX2 itself or the host can't run it.
AVX512 = pytest.mark.skipif(machine_for("cpu").cpu != "x86-64-v4", reason="needs AVX-512")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu:x86-64-v3", marks=AVX512)])
@pytest.mark.parametrize("make", [random_convolution, random_product, random_attention])
def test_random_contractions(make, target):
    assert_cases_match({f"seed{seed}": make(random.Random(seed)) for seed in range(12)}, target)
