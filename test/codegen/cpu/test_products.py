import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import berth
from support.cases import assert_cases_match, case, merged
from support.graphs import assert_close, normal, open_session, parse_model

MATMUL = "y = MatMul(x, W)"
DYNAMIC = "y = MatMul(x, z)"

RAGGED = {
    "two_tile_heights": case("product", MATMUL, x=(22, 37), W=(37, 35)),
    "short_last_block": case("product", MATMUL, x=(221, 12), W=(12, 32)),
    "deep_in_slices": case("product", MATMUL, x=(23, 6000), W=(6000, 67)),
    "stored_by_columns": case(
        "product", "p = MatMul(x, W)  y = Transpose(p)", x=(221, 12), W=(12, 67)
    ),
    "one_row": case("product", MATMUL, x=(1, 70), W=(70, 50)),
    "activations": case("product", DYNAMIC, x=(3, 9, 20), z=(3, 20, 21)),
}

OTHERS = {
    "two_rows": case("product", MATMUL, x=(2, 64), W=(64, 24)),
    "narrower_than_a_vector": case("product", MATMUL, x=(9, 11), W=(11, 3)),
    "rows_in_two_loops": case("product", MATMUL, x=(15, 10, 8), W=(8, 16)),
    "weights_per_batch": case("product", MATMUL, x=(2, 3, 7, 8), W=(3, 8, 20)),
    "weights_in_two_column_loops": case("product", MATMUL, x=(7, 8), W=(3, 8, 20)),
    "weights_on_the_left": case("product", "y = MatMul(W, x)", W=(40, 12), x=(12, 5)),
    "matrix_times_vector": case("product", "y = MatMul(W, x)", W=(40, 12), x=(12,)),
    "one_row_of_activations": case("generic", DYNAMIC, x=(1, 20), z=(20, 21)),
    "same_factor_twice": case("product", "y = MatMul(x, x)", x=(10, 10)),
    "transposed_activations": case(
        "product", "y = Gemm<transA=1, transB=1>(x, z)", x=(19, 13), z=(27, 19)
    ),
    "staged_for_its_strides": case("product", "y = Gemm<transA=1>(x, W)", x=(9, 230), W=(9, 64)),
    "scaled_with_bias": case(
        "product",
        "y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, W, B)",
        x=(13, 16),
        W=(17, 16),
        B=(17,),
    ),
    "rows_apart": case(
        "product",
        "t = Transpose<perm=[1, 0, 2]>(x)  y = MatMul(t, W)",
        x=(5, 4, 8),
        W=(8, 16),
    ),
    "residual_in_place": case(
        "product",
        "r = MatMul(x, V)  h = Relu(r)  p = MatMul(h, W)  g = Gelu(p)  s = Add(g, r)"
        "  y = MatMul(s, V)",
        x=(20, 24),
        V=(24, 24),
        W=(24, 24),
    ),
    "weight_in_the_epilogue_too": case(
        "product", "p = MatMul(x, W)  y = Add(p, W)", x=(8, 8), W=(8, 8)
    ),
}


def test_products():
    assert_cases_match(RAGGED | OTHERS)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("cpu", np.float16), ("cpu", np.float64), ("cpu:x86-64-v2", np.float32)],
    ids=["f16", "f64", "sse"],
)
def test_ragged_products(target, dtype):
    assert_cases_match(RAGGED, target, dtype)


def test_doubles_keep_their_precision():
    """ONNX Runtime has no such convolution, so NumPy is the oracle."""
    cases = {
        "packed": RAGGED["two_tile_heights"],
        "staged": OTHERS["transposed_activations"],
        "padded": case(None, "y = Conv<pads=[1, 1]>(x, w)", x=(1, 5, 20), w=(11, 5, 1)),
    }
    model, feeds = merged(cases, np.float64)
    with open_session(model) as session:
        packed, staged, padded = session.run(None, feeds)
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    image = np.pad(feeds["padded/x"], [(0, 0), (0, 0), (1, 1)])
    for actual, expected in (
        (packed, feeds["packed/x"] @ weights),
        (staged, feeds["staged/x"].T @ feeds["staged/z"].T),
        (padded, feeds["padded/w"][..., 0] @ image),
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_bfloat16_weights_stay_narrow():
    """ONNX Runtime has no such product, so NumPy is the oracle."""
    x, weights = normal(9, 40, dtype=bfloat16), normal(40, 63, dtype=bfloat16)
    model, feeds = case(None, MATMUL, x=x, W=weights).build(bfloat16)
    program = berth.compile(model)
    assert program.report()["memory"]["weight_bytes"] == 2 * 40 * 64
    with berth.Session(program) as session:
        (y,) = session.run(None, feeds)
    assert_close(y, (x.astype(np.float32) @ weights.astype(np.float32)).astype(bfloat16))


def test_variants_share_their_packed_weights():
    model = parse_model(
        "g (float[rows, 16] x) => (float[rows, 64] y) { y = MatMul(x, w) }", w=normal(16, 64)
    )
    program = berth.compile(model, dims={"rows": [1, 7, 300]})
    assert len(program._bundle.weights) == 1
