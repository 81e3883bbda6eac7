"""Valid models that few tools write."""

import numpy as np
import onnx
import pytest
from ml_dtypes import float8_e4m3fn, int4

import berth
from berth._importer import load_model
from support.graphs import assert_close, normal, parse_model, run_onnxruntime
from support.importing import fold, imported_ops
from support.node_models import model_of


@pytest.mark.parametrize(
    ("x", "expected"),
    [(np.int8([-12, 0, 1, 12]), [-10, 0, 0, 10]), (np.uint8([0, 1, 2, 200]), [0, 0, 0, 198])],
)
def test_shrink_of_integers(x, expected):
    model = model_of("y = Shrink <bias = 1.5, lambd = 1.5> (x)", {"x": x})
    assert fold(model, {"x": x})[0].tolist() == expected


@pytest.mark.parametrize(
    ("size", "length", "mode", "expected"),
    [
        (20, 6, "round_prefer_ceil", [1, 5, 8, 11, 15, 18]),
        (14, 19, "round_prefer_floor", None),
        (20, 26, "round_prefer_floor", None),
    ],
)
def test_nearest_resize_at_ties(size, length, mode, expected):
    feeds = {"x": np.arange(size, dtype=np.float32)}
    model = model_of(f'y = Resize <nearest_mode = "{mode}"> (x, , , N)', feeds, N=[length])
    exact = [-((2 * length - (2 * at + 1) * size) // (2 * length)) for at in range(length)]
    assert fold(model, feeds)[0].tolist() == (expected or exact)


def test_taps_that_are_always_padding_cost_nothing():
    window = "kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1"
    feeds = {"x": normal(1, 4, 7, 7)}
    model = model_of(f"y = AveragePool <{window}> (x)", feeds)
    assert "tensor.pad" not in imported_ops(model.SerializeToString(), feeds)
    assert_close(fold(model, feeds)[0], feeds["x"].mean((2, 3), keepdims=True))


@pytest.mark.parametrize("shape", [(0, 7), (0,)])
def test_concat_ignores_an_empty_operand(shape):
    feeds = {"x": normal(2, 3), "none": normal(*shape)}
    model = parse_model("g (float x, float none) => (float y) { y = Concat <axis = 0> (none, x) }")
    assert_close(fold(model, feeds)[0], feeds["x"])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_without_a_sampling_ratio(mode):
    nodes = f'y = RoiAlign <mode = "{mode}", output_height = 2> (x, boxes, images)'
    feeds = {"x": normal(2, 2, 5, 6), "boxes": normal(3, 4), "images": np.array([1, 0, 1])}
    model = model_of(nodes, feeds, 16)
    with berth.Session(model) as session:
        for side in (0.6, 3.3, 7.1, 200.7):
            feeds["boxes"] = np.float32([[1, 1, 2, 3], [2, 2, 2, 2], [-0.3, -0.2, 0.7, 1]])
            feeds["boxes"][2] *= side
            assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0])


def test_a_standard_op_wins_over_a_local_function():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[1] x) => (float[1] y) { y = Relu(x) }
        <domain: "", opset_import: ["" : 18]> Relu (a) => (b) { b = Neg(a) }""")
    assert fold(model, {"x": np.float32([1])})[0].tolist() == [1]


@pytest.mark.parametrize("name", ["t", "x", "W"])
def test_output_added_by_its_name_alone(name):
    text = "g (float[2] x) => (float[2] y) <float[2] t> { t = Mul(x, W) y = Neg(t) }"
    model = parse_model(text, W=normal(2))
    model.graph.output.add().name = name
    added = load_model(model.SerializeToString()).outputs[1]
    assert (added.name, added.dtype, added.shape) == (name, "float32", (2,))


def test_subgraphs_that_list_their_initializers_as_inputs():
    model = parse_model(
        """g (float[1] x, bool c) => (float y, float z) {
            y = If(c) <then_branch = a (float[1] K = {3}) => (float t) { t = Mul(x, K) },
                       else_branch = b () => (float e) { e = Neg(x) }>
            z = Loop(N, , x) <body = b (int64 i, bool go, float v, float[1] K = {2})
                => (bool on, float w) { on = Identity(go) w = Mul(v, K) }> }""",
        N=3,
    )
    outputs = berth.Session(model).run(None, {"x": np.float32([1]), "c": True})
    assert [y.item() for y in outputs] == [3, 8]


def test_what_no_output_uses_is_not_refused():
    text = """g (float[1] x, string[1] S) => (float[1] y) {
        a = com.acme.Magic(x) b = Unique(a) c = Constant <value = string[1] {"c"}> ()
        d = NonZero(x) y = Neg(x) }"""
    model = parse_model(text, S=np.array(["unused"], object))
    assert berth.Session(model).run(None, {"x": np.float32([2])})[0].tolist() == [-2]
    model.graph.node[-1].input[0] = "S"
    with pytest.raises(berth.UnsupportedError, match=r"type string \(initializer 'S'\)"):
        load_model(model.SerializeToString())


def write_external(model, location):
    """Moves all initializers into one file's contents, without saying their lengths."""
    data = b""
    for tensor in model.graph.initializer:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value=str(len(data)))
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return model.SerializeToString(), data


def test_narrow_external_data_without_a_length(tmp_path):
    weights = {"A": np.array([1, -2, 3], float8_e4m3fn), "B": np.array([1, -2, 3], int4)}
    model = model_of("y = Neg(C)", {}, **weights, C=normal(5))
    for name, contents in zip(("m.onnx", "data"), write_external(model, "data"), strict=True):
        (tmp_path / name).write_bytes(contents)
    read = load_model(tmp_path / "m.onnx").graph.initializers
    assert read["A"].tolist() == read["B"].tolist() == [1, -2, 3]


@pytest.mark.parametrize("home", ["blobs/3f", "models--a--b/blobs"])
def test_external_data_in_a_cache_whose_blobs_are_spread_over_folders(tmp_path, home):
    snapshot = tmp_path / "models--a--b/snapshots/main/onnx"
    blobs = tmp_path / home / "3f00", tmp_path / "blobs/9c/9c11"
    for path in (snapshot / "m.onnx", *blobs):
        path.parent.mkdir(parents=True, exist_ok=True)
    (snapshot / "m.onnx").symlink_to(blobs[0])
    (snapshot / "data").symlink_to(blobs[1])

    def load(location):
        contents = write_external(model_of("y = Neg(W)", {}, W=np.float32([4])), location)
        for blob, data in zip(blobs, contents, strict=True):
            blob.write_bytes(data)
        return load_model(snapshot / "m.onnx")

    assert load("data").graph.initializers["W"].tolist() == [4]
    with pytest.raises(berth.ModelError, match="outside the model's folder"):
        load("../../../../blobs/9c/9c11")
