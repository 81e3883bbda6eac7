"""What the commands read and write, and how they fare on a host that lacks something."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import xxhash

import berth
from berth._native import StaleBuild
from berth.tools import opt
from support.graphs import parse_model

A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture(scope="module")
def two_outputs(tmp_path_factory):
    graph = """g (float[2] a, float[2] b) => (float[2] less, float[2] "to/sum") {
        less = Sub(a, b)
        "to/sum" = Add(a, b)
    }"""
    path = tmp_path_factory.mktemp("files") / "m.berth"
    berth.compile(parse_model(graph)).save(path)
    return path


@pytest.fixture
def run(berth_command, two_outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: berth_command("run", two_outputs, *flags.split())


def test_each_output_file_holds_what_its_name_says(run, berth_command, artifact_path):
    np.savez("in.npz", a=A, b=B)
    assert run("--inputs in.npz -o o.json").status == run("--inputs in.npz -o out/").status == 0
    assert json.loads(Path("o.json").read_text()) == {"less": [4, 5], "to/sum": [6, 9]}
    assert {path.name: np.load(path).tolist() for path in Path("out").iterdir()} == {
        "less.npy": [4, 5],
        "to%2Fsum.npy": [6, 9],
    }
    assert "has 2 outputs" in run("-o o.npy").err
    assert berth_command("run", artifact_path, "-o", "o.npy").status == 0
    assert np.load("o.npy").shape[1:] == (6, 8)


def test_an_artifact_goes_into_a_folder(berth_command, model_path, tmp_path):
    berth_command("compile", model_path, "--dim", "batch=1", "-o", f"{tmp_path}/out/")
    assert berth.load(tmp_path / "out" / "encoder.berth").target == "cpu"


@pytest.mark.parametrize(
    "flags",
    [
        "--inputs unnamed",
        "--inputs unnamed/input_1.pb --inputs unnamed/input_0.pb",
        "--inputs named",
        "--inputs b.npy --inputs a.npy",
        "--inputs in_order.npz",
    ],
)
def test_inputs_go_by_name_or_else_by_number(run, flags):
    for folder, tensors in {"unnamed": [(A, ""), (B, "")], "named": [(B, "b"), (A, "a")]}.items():
        Path(folder).mkdir()
        for number, tensor in enumerate(tensors):
            onnx.save_tensor(onnx.numpy_helper.from_array(*tensor), f"{folder}/input_{number}.pb")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("in_order.npz", A, B)
    assert run(f"{flags} -o o.npz").status == 0
    assert np.load("o.npz")["less"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"(2,)", b"(2,\0"), (b"{'", b"{{"), (b"(2,), }" + 14 * b" ", b"(%d,), }" % 10**14)],
)
def test_a_damaged_header(run, good, bad):
    np.save("a.npy", A)
    Path("a.npy").write_bytes(Path("a.npy").read_bytes().replace(good, bad))
    Path("input_0.pb").write_bytes(bad)
    for name in ("a.npy", "input_0.pb"):
        outcome = run(f"--inputs {name}")
        assert outcome.status == 1 and name in outcome.err and "damaged" in outcome.err


def test_a_name_cannot_steer_the_terminal_from_an_error(berth_command, tmp_path):
    model = parse_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].op_type = "Odd\x1b[2J"
    onnx.save(model, tmp_path / "m.onnx")
    outcome = berth_command("run", tmp_path / "m.onnx")
    assert outcome.status == 1 and r"Odd\x1b[2J" in outcome.err and "\x1b" not in outcome.err


def test_a_host_with_only_the_runtimes_libraries(two_outputs, model_path, tmp_path):
    for package in (np, xxhash, berth):
        folder = Path(package.__file__).parent
        (tmp_path / folder.name).symlink_to(folder)
    script = f"""import sys; sys.path.append({str(tmp_path)!r})
import berth._native; berth._native.__path__[:] = {list(berth._native.__path__)}
from berth.tools.cli import main; sys.exit(main())"""

    def command(*arguments):
        words = [sys.executable, "-I", "-S", "-c", script, *arguments]
        return subprocess.run(words, capture_output=True, text=True)

    assert "Outputs on cpu" in command("run", two_outputs).stdout
    doctor = command("doctor")
    assert doctor.returncode == 0 and "BROKEN" not in doctor.stdout
    refusal = command("run", model_path).stderr
    assert "lacks llvmlite, mlir" in refusal and "`pip install .`" in refusal


def test_berth_opt_reports_a_stale_library(monkeypatch, capsys):
    def stale(name):
        raise StaleBuild(f"{name} is stale")

    monkeypatch.setattr(opt, "check_library", stale)
    assert opt.main(["--cse"]) == 1
    assert capsys.readouterr().err == "berth-opt: error: dialect is stale\n"
