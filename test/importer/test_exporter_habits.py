"""Models as exporters write them, old opsets included, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import berth
from berth._api import hooks
from support.graphs import (
    assert_close,
    assert_matches_onnxruntime,
    normal,
    parse_model,
    run_onnxruntime,
)
from support.importing import fold, imported_ops
from support.node_models import model_of

OLD_OPSETS = {
    7: """y0 = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 3]> (x)
          y1 = Pad <pads = [0, 0, 1, 2, 0, 0, 2, 1], value = 1.5> (x)
          y2 = Clip <min = -0.5> (x)
          y3 = Softmax (x)
          y4, y5 = Split <axis = 1, split = [1, 2]> (x)
          y6 = Upsample <scales = [1.0, 1.0, 2.0, 2.0], mode = "linear"> (x)
          y7, y8 = TopK <k = 2> (x)
          y9 = BatchNormalization <spatial = 1> (x, C, C, C, C)
          y10 = Dropout <ratio = 0.3> (x)
          m = ReduceMean <axes = [2, 3]> (x)
          s = Squeeze (m)
          y11 = Unsqueeze <axes = [0, 3]> (s)""",
    9: """y0 = Scatter <axis = 3> (x, I, U)
          y1 = Hardmax <axis = 2> (x)
          y2 = LogSoftmax <axis = 2> (x)
          n = Shape (C)
          ones = ConstantOfShape <value = int64[1] {1}> (n)
          y3 = NonZero (ones)""",
    11: """y0 = Softmax <axis = -2> (x)
           y1 = ReduceSum <axes = [-1, 1], keepdims = 0> (x)
           y2 = ArgMin <axis = -1> (x)
           y3 = Flatten <axis = -1> (x)""",
}


@pytest.mark.parametrize("opset", OLD_OPSETS)
def test_old_opsets(opset):
    feeds = {"x": normal(2, 3, 4, 5)}
    weights = {"C": np.float32([1, 2, 3]), "I": [[[[3, 0]]]], "U": normal(1, 1, 1, 2)}
    assert_matches_onnxruntime(model_of(OLD_OPSETS[opset], feeds, opset, **weights), feeds)


def test_untidy_graph():
    """Unsorted and unnamed nodes, odd names, stale shapes, and an initializer among the inputs."""
    model = parse_model(
        """g (float[-1,3] x, float[3] W) => (float[7,7] y) <float[9] t> {
               y = Tanh(t) t = Mul(x, W) }""",
        W=normal(3),
    )
    odd = 'a b/"c"\\\n%0:größe\0'
    model.graph.node[0].input[0] = model.graph.node[1].output[0] = odd
    model.graph.value_info[0].name, model.graph.node[0].name, model.graph.node[1].name = (
        odd,
        odd,
        "",
    )
    x, other = normal(2, 3), normal(3, seed=1)
    with berth.Session(model) as session:
        assert session.get_inputs()[0].shape == [None, 3]
        assert_close(session.run(None, {"x": x})[0], np.tanh(x * normal(3)))
        assert_close(session.run(None, {"x": x, "W": other})[0], np.tanh(x * other))


def test_local_functions():
    imports = 'opset_import: ["" : 18, "local" : 1]'
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, {imports}>
        g (float[2,3] x) => (float[2,3] y, float[2,3] z) {{
            y = local.Outer <slope = 0.5> (x)
            z = local.Inner (x)
        }}
        <domain: "local", {imports}>
        Outer <slope> (a) => (b) {{
            top = Constant <value_float = 0.25> ()
            b = local.Inner <alpha: float = @slope> (a, top)
        }}
        <domain: "local", {imports}>
        Inner <alpha: float = 0.125> (a, high) => (b) {{
            t = LeakyRelu <alpha: float = @alpha> (a)
            b = Clip (t, , high)
        }}""")
    x = normal(2, 3)
    y, z = berth.Session(model).run(None, {"x": x})
    assert_close(y, np.minimum(np.where(x < 0, x / 2, x), 0.25))
    assert_close(z, np.where(x < 0, x / 8, x))


