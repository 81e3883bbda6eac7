import numpy as np
import pytest

from support.cases import assert_cases_match, case
from support.graphs import normal

SCORES = "t = Transpose<perm=[0, 1, 3, 2]>(k)  s = MatMul(q, t)"
PLAIN = f"{SCORES}  p = Softmax(s)  y = MatMul(p, v)"
MASKED = f"{SCORES}  b = Add(s, mask)  p = Softmax(b)  y = MatMul(p, v)"


def attention(queries, keys, size=12, value_size=20, emitter="panel-attention", **given):
    shapes = {"q": (2, 3, queries, size), "k": (2, 3, keys, size), "v": (2, 3, keys, value_size)}
    return case(emitter, MASKED if "mask" in given else PLAIN, **shapes | given)


def band(size, width, masked):
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    return np.where((distance >= 0) & (distance < width), 0, masked).astype(np.float32)


def padding(lengths, keys, masked):
    is_token = np.arange(keys) < np.reshape(lengths, (-1, 1, 1, 1))
    return np.where(is_token, 0, masked).astype(np.float32)


LOWEST = np.finfo(np.float32).min

SHAPES = {
    "ragged_panels": attention(37, 23, mask=(3, 37, 23)),
    "less_than_a_panel": attention(5, 3),
    "one_query": attention(1, 37, size=20, value_size=70, emitter="query-attention", mask=(37,)),
}

MASKS = {
    "sliding_window": attention(48, 48, mask=band(48, 9, -np.inf)),
    "padding": attention(16, 20, mask=padding([13, 2], 20, LOWEST)),
    "all_padding": attention(16, 20, mask=padding([0, 20], 20, LOWEST)),
    "no_key_at_all": attention(16, 8, mask=padding([0, 8], 8, -np.inf)),
    "scores_that_outweigh_the_mask": attention(
        16, 20, mask=padding([5, 9], 20, -200), q=100 * normal(2, 3, 16, 12)
    ),
    "transposed_keys": case(
        "panel-attention",
        "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)",
        q=(2, 20, 9),
        k=(2, 9, 19),
        v=(2, 19, 8),
    ),
    **{
        f"zeros_for_{queries}_masked_queries": case(
            emitter,
            "y = Attention(q, k, v, mask)",
            q=(2, 1, queries, 7),
            k=(2, 1, 9, 7),
            v=(2, 1, 9, 8),
            mask=np.repeat(padding([0, 4], 9, -np.inf), queries, axis=2) == 0,
        )
        for queries, emitter in [(2, "query-attention"), (8, "panel-attention")]
    },
}


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("cpu", np.float32), ("cpu", np.float16), ("cpu:x86-64-v2", np.float32)],
    ids=["f32", "f16", "sse"],
)
def test_shapes(target, dtype):
    assert_cases_match(SHAPES, target, dtype)


def test_masks():
    assert_cases_match(MASKS)
