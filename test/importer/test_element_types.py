"""Every element type at its edges, in kernels and in constant folding alike."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import assert_matches_onnxruntime, open_session, run_onnxruntime
from support.importing import fold, imported_ops
from support.node_models import model_of

TARGETS = ["cpu", "gfx942"]
NARROW_FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float4_e2m1fn",
]


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def assert_both_give(expected, model, feeds, target):
    with open_session(model, target) as session:
        compiled = session.run(None, feeds)
    for outputs in (compiled, fold(model, feeds)):
        for value, actual, wanted in zip(model.graph.output, outputs, expected, strict=True):
            assert actual.dtype == wanted.dtype, value.name
            exact = object if wanted.dtype.kind in "biu" else float
            np.testing.assert_array_equal(actual.astype(exact), wanted.astype(exact), value.name)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integer_division_never_traps(dtype, target):
    info = np.iinfo(dtype)
    edges = sorted({info.min, info.max, 0, 1, 2, 7, *(n for n in (-1, -2, -7) if info.min)})
    pairs = [(a, b) for a in edges for b in edges]

    def table(function):
        return np.array([function(a, b) % 2**64 if b else 0 for a, b in pairs], np.uint64).astype(
            dtype
        )

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    feeds = dict(zip("ab", np.array(pairs, dtype).T, strict=True))
    model = model_of(
        "y0 = Div(a, b) y1 = Mod(a, b) y2 = Mod <fmod = 1> (a, b) y3 = Less(a, b)", feeds
    )
    expected = [
        table(quotient),
        table(lambda a, b: a % b),
        table(lambda a, b: a - b * quotient(a, b)),
    ]
    assert_both_give([*expected, feeds["a"] < feeds["b"]], model, feeds, target)


@pytest.mark.parametrize("target", TARGETS)
def test_casts(target):
    feeds = {
        "f": np.float32([0, -0.0, 0.9, -0.9, 2.5, -100.7, 127.9, 2049]),
        "big": np.float64([0, 2**31, 2**32 - 1, 2**53, 2**63, 2**64 - 2**11]),
        "u": np.uint64([0, 1, 255, 256, 2**32 + 5, 2**64 - 1]),
        "i": np.int8([0, -1, 127, -128]),
    }
    casts = [("f", t) for t in ("bool", "int8", "int64", "float16", ml_dtypes.bfloat16)]
    casts += [("big", "uint64"), ("u", "bool"), ("u", "uint8"), ("u", "float32")]
    casts += [("i", "uint32"), ("i", "float16"), ("i", "int64")]
    nodes = " ".join(f"y{n} = Cast <to = {code(t)}> ({x})" for n, (x, t) in enumerate(casts))
    assert_both_give([feeds[x].astype(t) for x, t in casts], model_of(nodes, feeds), feeds, target)


@pytest.mark.parametrize("target", TARGETS)
def test_narrow_floats_convert_as_numpy_does(target):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    feeds, nodes, expected = {"x": halves[~np.isnan(halves)].astype(np.float32)}, [], []
    for name in NARROW_FLOATS:
        dtype = getattr(ml_dtypes, name)
        feeds[name] = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
        nodes += [f"y_from_{name} = Cast <to = 1> ({name})"]
        nodes += [f"y_to_{name} = Cast <to = {code(dtype)}, saturate = 0> (x)"]
        expected += [feeds[name].astype(np.float32), feeds["x"].astype(dtype)]
    assert_both_give(expected, model_of(" ".join(nodes), feeds), feeds, target)


@pytest.mark.parametrize("target", TARGETS)
def test_powers_of_two_round_and_saturate_as_the_specification_says(target):
    least, most, nan = 2.0**-127, 2.0**127, np.nan
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    feeds = {"codes": codes, "x": np.float64([0, least / 2, 1, 1 + 1e-12, 1.49, 1.5, 3e38, nan])}
    nodes = """y0 = Cast <to = 1> (codes)
               y1 = Cast <to = 24> (x)
               y2 = Cast <to = 24, round_mode = "down"> (x)
               y3 = Cast <to = 24, round_mode = "nearest", saturate = 0> (x)"""
    powers = [
        [least, least, 1, 2, 2, 2, most, nan],
        [least, least, 1, 1, 1, 1, most, nan],
        [nan, nan, 1, 1, 1, 2, nan, nan],
    ]
    expected = [codes.astype(np.float32), *np.array(powers).astype(codes.dtype)]
    assert_both_give(expected, model_of(nodes, feeds, 24), feeds, target)


@pytest.mark.parametrize("target", TARGETS)
def test_matmul_integer_is_exact_beyond_the_precision_of_f32(target):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(250, 256, shape, np.uint8) for shape in ((3, 1001), (1001, 5)))
    feeds = {"a": a, "b": b}
    model = model_of(
        "y0 = MatMulInteger(a, b) y1 = MatMulInteger(a, B, Z)", feeds, B=b, Z=np.uint8(1)
    )
    wide = a.astype(np.int32)
    assert_both_give([wide @ b, (wide - 1) @ b], model, feeds, target)


def test_dynamic_quantization_of_a_layer():
    rng = np.random.default_rng(0)
    feeds = {"x": rng.standard_normal((4, 40), np.float32), "zeros": np.zeros(3, np.float32)}
    nodes = """q, s, z = DynamicQuantizeLinear(x) t = MatMulInteger(q, W, z)
               f = Cast <to = 1> (t) y0 = Mul(f, s) y1, y2, y3 = DynamicQuantizeLinear(zeros)"""
    weights = rng.integers(0, 256, (40, 8), np.uint8)
    assert_matches_onnxruntime(model_of(nodes, feeds, 13, W=weights), feeds)


def test_integer_powers_are_exact():
    feeds = {"a": np.array([3, -3, 2, -1, 1, 0, 5]), "b": np.array([39, 39, 62, 1001, 2**40, 0, 1])}
    expected = np.array([int(a) ** min(int(b), 1001) for a, b in zip(*feeds.values(), strict=True)])
    assert_both_give([expected], model_of("y = Pow(a, b)", feeds), feeds, "cpu")


@pytest.mark.parametrize("target", TARGETS)
def test_powers_of_one_half_are_not_square_roots_at_the_edges(target):
    feeds = {"x": np.array([-np.inf, -1, -0.0, 0, 4, np.inf, np.nan], np.float32)}
    nodes = "y0 = Pow(x, Half) y1 = Pow(x, MinusHalf)"
    model = model_of(nodes, feeds, Half=np.float32(0.5), MinusHalf=np.float32(-0.5))
    roots = np.array([np.inf, np.nan, 0, 0, 2, np.inf, np.nan], np.float32)
    reciprocals = np.array([0, np.nan, np.inf, np.inf, 0.5, 0, np.nan], np.float32)
    assert_both_give([roots, reciprocals], model, feeds, target)


def test_empty_operands():
    feeds = {"e": np.zeros((2, 0), np.float32), "w": np.zeros((0, 3), np.float32)}
    nodes = """y0 = MatMul(e, w) y1 = ReduceSum(e, One) y2 = ReduceMax(e, One) y3 = Softmax(e)
               y4 = Pad(e, Pads) y5 = Concat <axis = 1> (e, y0)"""
    model = model_of(nodes, feeds, One=[1], Pads=[0, 1, 0, 1])
    assert_both_give(run_onnxruntime(model, feeds), model, feeds, "cpu")


def test_extrapolation_value_takes_the_type_of_the_image():
    feeds = {"x": np.uint8([10, 20])}
    nodes = """y = Resize <coordinate_transformation_mode = "tf_crop_and_resize",
                           extrapolation_value = inf> (x, Roi, , Size)"""
    model = model_of(nodes, feeds, Roi=np.float32([0, 2]), Size=[3])
    assert_both_give([np.uint8([10, 20, 0])], model, feeds, "cpu")


def test_a_mean_of_many_operands_is_split_and_summed_in_f32():
    feeds = {f"x{n}": np.float16([60000, n]) for n in range(40)}
    model = model_of(f"y = Mean({', '.join(feeds)})", feeds)
    assert imported_ops(model.SerializeToString(), feeds).count("linalg.generic") == 4
    assert_both_give([np.float16([60000, 19.5])], model, feeds, "cpu")
