"""One block each of a transformer and of a convolutional network."""

import math

import numpy as np

from .graphs import normal, parse_model

_TYPE_NAMES = {np.float32: "float", np.float16: "float16"}


def _weights(dtype, **shapes):
    return {
        name: normal(*shape, dtype=dtype, seed=seed) / dtype(math.prod(shape[1:]) ** 0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def transformer_block(batch, tokens, dtype):
    """Either size may be a name. Each normalisation feeds a product and a residual sum."""
    heads = "".join(
        f"""{n}_flat = MatMul (first, w{n})
            {n}_biased = Add ({n}_flat, b{n})
            {n}_split = Reshape ({n}_biased, split)
            {n} = Transpose <perm = {order}> ({n}_split)\n"""
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    tensor = f"{_TYPE_NAMES[dtype]}[{batch}, {tokens}, 32]"
    shapes = dict.fromkeys(["wq", "wk", "wv", "wo"], (32, 32))
    shapes |= dict.fromkeys(["bq", "bk", "bv", "gain", "bias"], (32,))
    return parse_model(
        f"""
        g ({tensor} x) => ({tensor} y) {{
            first = LayerNormalization (x, gain, bias)
            {heads}
            scores = MatMul (q, k)
            shares = Softmax (scores)
            mixed = MatMul (shares, v)
            turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
            merged = Reshape (turned, merge)
            attended = MatMul (merged, wo)
            middle = Add (first, attended)
            second = LayerNormalization (middle, bias, gain)
            wide = MatMul (second, up)
            active = Gelu (wide)
            narrow = MatMul (active, down)
            y = Add (second, narrow)
        }}""",
        split=[0, 0, 2, 16],
        merge=[0, 0, 32],
        **_weights(dtype, up=(32, 64), down=(64, 32), **shapes),
    )


def convolution_block(batch, height, width, dtype):
    name = _TYPE_NAMES[dtype]
    return parse_model(
        f"""
        g ({name}[{batch}, 16, {height}, {width}] x) => ({name}[{batch}, 16, 1, 1] y) {{
            first = Conv <pads = [1, 1, 1, 1]> (x, w1, bias)
            active = Relu (first)
            second = Conv (active, w2)
            sum = Add (second, x)
            pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (sum)
            y = GlobalAveragePool (pooled)
        }}""",
        **_weights(dtype, w1=(24, 16, 3, 3), bias=(24,), w2=(16, 24, 1, 1)),
    )
