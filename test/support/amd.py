"""Compiles for an AMD target in the test's own process, where a test can steer the emitters."""

import math

import numpy as np

from berth._driver.compile import compile_variant
from berth._importer import load_model
from berth._runtime.devices import find_device
from berth._runtime.devices.base import Bindings
from berth._runtime.devices.host import aligned_bytes
from berth._runtime.thread_pool import ThreadPool
from berth._sizes import Regime

from .graphs import normal, parse_model

_TYPE_NAMES = {np.float32: "float", np.float16: "float16"}

# One for each set of matrix instructions. The other targets differ from these only in their counts.
FAMILIES = ("gfx908", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")


def compile_here(model, target, **options):
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in model.graph.input
    }
    return compile_variant(
        load_model(model.SerializeToString()), target, Regime(shapes), {}, **options
    )


def simulate(compiled, target, feeds):
    """The outputs. The simulator checks bounds and races, and unwritten memory holds NaN."""
    variant = compiled.variant
    inputs = [_stored(feeds[spec.name]) for spec in variant.inputs]
    weights = [_stored(weight.pack()) for weight in compiled.weights]
    outputs = [_stored(np.full(spec.shape, np.nan, spec.dtype)) for spec in variant.outputs]
    arena = _stored(np.full(variant.arena_bytes + 1, 0xFF, np.uint8))
    addresses = ([array.ctypes.data for array in arrays] for arrays in (inputs, outputs, weights))
    executable = find_device("sim").load(
        target, variant, compiled.code, pool=ThreadPool(1), check_memory=True
    )
    try:
        executable.run(Bindings(*addresses, arena.ctypes.data, 0))
    finally:
        executable.close()
    return outputs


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


def _stored(array):
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
