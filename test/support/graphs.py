"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import berth

# Shares of the largest expected value. Each is a few times the largest error that right kernels
# show, so an f32 result that was rounded to f16 on the way fails.
TOLERANCES = {"float64": 1e-13, "float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


def parse_model(graph, opset=20, **weights):
    """A model from ONNX's text syntax, with the keyword arguments as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{number}"
    return model


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def random_feeds(model, seed=0):
    """Normal values for a model whose inputs are floats of fixed shapes."""
    feeds = {}
    for number, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value for dim in tensor.shape.dim]
        feeds[value.name] = normal(*shape, dtype=dtype, seed=seed + number)
    return feeds


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_onnxruntime(model, feeds):
    return onnxruntime_session(model).run(None, feeds)


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype.name]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def open_session(model, target="cpu", **options):
    """Checks memory, and runs an AMD target on the simulator."""
    device = "sim" if target.startswith("gfx") else "cpu"
    return berth.Session(model, target=target, device=device, **{"check_memory": True} | options)


def assert_matches_onnxruntime(model, feeds=None, target="cpu"):
    feeds = random_feeds(model) if feeds is None else feeds
    with open_session(model, target) as session:
        outputs = session.run(None, feeds)
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        assert_close(actual, expected)
