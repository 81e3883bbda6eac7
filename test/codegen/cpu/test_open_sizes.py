"""Each emitter, compiled once and run at sizes around the edges of vectors, tiles and blocks."""

import numpy as np
import pytest

from support.cases import SSE, X86, case
from support.open_cases import assert_open_cases_match


def integers(low, high, *shape, dtype=np.int64):
    def make(**sizes):
        size = [sizes.get(n, n) for n in shape]
        return np.random.default_rng(size).integers(low, high, size, dtype)

    return make


ROWS = {
    "broadcast": case("generic", "y = Add(x, z)", x=("b", 3, "s"), z=("b", 1, "s")),
    "softmax": case("generic", "y = Softmax(x)", x=("b", "s")),
    "softmax_of_columns": case("generic", "y = Softmax<axis=0>(x)", x=("b", "s")),
    "sum_of_columns": case("generic", "y = ReduceSum(x, A)", x=("s", "b", 5), A=np.array([0])),
    "sum_of_two_axes": case("generic", "y = ReduceSum(x, A)", x=("b", 2, "s"), A=np.array([0, 2])),
    "normalization": case("generic", "y = LayerNormalization(x, G)", x=("b", "s", 24), G=(24,)),
    "polynomial": case("generic", "y = Tanh(x)", x=("b", "s")),
    "gather": case("generic", "y = Gather(T, at)", T=(7,), at=integers(-7, 7, "b", "s")),
    "bytes": case("generic", "y = Cast<to=1>(x)", x=integers(0, 256, "s", dtype=np.uint8)),
    "transpose": case("generic", "y = Transpose(x)", x=("b", "s")),
    "scan": case("serial", "y = CumSum(x, A)", x=("b", "s"), A=np.array(0)),
}


@pytest.mark.parametrize("target", ["cpu", SSE])
def test_rows(target):
    runs = [(1, 1), (0, 5), (3, 0), (2, 15), (17, 16), (33, 65), (5, 2100), (300, 7)]
    assert_open_cases_match(ROWS, {"b": 20, "s": 128}, runs, target)


