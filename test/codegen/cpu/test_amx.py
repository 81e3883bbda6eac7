"""Products on AMX's matrices. Floats keep their accuracy, though they are cut into bf16 parts."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import berth
from berth._api.scripting import ScriptedModel
from berth._codegen.cpu.machine import AMX_BF16, machine_for
from berth.passes._pipeline import PIPELINE
from support.cases import assert_cases_match, case, merged
from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.open_cases import assert_open_cases_match, emitters_by_case

pytestmark = pytest.mark.skipif(AMX_BF16 not in machine_for("cpu").extensions, reason="needs AMX")

AMX = "amx-product"


def matmul(x, weights):
    return case(AMX, "y = MatMul(x, W)", x=x, W=weights)


def conv(attributes, x, weights):
    return case(AMX, f"y = Conv<{attributes}>(x, W)", x=x, W=weights)


def rounded(array, dtype=bfloat16):
    return array.astype(dtype).astype(np.float32)


CASES = {
    "ragged": matmul((2, 150, 93), (93, 200)),
    "in_slices": matmul((61, 1100), (1100, 250)),
    "narrow": conv("pads=[4, 4]", (1, 64, 250), (14, 64, 9)),
    "padded": conv("pads=[1, 1, 1, 1]", (2, 63, 23, 30), (40, 63, 3, 3)),
    "strided": conv("pads=[1, 0, 2, 1], strides=[2, 3]", (1, 64, 41, 50), (64, 64, 3, 4)),
    "few_channels": conv("pads=[2, 2, 2, 2], strides=[2, 2]", (1, 6, 70, 90), (256, 6, 5, 5)),
    "dilated_groups": conv("dilations=[3], group=2, pads=[4, 1]", (1, 64, 700), (192, 32, 3)),
    "one_line_of_results": conv("group=1", (1, 32, 3, 200), (64, 32, 3, 2)),
}


def test_f32():
    assert_cases_match(CASES)


def test_f16():
    assert_cases_match({name: CASES[name] for name in ("ragged", "strided")}, dtype=np.float16)


def test_bf16_rounds_only_the_factors():
    model, feeds = merged({name: CASES[name] for name in ("ragged", "padded", "few_channels")})
    with open_session(model, precision="bf16") as session:
        outputs, used = session.run(None, feeds), emitters_by_case(session, feeds)
    assert {emitter for _, emitter in used} <= {AMX, "generic", "transpose"}
    for weight in model.graph.initializer:
        weight.raw_data = rounded(np.frombuffer(weight.raw_data, np.float32)).tobytes()
    expected = run_onnxruntime(model, {name: rounded(array) for name, array in feeds.items()})
    for actual, right in zip(outputs, expected, strict=True):
        assert_close(actual, right)


def test_weights_that_no_pass_has_packed_stay_with_the_vectors():
    model, feeds = merged({"ragged": CASES["ragged"]})
    pipeline = [name for name in PIPELINE if name != "pack-weights"]
    with berth.Session(ScriptedModel(model, "cpu", None, None).compile(pipeline)) as session:
        assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0])


def test_bytes():
    def integers(body, x, weights):
        random = np.random.default_rng(0)
        x, weights = (random.integers(-128, 128, shape, np.int8) for shape in (x, weights))
        return case(AMX, body, x=x, W=weights, Z=np.int8(-9))

    padded = "y = ConvInteger<pads=[3, 3, 3, 3], strides=[2, 2]>(x, W, Z)"
    assert_cases_match(
        {
            "ragged": integers("y = MatMulInteger(x, W, Z)", (300, 190), (190, 70)),
            "few_channels": integers(padded, (1, 3, 50, 60), (48, 3, 7, 7)),
        }
    )


def test_open_sizes():
    cases = {
        "product": matmul(("n", "h", 1060), (1060, 256)),
        "convolution": conv(
            "pads=[1, 1, 1, 1], strides=[2, 1]", ("n", 32, "h", "w"), (64, 32, 3, 3)
        ),
    }
    runs = [(1, 1, 1), (3, 17, 5), (2, 150, 9), (1, 3, 600), (0, 4, 4)]
    assert_open_cases_match(cases, {"n": 1, "h": 64, "w": 64}, runs)


@pytest.mark.parametrize("storage", [np.float32, bfloat16])
def test_f32_is_as_accurate_as_with_vectors_and_keeps_infinities(storage):
    x, weights = normal(64, 512), rounded(normal(512, 256, seed=1), storage)
    x[3, 5], x[40, 7], weights[7, :9] = np.inf, -np.inf, 0
    model, feeds = merged({"product": matmul(x, weights)})
    with open_session(model) as session:
        (actual,) = session.run(None, feeds)
        assert ("product", AMX) in emitters_by_case(session, feeds)
    with np.errstate(invalid="ignore"):
        exact = (x[:, :, None].astype(np.float64) * weights).sum(1)
    # A running f32 sum errs by 4e-5 here. Leaving out one of the small products would give 3e-4.
    np.testing.assert_allclose(actual, exact, rtol=0, atol=4e-5)
