"""With `precision="bf16"`, factors are rounded and nothing else is."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import berth
from berth._codegen.cpu.machine import AMX_BF16, BF16, machine_for
from support.cases import case, merged
from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.open_cases import emitters_by_case

pytestmark = pytest.mark.skipif(BF16 not in machine_for("cpu").extensions, reason="needs bf16")


def rounded(array):
    return array.astype(bfloat16).astype(np.float32)


def conv(emitter, attributes, x, weights):
    return case(emitter, f"y = Conv<{attributes}>(x, W)", x=x, W=weights)


PRODUCTS = {
    "ragged": case("bf16-product", "y = MatMul(x, W)", x=(23, 38), W=(38, 70)),
    "one_row": case("bf16-product", "y = MatMul(x, W)", x=(1, 2), W=(2, 5)),
    "padded": conv("bf16-product", "pads=[1, 1, 1, 1]", (2, 6, 5, 4), (20, 6, 3, 3)),
}


def test_products_are_those_of_the_rounded_factors():
    model, feeds = merged(PRODUCTS)
    with open_session(model, precision="bf16") as session:
        outputs, used = session.run(None, feeds), emitters_by_case(session, feeds)
    assert used >= {(name, each.emitter) for name, each in PRODUCTS.items()}
    for weight in model.graph.initializer:
        weight.raw_data = rounded(np.frombuffer(weight.raw_data, np.float32)).tobytes()
    expected = run_onnxruntime(model, {name: rounded(array) for name, array in feeds.items()})
    for actual, right in zip(outputs, expected, strict=True):
        assert_close(actual, right)


@pytest.mark.parametrize("size", [6, 40])
def test_attention_at_odd_and_even_lengths(size):
    has_matrices = size > 16 and AMX_BF16 in machine_for("cpu").extensions
    emitter = "amx-attention" if has_matrices else "bf16-attention"
    shapes = {"q": (1, 2, 41, size), "k": (1, 2, 43, size), "v": (1, 2, 43, 19), "mask": (41, 43)}
    model, _ = case(None, "y = Attention(q, k, v, mask)", **shapes).build(np.float32)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if name := {41: "queries", 43: "keys"}.get(dim.dim_value):
                dim.dim_param = name
    dims = {"queries": berth.Dim(typical=64), "keys": berth.Dim(typical=64)}
    with open_session(model, precision="bf16", dims=dims) as session:
        for queries, keys in (3, 1), (5, 4), (40, 301), (70, 64):
            is_near = (
                abs(np.arange(queries)[:, None] + keys // 3 - np.arange(keys)) <= keys // 4 + 4
            )
            feeds = {
                "q": rounded(normal(1, 2, queries, size)),
                "k": rounded(normal(1, 2, keys, size, seed=1)),
                "v": rounded(normal(1, 2, keys, 19)),
                "mask": np.where(is_near, 0, -np.inf).astype(np.float32),
            }
            assert ("Attention_0", emitter) in emitters_by_case(session, feeds)
            # Only the weights are still rounded, each by at most 2 ** -8 of itself.
            (actual,), (right,) = session.run(None, feeds), run_onnxruntime(model, feeds)
            np.testing.assert_allclose(actual, right, atol=2**-8 * np.abs(feeds["v"]).max())


def test_only_a_program_that_uses_the_instructions_needs_them():
    model, _ = PRODUCTS["one_row"].build(np.float32)
    for precision, is_needed in (None, False), ("bf16", True):
        ((_, code),) = berth.compile(model, precision=precision)._bundle.variants
        assert (BF16 in code.cpu_features) == is_needed
