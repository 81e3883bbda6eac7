"""Runs the linked machine code: the hip device launches it, and an emulator executes it."""

import numpy as np
import pytest

import berth
from berth._runtime import devices
from support.graphs import assert_close, normal, parse_model, random_feeds, run_onnxruntime
from support.hip.child import Child
from support.hip.emulator import HAS_EMULATOR, NEEDS, emulate
from support.hip.runtime import StandIn, build_library

pytestmark = pytest.mark.skipif(not HAS_EMULATOR, reason=NEEDS)

TYPES = {"float": np.float32, "float16": np.float16}

# By emitter: the inputs, the shape of `y`, and the nodes.
KERNELS = {
    "elementwise": ("T[5, 28] a, T[28] b", "5, 28", "s = Mul (a, b) y = Tanh (s)"),
    "transpose": ("T[37, 20] a", "20, 37", "y = Transpose (a)"),
    "rows": ("T[3, 300] a", "3, 300", "y = Softmax (a)"),
    "serial": ("T[3, 9] a", "3, 9", "one = Constant <value_int = 1> () y = CumSum (a, one)"),
    "product": ("T[19, 40] a, T[40, 21] b", "19, 21", "p = MatMul (a, b) y = Relu (p)"),
    "attention": (
        "T[2, 9, 8] q, T[2, 8, 40] k, T[2, 40, 12] v, T[9, 40] mask",
        "2, 9, 12",
        "s = MatMul (q, k) m = Add (s, mask) p = Softmax (m) y = MatMul (p, v)",
    ),
}


def run_emulated(model, target, feeds):
    """The outputs, and the emitters that made the code."""
    devices._open.cache_clear()
    hip = StandIn([target], emulate)
    program = berth.compile(model, target=target)
    try:
        with berth.Session(program, device="hip") as session:
            outputs = session.run(None, feeds)
    finally:
        assert not hip.misuses, hip.misuses[0]
    return outputs, {kernel["emitter"] for kernel in program.report()["kernels"]}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    def check_model(model, target):
        feeds = random_feeds(model)
        outputs, emitters = child.call(run_emulated, model, target, feeds)
        for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
            assert_close(actual, expected)
        return emitters

    build_library(folder := tmp_path_factory.mktemp("rocm"))
    with Child(folder) as child:
        yield check_model


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("emitter", KERNELS)
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_each_emitter(check, target, emitter, element):
    inputs, shape, nodes = KERNELS[emitter]
    signature = f"({inputs}) => (T[{shape}] y)".replace("T[", f"{element}[")
    assert emitter in check(parse_model(f"g {signature} {{ {nodes} }}"), target)


def test_no_emitter_is_left_out():
    from berth._codegen.amd import backend

    classes = [each for each in vars(backend).values() if isinstance(each, type)]
    emitters = [each for each in classes if backend.AmdEmitter in each.__mro__[1:]]
    assert {emitter.name for emitter in emitters} == set(KERNELS)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201"])
def test_a_product_that_adds_atomically(check, target):
    graph = "g (float[5, 9000] x) => (float[5, 7] y) { y = MatMul (x, w) }"
    emitters = check(parse_model(graph, w=normal(9000, 7)), target)
    assert emitters == {"product", "elementwise"}, "only a split product needs a fill"


def weights(element, **shapes):
    return {
        name: normal(*shape, dtype=TYPES[element], seed=seed) / 4
        for seed, (name, shape) in enumerate(shapes.items())
    }


BLOCKS = [("gfx942", "float"), ("gfx950", "float16"), ("gfx1100", "float16"), ("gfx1201", "float")]


@pytest.mark.parametrize(("target", "element"), BLOCKS)
def test_a_transformer_block(check, target, element):
    heads = "".join(
        f"""{n}_flat = MatMul (normal, w{n})
            {n}_split = Reshape ({n}_flat, split)
            {n} = Transpose <perm = {order}> ({n}_split)\n"""
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    square = dict.fromkeys(["wq", "wk", "wv", "wo"], (32, 32))
    model = parse_model(
        f"""
        g ({element}[1, 12, 32] x) => ({element}[1, 12, 32] y) {{
            normal = LayerNormalization (x, gain, bias)
            {heads}
            scores = MatMul (q, k)
            shares = Softmax (scores)
            mixed = MatMul (shares, v)
            turned = Transpose <perm = [0, 2, 1, 3]> (mixed)
            merged = Reshape (turned, merge)
            attended = MatMul (merged, wo)
            middle = Add (x, attended)
            wide = MatMul (middle, up)
            active = Gelu (wide)
            narrow = MatMul (active, down)
            y = Add (middle, narrow)
        }}""",
        split=[1, 12, 2, 16],
        merge=[1, 12, 32],
        **weights(element, gain=(32,), bias=(32,), up=(32, 64), down=(64, 32), **square),
    )
    assert check(model, target) >= {"attention", "product", "rows"}


@pytest.mark.parametrize(("target", "element"), BLOCKS)
def test_a_convolution_block(check, target, element):
    model = parse_model(
        f"""
        g ({element}[1, 16, 6, 6] x) => ({element}[1, 16, 1, 1] y) {{
            first = Conv <pads = [1, 1, 1, 1]> (x, w1, bias)
            active = Relu (first)
            second = Conv (active, w2)
            sum = Add (second, x)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
            y = GlobalAveragePool (pooled)
        }}""",
        **weights(element, w1=(24, 16, 3, 3), bias=(24,), w2=(16, 24, 1, 1)),
    )
    assert "product" in check(model, target)
