"""Like terms round the same way again and again, so a running total of them drifts furthest."""

import numpy as np

from support.cases import case, merged
from support.graphs import open_session

TERM, MILLION = np.float32(0.7), 1_000_003


def like_terms(*shape):
    return np.full(shape, TERM)


def total(axes, *shape):
    return case(None, "y = ReduceSum(x, A)", x=like_terms(*shape), A=np.array(axes))


COPY = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)
# With the count of the terms in each result.
SUMS = {
    "rows": (total([1], 2, 2 * MILLION), 2 * MILLION),
    "columns": (total([0], MILLION, 5), MILLION),
    "short_rows_apart": (total([0, 2], MILLION, 2, 3), 3 * MILLION),
    "channels_last_mean": (
        case(
            None, "c = Conv(x, W)  y = GlobalAveragePool(c)", x=like_terms(1, 8, 360, 1280), W=COPY
        ),
        1,
    ),
    "product": (
        case(
            None, "y = MatMul(x, z)", x=like_terms(3, MILLION), z=np.ones((MILLION, 2), np.float32)
        ),
        MILLION,
    ),
    "product_with_weights": (
        case(
            None, "y = MatMul(x, W)", x=like_terms(1, 200_000), W=np.ones((200_000, 3), np.float32)
        ),
        200_000,
    ),
    "scan": (
        case(None, "y = CumSum(x, A)", x=like_terms(MILLION), A=np.array(0)),
        np.arange(MILLION) + 1,
    ),
    **{
        f"attention_of_{queries}": (
            case(
                None,
                "y = Attention(q, k, v)",
                q=np.zeros((1, 1, queries, 2), np.float32),
                k=like_terms(1, 1, keys, 2),
                v=like_terms(1, 1, keys, 4),
            ),
            1,
        )
        for queries, keys in ((1, MILLION), (4, 20_000))
    },
}


def test_long_sums_of_one_sign():
    model, feeds = merged({name: each for name, (each, _) in SUMS.items()})
    with open_session(model, check_memory=False) as session:
        for (name, (_, count)), actual in zip(SUMS.items(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(actual, count * float(TERM), rtol=1e-5, err_msg=name)


def test_instance_normalization_of_a_mostly_flat_image():
    image = like_terms(1, 8, 720, 1280)
    image[..., :448] = np.random.default_rng(0).random((1, 8, 720, 448))
    ones, zeros = np.ones(8, np.float32), np.zeros(8, np.float32)
    body = "c = Conv(x, W)  y = InstanceNormalization(c, G, B)"
    model, feeds = case(None, body, x=image, W=COPY, G=ones, B=zeros).build(np.float32)
    with open_session(model, check_memory=False) as session:
        (actual,) = session.run(None, feeds)
    exact = image.astype(np.float64)
    exact -= exact.mean((2, 3), keepdims=True)
    assert np.abs(actual - exact / np.sqrt(exact.var((2, 3), keepdims=True) + 1e-5)).max() < 1e-4
