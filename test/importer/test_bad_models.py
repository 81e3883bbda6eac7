"""A bad model gets the right error, which names the file, the node or the value."""

import numpy as np
import onnx
import pytest

import berth
from berth._importer import limits, load_model
from support.graphs import normal, parse_model
from support.importing import imported_ops

FEEDS = {"x": normal(2, 3), "n": np.array([2, 3])}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


def graph(nodes, opset=20, signature="(float[2,3] x) => (float y)", **weights):
    return parse_model(f"g {signature} {{ {nodes} }}", opset, **weights)


def error_of(model, kind, feeds=FEEDS):
    with pytest.raises(kind) as caught:
        imported_ops(model.SerializeToString(), feeds)
    return str(caught.value)


def with_functions(nodes, functions):
    header = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
    prefix = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    bodies = "\n".join(
        f"{prefix} {name} (a) => (b) {{ {body} }}" for name, body in functions.items()
    )
    return onnx.parser.parse_model(f"{header} g (float[2,3] x) => (float y) {{ {nodes} }} {bodies}")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>Not found</html>", "is not an ONNX model"),
        (b"\x80\x04\x95" + bytes(64), "is not an ONNX model"),
        (LFS_POINTER, "Git LFS pointer"),
        (graph("y = Add(x, W)", W=normal(600, 3)).SerializeToString()[:3000], "cut short"),
    ],
    ids=["empty", "html", "pickle", "lfs", "cut"],
)
def test_file_that_is_not_a_model(tmp_path, contents, message):
    (path := tmp_path / "odd.onnx").write_bytes(contents)
    with pytest.raises(berth.ModelError, match=f"odd.onnx.*{message}"):
        berth.Session(path)


def test_every_prefix_of_a_model_is_refused():
    data = graph("y = Add(x, W)", W=normal(3)).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(berth.ModelError):
            load_model(data[:length])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(b) a = Add(x, b) b = Neg(a)", "a cycle through Neg node 'Neg_2'"),
        ("y = Add(x, ghost)", "Add node 'Add_0' needs the value 'ghost'"),
        ("z = Relu(x)", "an output needs the value 'y'"),
        ("y = Relu(x) y = Neg(x)", "'Neg_1' defines the value 'y' a second time"),
        ("y = Add(x)", "'Add_0': it has 1 inputs"),
        ("y = Where(, x, x)", "'Where_0': its input condition is missing"),
        ("y = Relu <alpha = 1.0> (x)", "'Relu_0': version 14 of the op has no attribute 'alpha'"),
        (
            "y = Softmax <axis = 1.0> (x)",
            "'Softmax_0': its attribute 'axis' must have the type int",
        ),
        ("y = Concat(x, x)", "'Concat_0': it lacks the attribute 'axis'"),
        ("y = Softmax <axis = 2> (x)", "'Softmax_0': axis 2 is out of range"),
        ('y = Gelu <approximate = "fast"> (x)', "'Gelu_0': its approximate is 'fast'"),
        ("y = Cast <to = 99> (x)", "'Cast_0': 99 is not an element type"),
        ("y = Add(x, N)", "'Add_0': its input B is a tensor(int64)"),
        ("y = Not(x)", "'Not_0': its input X can't be a tensor(float)"),
        ("y = Add(x, W)", "'Add_0': the shapes [2, 3] and [4] can't be broadcast"),
        ("y = MatMul(x, W)", "'MatMul_0': [2, 3] and [4] can't be multiplied"),
        ("y = Reshape(x, N)", "'Reshape_0': [2, 3] can't be reshaped to [5]"),
        ("y = Gather(x, N)", "'Gather_0': index 5 is out of range"),
        ("y = Transpose <perm = [0, 0]> (x)", "'Transpose_0': [0, 0] is not a permutation"),
        ("y = Shape(x)", "output 'y' is declared as float32, but is computed as int64"),
        ("y = RMSNormalization(x, x)", "does not exist in opset 20"),
    ],
)
def test_malformed_graph(nodes, message):
    assert message in error_of(graph(nodes, W=normal(4), N=[5]), berth.ModelError)


def test_initializer_with_too_little_data():
    model = graph("y = Add(x, W)", W=normal(3))
    model.graph.initializer[0].dims[0] = 4
    assert "initializer 'W': float32[4] takes 16 bytes" in error_of(model, berth.ModelError)


def test_feeds_that_do_not_fit_each_other_are_named():
    model = graph("y = Add(x, z)", signature="(float[a] x, float[b] z) => (float y)")
    message = error_of(model, berth.InputError, {"x": normal(2), "z": normal(3)})
    assert "'x' [2], 'z' [3]: Add node 'Add_0'" in message


