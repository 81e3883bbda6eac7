import re

import ml_dtypes
import numpy as np
import pytest

import berth
from berth._plan import DeclaredTensor
from berth._runtime.dlpack import type_code
from berth._runtime.feeds import Feeds
from support.graphs import parse_model
from support.small_models import adding

X = np.float32([[1, 2, 3], [4, 5, 6]])
FEED = {"x": X, "indices": np.int64([1, -2])}


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def session():
    model = parse_model(
        """g (float[2, 3] x, int64[2] indices) => (float[2, 3] negated, float[2, 3] picked) {
            negated = Neg(x)
            picked = Gather(x, indices)
        }"""
    )
    with berth.Session(model) as opened:
        yield opened


def assert_works(session, feed=FEED):
    negated, picked = session.run(None, feed)
    np.testing.assert_array_equal(negated, -X)
    np.testing.assert_array_equal(picked, X[::-1])


def read(value, dtype):
    return Feeds([DeclaredTensor("x", dtype, None)]).read({"x": value})[0]["x"]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f4"),
        X.astype(">i2"),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X.astype(np.float64),
        X.astype(ml_dtypes.bfloat16),
        X.view(type("Subclass", (np.ndarray,), {})),
        X.tolist(),
        OnlyDLPack(X),
    ],
)
def test_any_form_of_a_feed(session, x):
    assert_works(session, {"x": x, "indices": np.int32([1, 0])})


def test_dense_arrays_and_dlpack_tensors_are_not_copied():
    assert np.shares_memory(read(X, "float32"), X)
    assert np.shares_memory(read(OnlyDLPack(X), "float32"), X)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (3, "float32", 3),
        (0.1, "float32", np.float32(0.1)),
        ([0.1], "float16", [np.float16(0.1)]),
        (True, "int64", 1),
        ([], "int64", []),
        (np.int64([0, 1]), "bool", [False, True]),
        (np.uint8([0, 2]).view(bool), "bool", [False, True]),
        (np.float64([np.nan, -np.inf]), "float32", [np.nan, -np.inf]),
        (np.float32([1.5]), "bfloat16", [1.5]),
    ],
)
def test_a_conversion_that_keeps_the_values(value, dtype, expected):
    converted = read(value, dtype)
    assert (converted.dtype.name, converted.shape) == (dtype, np.shape(expected))
    assert converted.tobytes() == np.array(expected, converted.dtype).tobytes()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float64([0.1]), "float32"),
        (np.float32([1.001]), "bfloat16"),
        ([np.float64([0.1])], "float32"),
        ([1e300], "float32"),
        ([1.5], "int64"),
        (np.float32([np.nan]), "int32"),
        (np.float64([2.0**63]), "int64"),
        (np.int64([2**40]), "int32"),
        (np.int64([2**53 + 1]), "float64"),
        (np.int64([-(2**63)]), "float16"),
        (np.int64([-1]), "uint64"),
        (np.uint8([200]), "int8"),
        (np.int64([2]), "bool"),
        (np.complex64([1j]), "float32"),
        ([2**70], "int64"),
        (["1"], "int64"),
        ([[1], [2, 3]], "int64"),
        (None, "float32"),
    ],
)
def test_a_conversion_that_loses_a_value_is_refused(value, dtype):
    with pytest.raises(berth.InputError, match="input 'x'"):
        read(value, dtype)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x": X}, "lacks the input 'indices'"),
        (None, FEED | {"z": X}, "no input 'z'"),
        (None, {"x": X, "indice": [0, 0]}, "did you mean 'indices'"),
        (None, FEED | {"x": X.T}, "input 'x' has the shape [3, 2], but the model takes [2, 3]"),
        (None, FEED | {"x": X[0]}, "input 'x' has the shape [3]"),
        (None, FEED | {"indices": [0, 2]}, "node 'Gather_1' met an index that is out of range"),
        (None, FEED | {"indices": [-3, 0]}, "node 'Gather_1'"),
        (None, FEED | {"indices": [2**62, 0]}, "node 'Gather_1'"),
        (None, [X], "must map names to arrays"),
        (["pick"], FEED, "did you mean 'picked'"),
        ("picked", FEED, "list of names"),
        (FEED, None, "list of names"),
    ],
)
def test_a_bad_call_is_named_and_leaves_the_session_working(session, names, feed, message):
    with pytest.raises(berth.InputError, match=re.escape(message)):
        session.run(names, feed)
    assert_works(session)


