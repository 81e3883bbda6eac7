"""What works with only the runtime wheel's files and dependencies, and what it says of the rest."""

import platform
from pathlib import Path

import onnx
import pytest

import berth
from support.runtime_only import RuntimeOnly
from support.small_models import two_layers


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime_only")
    onnx.save(two_layers(), folder / "model.onnx")
    berth.compile(two_layers()).save(folder / "model.berth")
    return folder


@pytest.fixture(scope="module")
def runtime(folder):
    return RuntimeOnly(folder / "site")


@pytest.mark.parametrize("command", [["run"], ["inspect"], ["bench", "--runs", "1"]])
def test_commands_take_artifacts(runtime, folder, command):
    status, said = runtime.berth(*command, folder / "model.berth")
    assert status == 0, said


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is for x86-64")
def test_an_artifact_of_format_1_runs(runtime):
    status, said = runtime.berth("run", Path(__file__).with_name("data") / "version-1.berth")
    assert status == 0 and "[3, 16]" in said, said


def test_the_doctor_finds_nothing_broken(runtime):
    status, said = runtime.berth("doctor")
    assert status == 0 and "BROKEN" not in said, said


@pytest.mark.parametrize("command", ["compile", "run", "verify", "inspect"])
def test_a_model_gets_advice_on_what_to_install(runtime, folder, command):
    output = ["-o", folder / "out.berth"] * (command == "compile")
    status, said = runtime.berth(command, folder / "model.onnx", *output)
    assert status == 1 and "pip install" in said and "Traceback" not in said, said


def test_libraries_can_use_it_as_onnx_runtime(runtime, folder):
    script = f"""import berth.ort; berth.ort.install(); import onnxruntime
print(onnxruntime.InferenceSession({str(folder / "model.berth")!r}).get_inputs()[0].name)"""
    assert runtime.python("-c", script) == (0, "x\n")