PRODUCTS = {
    "rows": case(
        "product", "p = MatMul(x, W)  y = Add(p, z)", x=("b", "s", 20), W=(20, 70), z=("b", "s", 70)
    ),
    "rows_apart": case(
        "product", "t = Transpose<perm=[1, 0, 2]>(x)  y = MatMul(t, W)", x=("s", "b", 8), W=(8, 16)
    ),
    "columns": case("product", "y = Gemm<transB=1>(x, z)", x=("b", 19), z=("s", 19)),
    "stored_by_columns": case(
        "product",
        "p = MatMul(x, W)  t = Transpose<perm=[0, 2, 1]>(p)  y = Add(t, z)",
        x=("b", "s", 9),
        W=(9, 21),
        z=("b", 21, "s"),
    ),
    "depth": case("product", "y = MatMul(x, z)", x=(7, "s"), z=("s", 16)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_products(dtype):
    runs = [(1, 1), (1, 2), (3, 1), (2, 2), (1, 13), (0, 5), (3, 0), (2, 64), (17, 109), (1, 300)]
    assert_open_cases_match(PRODUCTS, {"b": 1, "s": 128}, runs, dtype=dtype)


@X86
def test_quantized_products():
    weights = integers(-128, 128, 24, 35, dtype=np.int8)()
    x, zero = integers(-128, 128, "b", "s", 24, dtype=np.int8), np.array(-100, np.int8)
    cases = {"bytes": case("quantized", "y = MatMulInteger(x, W, z)", x=x, W=weights, z=zero)}
    assert_open_cases_match(cases, {"b": 1, "s": 128}, [(1, 1), (0, 3), (2, 7), (3, 75)])


def conv(emitter, attributes, channels, weights):
    body = f"t = Transpose<perm=[0, 3, 1, 2]>(x)  c = Conv<{attributes}>(t, W)  y = Relu(c)"
    return case(emitter, body, x=("b", "h", "w", channels), W=weights)


SAME = "pads=[1, 1, 1, 1]"
IMAGES = {
    "stem": case(
        "product",
        "y = Conv<pads=[2, 2, 2, 2], strides=[2, 2]>(x, W)",
        x=("b", 3, "h", "w"),
        W=(16, 3, 5, 5),
    ),
    "strided": conv("product", "strides=[2, 2]", 8, (16, 8, 1, 1)),
    "winograd": conv("winograd", SAME, 16, (20, 16, 3, 3)),
    "depthwise": conv("depthwise", f"{SAME}, group=19", 19, (19, 1, 3, 3)),
    "pool": case(
        "generic",
        f"y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], {SAME}>(x)",
        x=("b", 2, "h", "w"),
    ),
    "masked_pool": case(
        "generic", f"y = AveragePool<kernel_shape=[3, 3], {SAME}>(x)", x=("b", 2, "h", "w")
    ),
    "mean": case("generic", "y = GlobalAveragePool(x)", x=("b", 5, "h", "w")),
}


def test_images():
    runs = [(1, 1, 1), (9, 2, 3), (2, 7, 8), (1, 23, 30), (1, 3, 251), (1, 130, 2)]
    assert_open_cases_match(IMAGES, {"b": 1, "h": 56, "w": 56}, runs)


def padding(b, t, **_):
    return np.where(np.arange(t) <= np.arange(b).reshape(-1, 1, 1, 1) * 5, 0, -1e9).astype(
        np.float32
    )


def attention(body, **operands):
    shapes = {"q": ("b", 2, "s", 16), "k": ("b", 2, "t", 16), "v": ("b", 2, "t", 20)}
    return case("panel-attention", body, **shapes | operands)


SCORES = "r = Transpose<perm=[0, 1, 3, 2]>(k)  s = MatMul(q, r)"
MASKED = f"{SCORES}  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"
ATTENTION = {
    "padding": attention(MASKED, mask=padding),
    "any_bias": attention(MASKED, mask=("s", "t")),
}


def test_attention():
    runs = [
        (1, 1, 1),
        (2, 1, 37),
        (1, 2, 0),
        (1, 3, 0),
        (1, 4, 4),
        (3, 17, 5),
        (2, 70, 150),
        (1, 0, 3),
    ]
    assert_open_cases_match(ATTENTION, {"b": 1, "s": 128, "t": 128}, runs)


def hidden(s, t, **_):
    """Whole chunks of keys are masked, and in the second row all of them."""
    mask = np.where(np.arange(t) < t - 20, -np.inf, np.zeros((s, 1), np.float32))
    mask[1:2] = -np.inf
    return mask


def test_heads_that_share_their_keys():
    shapes = {"q": ("b", 12, "s", 16), "k": ("b", 2, "t", 16), "v": ("b", 2, "t", 80)}
    name, body = "split-attention", "y = Attention(q, k, v, mask)"
    cases = {"any_bias": case(name, body, mask=("b", 12, "s", "t"), **shapes)}
    cases["hidden"] = case(name, body, mask=hidden, **shapes)
    own = dict.fromkeys("kv", ("b", 12, "t", 16))
    cases["keys_of_their_own"] = case(name, body, mask=hidden, **shapes | own)
    runs = [(1, 1, 130), (1, 1, 1), (2, 2, 63), (1, 1, 64), (1, 2, 1700), (1, 5, 9)]
    assert_open_cases_match(cases, {"b": 1, "s": 1, "t": 128}, runs)


def test_causal_attention():
    causal = {"causal": attention("y = Attention<is_causal=1>(q, k, v)")}
    runs = [(1, 1, 1), (1, 2, 9), (2, 5, 5), (1, 70, 70), (1, 150, 90)]
    assert_open_cases_match(causal, {"b": 1, "s": 128, "t": 128}, runs)
