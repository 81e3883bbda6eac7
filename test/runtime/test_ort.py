import json
import queue
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import berth
import berth.ort as ort
from berth.ort import _allocators, _providers, _session
from support.graphs import parse_model
from support.processes import run_python
from support.small_models import LAYERS_WEIGHT_BYTES, adding, assert_runs_two_layers, two_layers

CPU, GPU = "CPUExecutionProvider", "MIGraphXExecutionProvider"


def test_it_answers_as_onnx_runtime_does(tmp_path):
    model, path = two_layers(), tmp_path / "model.onnx"
    model.producer_name, model.model_version = "a test", 3
    onnx.helper.set_model_props(model, {"labels": "cat dog"})
    onnx.save(model, path)

    def answers(module):
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = module.InferenceSession(str(path), sess_options=options, providers=[CPU])
        assert_runs_two_layers(session)
        tensors, meta = session.get_inputs() + session.get_outputs(), session.get_modelmeta()
        return (
            [(tensor.name, tensor.type, tensor.shape) for tensor in tensors],
            (meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map),
            (session.get_providers(), session.get_provider_options()),
            session.get_session_options().intra_op_num_threads,
        )

    with warnings.catch_warnings(action="error"):
        assert answers(ort) == answers(onnxruntime)


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_it_says_what_it_ignores(artifact, module):
    options = module.SessionOptions()
    options.enable_profiling, options.execution_mode = True, module.ExecutionMode.ORT_PARALLEL
    with pytest.warns(ort.IgnoredOptionWarning) as caught:
        session = ort.InferenceSession(artifact, options, ["CUDAExecutionProvider", CPU])
    assert [str(warning.message) for warning in caught] == [
        "Berth runs on cpu and ignores enable_profiling, execution_mode, CUDAExecutionProvider"
    ]
    assert caught[0].filename == __file__
    assert_runs_two_layers(session)


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_values_and_bindings_behave_as_onnx_runtimes(module):
    session = module.InferenceSession(adding(1).SerializeToString(), providers=[CPU])
    x, y = np.zeros((2, 1, 4), np.float32)
    value = module.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type()) == ([1, 4], "tensor(float)")
    assert session.run(None, {"x": value})[0].tolist() == [[1, 2, 3, 4]]
    assert session.run_with_ort_values(["y"], {"x": value})[0].numpy().tolist() == [[1, 2, 3, 4]]

    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    value.update_inplace(x + 10)
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[11, 12, 13, 14]]

    binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    x[...] = 20
    session.run_with_iobinding(binding)
    assert y.tolist() == binding.get_outputs()[0].numpy().tolist() == [[21, 22, 23, 24]]


def test_a_missing_gpu_is_passed_over_only_for_a_listed_cpu():
    gpu = (GPU, {"device_id": 999})
    with pytest.warns(ort.IgnoredOptionWarning, match=GPU):
        session = ort.InferenceSession(two_layers(), providers=[gpu, CPU])
    assert session.get_providers() == [CPU]
    with pytest.raises(berth.DeviceError):
        ort.InferenceSession(two_layers(), providers=[gpu])


def test_a_provider_chooses_the_gpu(monkeypatch):
    monkeypatch.setattr(_providers, "_why_missing", lambda device: None)
    options = [{"device_id": "1", "migraphx_fp16_enable": "1"}, {}]
    assert _providers.choose_device([GPU, CPU], options) == (
        "hip:1",
        [f"{GPU}'s migraphx_fp16_enable"],
    )
    assert GPU in ort.get_available_providers()


def test_use_env_allocators_puts_the_weights_in_the_shared_allocator(artifact, monkeypatch):
    env = berth.Environment()
    monkeypatch.setattr(_allocators, "ENVIRONMENT", env)
    monkeypatch.setattr(_session, "ENVIRONMENT", env)
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    arena = ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    sessions = [ort.InferenceSession(artifact)]
    assert arena.stats().weight_bytes == 0

    options = ort.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    sessions += [ort.InferenceSession(artifact, options) for _ in range(2)]
    assert LAYERS_WEIGHT_BYTES <= arena.stats().weight_bytes < 2 * LAYERS_WEIGHT_BYTES
    sessions.clear()
    assert arena.stats().in_use_bytes == 0