def test_outputs_come_in_the_order_asked_for_and_are_the_callers(session):
    picked, negated = session.run(["picked", "negated"], FEED)
    session.run(None, FEED | {"x": X * 2})
    np.testing.assert_array_equal(picked, X[::-1])
    np.testing.assert_array_equal(negated, -X)
    assert len(session.run([], FEED)) == 2


def test_out_fills_the_callers_arrays(session):
    dense, strided = np.zeros_like(X), np.zeros((3, 2), np.float32).T
    outputs = session.run(None, FEED, out={"negated": dense, "picked": strided})
    assert outputs[0] is dense and outputs[1] is strided
    np.testing.assert_array_equal(dense, -X)
    np.testing.assert_array_equal(strided, X[::-1])
    session.run(["negated"], FEED, out={"picked": OnlyDLPack(dense)})
    np.testing.assert_array_equal(dense, X[::-1])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"negate": X.copy()}, "did you mean 'negated'"),
        ({"negated": X.T.copy()}, "float32 [3, 2], but the output is float32 [2, 3]"),
        ({"negated": np.zeros((2, 3))}, "is float64"),
        ({"negated": X.tolist()}, "must be an array"),
        ({"negated": np.broadcast_to(X.copy(), (2, 3))}, "read-only"),
        ({"negated": X[::-1]}, "shares memory with input 'x'"),
        (dict.fromkeys(["negated", "picked"], X.copy()), "shares memory with out['negated']"),
    ],
)
def test_a_bad_out_is_refused(session, out, message):
    with pytest.raises(berth.InputError, match=re.escape(message)):
        session.run(None, FEED, out=out)


def test_out_may_not_overlap_a_feed_that_is_a_buffer(session):
    x = X.copy()
    with pytest.raises(berth.InputError, match="shares memory"):
        session.run(None, FEED | {"x": memoryview(x)}, out={"picked": x})


def test_inputs_and_outputs_are_described_as_onnx_runtime_does(session):
    described = [(each.name, each.type, each.shape) for each in session.get_inputs()]
    assert described == [("x", "tensor(float)", [2, 3]), ("indices", "tensor(int64)", [2])]
    assert [each.name for each in session.get_outputs()] == ["negated", "picked"]


def test_large_outputs_start_on_a_cache_line():
    session, x = berth.Session(adding(1)), np.zeros((2000, 4), np.float32)
    outputs = [session.run(None, {"x": x})[0] for _ in range(8)]
    assert {y.ctypes.data % 64 for y in outputs} == {0}
    assert all(y.flags.writeable and (y == [1, 2, 3, 4]).all() for y in outputs)


@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_bfloat16_dlpack_tensor_is_read_in_place(is_versioned):
    x = X.astype(ml_dtypes.bfloat16)

    class Tensor:
        def __dlpack__(self, **options):
            capsule = x.view(np.uint16).__dlpack__(**options if is_versioned else {})
            assert type_code(capsule).value == 1  # kDLUInt
            type_code(capsule).value = 4  # kDLBfloat
            return capsule

    assert np.shares_memory(read(Tensor(), "bfloat16"), x)
    np.testing.assert_array_equal(read(Tensor(), "float32"), X)


def test_an_unversioned_dlpack_tensor_as_a_destination(session):
    class Tensor:
        def __dlpack__(self, stream=None):
            return negated.__dlpack__()

    negated = np.zeros_like(X)
    session.run(None, FEED, out={"negated": Tensor()})
    np.testing.assert_array_equal(negated, -X)


def test_a_scalar_may_be_fed_with_the_shape_1():
    model = parse_model("g (float x) => (float y) { y = Neg(x) }")
    for source in (model, berth.compile(model)):
        with berth.Session(source) as session:
            assert session.run(None, {"x": [2]})[0].ravel().tolist() == [-2]
            assert session.run(None, {"x": 3})[0].tolist() == -3
            with pytest.raises(berth.InputError, match=r"has the shape \[2\]"):
                session.run(None, {"x": [1, 2]})


def test_a_feed_too_large_to_make_dense(session):
    with pytest.raises(berth.OutOfMemoryError):
        session.run(None, FEED | {"x": np.broadcast_to(np.float32(1), (2**58, 3))})


def test_the_open_output_of_a_fixed_model_is_described_by_its_size():
    session = berth.Session(parse_model("g (float[2, 3] x) => (float[?, n] y) { y = Neg(x) }"))
    assert session.get_outputs()[0].shape == [2, 3]