def test_one_error_lists_everything_unsupported():
    nodes = """a = NonZero(x) b = ImageDecoder(x) c = ImageDecoder(x)
               d = com.acme.Magic(x) e = Cast <to = 8> (x) y = Relu(x)"""
    model = graph(nodes, signature="(float[2,3] x, string[1] s, complex64 q) => (float y)")
    with pytest.raises(berth.UnsupportedError) as caught:
        berth.Session(model)
    lines = str(caught.value).splitlines()[1:]
    for words in [
        ("ImageDecoder", "image files", "'ImageDecoder_1' and 1 more"),
        ("com.acme.Magic", "'Magic_3'"),
        ("Cast", "string", "'Cast_4'"),
        ("string", "input 's'"),
        ("complex64", "input 'q'"),
    ]:
        assert any(all(word in line for word in words) for line in lines), words


def test_axes_that_depend_on_data_are_listed_together():
    nodes = "n = ArgMax(x) a = Unsqueeze(x, n) b = ReduceSum(x, n) y = Add(a, b)"
    message = error_of(graph(nodes), berth.UnsupportedError)
    reason = "a rank, an axis or a setting that depends on the data"
    assert f"Unsqueeze: {reason} (node 'Unsqueeze_1')" in message
    assert f"ReduceSum: {reason}" in message


@pytest.mark.parametrize(("opset", "message"), [(6, "convert the model to 7"), (999, "newer")])
def test_opset_out_of_range(opset, message):
    assert message in error_of(graph("y = Add(x, x)", opset), berth.UnsupportedError)


def test_function_that_calls_itself():
    model = with_functions("y = local.f(x)", {"f": "b = local.g(a)", "g": "b = local.f(a)"})
    assert "cycle of function calls" in error_of(model, berth.ModelError)


def call_chain(depth, calls):
    bodies = {
        f"f{n}": " ".join(f"{r} = local.f{n + 1}(a)" for r in "bc"[:calls]) for n in range(depth)
    }
    return with_functions("y = local.f0(x)", bodies | {f"f{depth}": "b = Relu(a)"})


ENDLESS_LOOP = """y = Loop(N, , x) <body = b (int64 i, bool go, float v) => (bool on, float w) {
                      on = Identity(go) k = Mod(i, Two) w = CumSum(v, k) }>"""


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (call_chain(20, calls=2), f"{limits.MAX_NODES:,}"),
        (call_chain(limits.MAX_NESTING, calls=1), str(limits.MAX_NESTING)),
        (graph("y = Reshape(x, N)", N=[6] + [1] * limits.MAX_RANK), str(limits.MAX_RANK)),
        (graph("y = ConstantOfShape(N)", N=[2**40, 2**40]), f"{limits.MAX_ELEMENTS:,}"),
        (
            graph("c = ConstantOfShape(N) y = MatMul(c, c)", N=[2**17, 2**17]),
            f"{limits.MAX_STEPS:,}",
        ),
        (graph(ENDLESS_LOOP, N=2**62, Two=2), f"{limits.MAX_UNROLLED_NODES:,}"),
    ],
    ids=["nodes", "nesting", "rank", "elements", "steps", "unrolling"],
)
def test_limits(model, limit):
    assert f"limit of {limit}" in error_of(model, berth.UnsupportedError)


def test_constants_beyond_the_folding_limit_become_kernels():
    def ops(side):
        model = graph("y = Add(R, C)", R=normal(side), C=normal(side, 1))
        return imported_ops(model.SerializeToString(), FEEDS)

    assert "linalg.generic" not in ops(64)
    assert "linalg.generic" in ops(4096)


def external_model(folder, **entries):
    model = graph("y = Add(x, W)", W=normal(3))
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin' is missing"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "pointer.bin"}, "Git LFS pointer"),
        ({"location": "data.bin", "offset": 8}, "needs 12 bytes at offset 8"),
        ({"location": "data.bin", "offset": "ten"}, "not a number"),
        ({"location": "data.bin", "length": 8}, "takes 12 bytes, but it has 8"),
        ({}, "no location"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    path = external_model(tmp_path / "model", **entries)
    for name in ("outside.bin", "model/data.bin"):
        (tmp_path / name).write_bytes(bytes(12))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    (path.parent / "pointer.bin").write_bytes(LFS_POINTER)
    with pytest.raises(berth.ModelError, match=f"model.onnx.*initializer 'W'.*{message}"):
        load_model(path)


def test_external_data_needs_the_path_of_the_model(tmp_path):
    with pytest.raises(berth.ModelError, match="give the model's path"):
        load_model(external_model(tmp_path, location="data.bin").read_bytes())


def test_external_data_may_be_linked_like_the_model(tmp_path):
    blob = external_model(tmp_path / "blobs", location="data.bin")
    (tmp_path / "blobs" / "4d7a").write_bytes(np.float32([1, 2, 3]).tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "data.bin").symlink_to(tmp_path / "blobs" / "4d7a")
    (y,) = berth.Session(snapshot / "model.onnx").run(None, {"x": FEEDS["x"]})
    np.testing.assert_array_equal(y, FEEDS["x"] + np.float32([1, 2, 3]))