def test_what_would_change_the_results_is_refused():
    with pytest.raises(berth.UnsupportedError, match="initializers"):
        ort.SessionOptions().add_initializer("w", None)
    with pytest.raises(berth.UnsupportedError, match="host memory"):
        ort.IOBinding().bind_input("x", "cuda", 0, np.float32, [1], 64)


def test_it_can_stand_in_for_the_package(artifact):
    script = """
        import sys, berth.ort
        sys.modules["onnxruntime"] = berth.ort
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        try:
            onnxruntime.InferenceSession(sys.argv[1]).run(None, {})
        except InvalidArgument as error:
            print(error)"""
    assert "lacks the input 'x'" in run_python(script, artifact)


def test_install_serves_libraries_whether_or_not_the_package_is_there(artifact):
    script = """
        import importlib.metadata, importlib.util, sys, berth.ort, numpy
        sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
        assert not importlib.util.find_spec("onnxruntime")
        berth.ort.install()
        import onnxruntime.quantization
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert importlib.util.find_spec("onnxruntime") and onnxruntime is berth.ort
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        session = onnxruntime.InferenceSession(sys.argv[1])
        print(session.get_modelmeta().graph_name, TypeHelper.get_io_numpy_type_map(session)["x"])"""
    assert run_python(script, artifact) == "two_layers <class 'numpy.float32'>\n"


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_what_libraries_rely_on_is_as_in_onnx_runtime(module, tmp_path):
    model = parse_model("g (float[n, k] x) => (float[n, k] y) { y = Neg(x) }")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path := tmp_path / "m.onnx")
    options = module.SessionOptions()
    options.intra_op_num_threads, options.execution_order = -1, module.ExecutionOrder.DEFAULT
    options.add_free_dimension_override_by_name("k", 3)
    options.add_free_dimension_override_by_name("absent", 1)
    session = module.InferenceSession(str(path), options, [CPU])
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == ["n", 3]
    assert isinstance(session.get_inputs()[0], module.NodeArg)
    assert isinstance(session.get_modelmeta(), module.ModelMetadata)
    assert (session._model_path, session._providers) == (str(path), [CPU])
    assert session._provider_options == {CPU: {}} and session.end_profiling() == ""
    assert CPU in [device.ep_name for device in module.get_ep_devices()]
    with pytest.raises(ValueError, match="'x'"):
        session.run(None, {})

    x, stop = np.ones((2, 3), np.float32), module.RunOptions()
    stop.terminate = True
    with pytest.raises(module.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run(None, {"x": x}, stop)

    value = module.OrtValue.from_dlpack(x)
    assert value.element_type() == onnx.TensorProto.FLOAT and value.data_ptr() == x.ctypes.data
    assert np.from_dlpack(value).tolist() == x.tolist()
    with pytest.raises(RuntimeError):
        value.update_inplace(x[0])
    binding = module.IOBinding(session)
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == (-x).tolist()


@pytest.mark.filterwarnings("ignore::berth.ort.IgnoredOptionWarning")
@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_a_run_on_another_thread_and_its_profile(module, tmp_path):
    options, answers = module.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = module.InferenceSession(adding(1).SerializeToString(), options, [CPU])
    for columns in (4, 5):
        feed = {"x": np.zeros((1, columns), np.float32)}
        session.run_async(["y"], feed, lambda *answer: answers.put(answer), columns)
        outputs, tag, error = answers.get(timeout=60)
        assert tag == columns and bool(error) == (columns == 5)
        assert [y.tolist() for y in outputs] == ([] if error else [[[1, 2, 3, 4]]])
    events = json.loads(Path(session.end_profiling()).read_text())
    assert any(event["name"] == "model_run" and event["dur"] >= 0 for event in events)
