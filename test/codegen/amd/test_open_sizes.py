"""Each emitter at several sizes from one compile, on the simulator, against ONNX Runtime."""

import numpy as np
import pytest

import berth
from berth._api import hooks
from support.blocks import convolution_block, transformer_block
from support.graphs import assert_close, normal, open_session, parse_model, run_onnxruntime


def feeds_at(model, sizes):
    feeds = {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = {1: np.float32, 7: np.int64, 10: np.float16}[tensor.elem_type]
        feeds[value.name] = normal(*shape, dtype=dtype, seed=seed)
    return feeds


def check(model, target, points, emitters, reference=run_onnxruntime, **typical):
    """`points` has the sizes of the dims that `typical` names. Returns the entries that ran."""
    least = dict(zip(typical, map(min, zip(*points, strict=True)), strict=True))
    dims = {name: berth.Dim(min=least[name], typical=size) for name, size in typical.items()}
    ran, plans = set(), set()
    with open_session(model, target, dims=dims) as session:
        for point in points:
            feeds = feeds_at(model, dict(zip(typical, point, strict=True)))
            outputs, sizes = session.run(None, feeds), hooks.sizes_for(session, feeds)
            for actual, expected in zip(outputs, reference(model, feeds), strict=True):
                assert_close(actual, expected)
            plans.add(sizes.plan)
            for kernel in sizes.static.kernels:
                running = [entry.symbol for entry in kernel.entries if min(entry.grid) > 0]
                assert sum(not symbol.endswith(("_join", "_rows")) for symbol in running) <= 1
                ran.update(running)
    (plan,) = plans
    assert {kernel.emitter for kernel in plan.variant.kernels} >= emitters
    for kernel in plan.variant.kernels:
        assert kernel.statistics["spills"] == kernel.statistics["scratch_bytes"] == 0
    return ran


def test_elementwise_transposes_and_rows():
    model = parse_model(
        """
        g (float[a, b, c] x, float[c] shift, float[b, 8] narrow)
          => (float[a, b, c] sum, float[a, c, b] turned, float[a, b, c] soft, float[a, c] across,
              float[8] column) {
            sum = Add (x, shift)
            turned = Transpose <perm = [0, 2, 1]> (x)
            soft = Softmax (x)
            across = ReduceSum <keepdims = 0> (x, one)
            column = ReduceSum <keepdims = 0> (narrow, zero)
        }""",
        zero=[0],
        one=[1],
    )
    points = [(1, 1, 1), (2, 37, 45), (3, 0, 5), (0, 3, 2), (1, 2, 1500), (1, 700, 3)]
    check(model, "gfx942", points, {"elementwise", "transpose", "rows"}, a=2, b=16, c=64)


def test_each_tiling_of_a_product_reads_one_packed_weight():
    model = parse_model(
        """
        g (float16[b, s, 72] x) => (float16[b, s, 400] y) {
            product = MatMul (x, w)
            y = Add (product, bias)
        }""",
        w=normal(72, 400, dtype=np.float16),
        bias=normal(400, dtype=np.float16),
    )
    points = [(1, 1), (0, 5), (3, 11), (2, 30), (7, 300)]
    assert len(check(model, "gfx1150", points, {"product"}, b=1, s=64)) == 3


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_product_with_every_size_open(target):
    model = parse_model(
        "g (float[b, m, k] x, float[b, k, n] z) => (float[b, m, n] y) { y = MatMul (x, z) }"
    )
    points = [(1, 1, 1, 1), (2, 19, 0, 5), (3, 17, 301, 35), (1, 40, 7, 1)]

    def product(_, feeds):
        return [feeds["x"] @ feeds["z"]]

    check(model, target, points, {"product"}, product, b=2, m=32, k=32, n=32)


def test_convolutions_and_pools():
    model = convolution_block("n", "h", "w", np.float32)
    check(model, "gfx942", [(1, 1, 1), (2, 7, 10), (1, 12, 5)], {"product"}, n=1, h=32, w=32)


@pytest.mark.parametrize(("target", "dtype"), [("gfx942", np.float16), ("gfx1100", np.float32)])
def test_a_transformer_block(target, dtype):
    model, points = transformer_block("b", "s", dtype), [(1, 1), (3, 21), (1, 150)]
    check(model, target, points, {"attention", "product"}, b=1, s=128)


def test_only_large_sizes_launch_an_absorbed_normalisation():
    model = parse_model(
        """
        g (float16[b, s, 136] x) => (float16[b, s, 136] y) {
            normal = LayerNormalization (x, gain)
            wide = MatMul (normal, up)
            narrow = MatMul (wide, down)
            y = Add (narrow, normal)
        }""",
        gain=normal(136, dtype=np.float16),
        up=normal(136, 144, dtype=np.float16) / 12,
        down=normal(144, 136, dtype=np.float16) / 12,
    )
    emitters = {"product"}
    small = check(model, "gfx1150", [(1, 1), (1, 32)], emitters, b=1, s=32)
    large = check(model, "gfx1150", [(1, 1), (3, 701)], emitters, b=1, s=32)
    assert [sum(name.endswith("_rows") for name in ran) for ran in (small, large)] == [0, 2]


def test_attention_from_no_keys_to_enough_to_split():
    model = parse_model(
        """
        g (float[1, 2, m, 9] q, float[1, 2, n, 9] k, float[1, 2, n, 20] v, float[m, n] mask)
          => (float[1, 2, m, 20] y) { y = Attention <scale = 0.5> (q, k, v, mask) }""",
        opset=23,
    )

    def attend(_, feeds):
        scores = feeds["q"] @ feeds["k"].mT / 2 + feeds["mask"]
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return [weights / weights.sum(-1, keepdims=True) @ feeds["v"]]

    points = [(3, 0), (1, 70), (18, 5), (2, 1100), (256, 257)]
    ran = check(model, "gfx942", points, {"attention"}, attend, m=16, n=64)
    assert any(symbol.endswith("_join") for symbol in ran)


@pytest.mark.parametrize(
    ("lines", "emitters"), [(2, {"scan", "top_k", "scatter"}), (10**5, {"serial"})]
)
def test_lines_with_an_open_length_and_an_open_k(lines, emitters):
    model = parse_model(
        """
        g (float[b, n] x, int64[b, k] at, float[b, k] terms)
          => (float[b, n] sums, float[b, k] best, int64[b, k] places, float[b, n] added) {
            sums = CumSum <reverse = 1> (x, one)
            count = Shape <start = 1> (at)
            best, places = TopK (x, count)
            added = ScatterElements <axis = 1, reduction = "add"> (x, at, terms)
        }""",
        one=1,
    )
    points = [(1, 5, 1), (3, 40, 7), (2, 9, 9), (2, 6, 0)]
    check(model, "gfx1100", points, emitters, b=lines, n=64, k=4)


def test_sizes_that_would_overflow_an_index_are_refused():
    model = parse_model("g (float[n, 8] x) => (float[n, 8] y) { y = Softmax (x) }")
    program = berth.compile(model, target="gfx942", dims={"n": berth.Dim()})
    with pytest.raises(berth.InputError, match="Softmax_0"):
        program.report(dims={"n": 2**28})
    program = berth.compile(model, target="gfx942", dims={"n": berth.Dim(max=2**30)})
    assert program.report(dims={"n": 2**30})["kernels"][0]["threads"] >= 2**30


def test_a_session_compiles_wider_indices_for_sizes_that_need_them():
    model = parse_model("g (int8[n] x) => (int8[n] y) { y = Neg (x) }")
    with open_session(model, "gfx942", dims={"n": berth.Dim()}) as session:
        small, large = (hooks.sizes_for(session, {"x": np.zeros(n, np.int8)}) for n in (5, 2**31))
        assert small.plan is not large.plan and large.output_shapes == [(2**31,)]
        assert large.plan.variant.dims
