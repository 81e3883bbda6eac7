import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import berth
import berth.ort as ort
from berth.ort import _allocators, _providers, _session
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