def test_constants_in_every_encoding():
    model = parse_model(
        "g () => (int64 i, float16 F, float S) { i = Constant <value_ints = [1, 2]> () }"
    )
    model.graph.initializer.append(
        onnx.helper.make_tensor("F", onnx.TensorProto.FLOAT16, [2], [0.5, 3])
    )
    values = onnx.numpy_helper.from_array(np.float32([7, 8]), "S")
    indices = onnx.numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    assert [array.tolist() for array in fold(model, {})] == [[1, 2], [0.5, 3], [[0, 7], [8, 0]]]


def test_shape_arithmetic_and_weight_preparation_leave_no_ops():
    nodes = """s = Shape(x) n = Gather(s, Zero) rows = Unsqueeze(n, Axes)
               to = Concat <axis = 0> (rows, Rest) flat = Reshape(x, to)
               f = Cast <to = 1> (Q) w = Mul(f, Scale) t = Transpose(w) y = MatMul(flat, t)"""
    feeds = {"x": normal(2, 3, 4)}
    quantized = np.arange(60, dtype=np.int8).reshape(5, 12)
    model = model_of(nodes, feeds, Zero=0, Axes=[0], Rest=[-1], Q=quantized, Scale=np.float32(0.1))
    assert imported_ops(model.SerializeToString(), feeds).count("linalg.generic") == 1
    assert_matches_onnxruntime(model, feeds)


def test_only_the_values_that_decide_an_axis_are_fixed():
    feeds = {"x": normal(3, 6), "to": np.array([0]), "rows": np.array([2, 0])}
    model = model_of("t = ReduceSum<keepdims=0>(x, to) y = Gather(t, rows)", feeds)
    with berth.Session(model) as session:
        for changed in ({}, {"to": np.array([1])}):
            (y,) = session.run(None, feeds | changed)
            assert_close(y, run_onnxruntime(model, feeds | changed)[0])
        assert list(hooks.variant_for(session, feeds).fixed_values) == ["to"]
    with pytest.raises(berth.InputError, match="'to' decides a shape"):
        berth.compile(model)


@pytest.mark.parametrize(
    ("otherwise", "fixed"),
    [("Neg(x)", []), ("Transpose(x)", ["flag"]), ("Reshape(x, Five)", ["flag"])],
    ids=["same shape", "another shape", "does not fit"],
)
def test_a_condition_is_fixed_only_if_it_decides_a_shape(otherwise, fixed):
    text = f"""g (float[a,b] x, bool flag) => (float y) {{
        y = If(flag) <then_branch = a () => (float t) {{ t = Exp(x) }},
                      else_branch = b () => (float e) {{ e = {otherwise} }}> }}"""
    feeds = {"x": normal(2, 3), "flag": np.array(True)}
    with berth.Session(parse_model(text, Five=[5])) as session:
        assert_close(session.run(None, feeds)[0], np.exp(feeds["x"]))
        assert list(hooks.variant_for(session, feeds).fixed_values) == fixed


def test_sequences_and_counted_loops():
    nodes = """parts = SplitToSequence <axis = 1, keepdims = 0> (x)
               n = SequenceLength(parts)
               none = SequenceEmpty()
               all, y0 = Loop(n, , none) <body = b (int64 i, bool go, seq(float) done)
                   => (bool on, seq(float) more, float twice) {
                       on = Identity(go) part = SequenceAt(parts, i) twice = Add(part, part)
                       more = SequenceInsert(done, twice, Front) }>
               y1 = ConcatFromSequence <axis = -1, new_axis = 1> (all)"""
    x = normal(2, 3)
    y0, y1 = berth.Session(model_of(nodes, {"x": x}, Front=0)).run(None, {"x": x})
    assert_close(y0, 2 * x.T)
    assert_close(y1, 2 * x[:, ::-1])


def test_a_negative_real_bin_has_the_phase_pi():
    """PyTorch's exporter takes -pi unless the imaginary part is above 0."""
    feeds = {"x": np.float32([-3, 1, -2, 1]).reshape(1, 4, 1)}
    (bins,) = fold(model_of("y = DFT <onesided = 1> (x)", feeds), feeds)
    assert bins[0, ::2, 0].tolist() == [-3, -7]
    assert all(0 < imaginary < 1e-15 for imaginary in bins[0, ::2, 1])
