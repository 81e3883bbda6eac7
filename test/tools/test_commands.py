import json
import os
import pty
import re
import subprocess
import sys
import zipfile
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest

import berth
from berth._targets import check_target
from berth.tools._cli.arguments import named_range, named_sizes
from support.graphs import assert_close, parse_model, run_onnxruntime

IDS = np.arange(18).reshape(3, 6) % 5


@pytest.mark.parametrize(
    "text",
    [
        *("ids=1x128", "ids=1,128", "ids=[1, 128]", "ids=(1,128,)", "ids=1X128", "ids=1*128"),
        *(" ids = 1 x 128 ", "ids=1 128", "ids={1;128}", "ids='1x128'", "ids:1x128"),
        "ids=1\N{NO-BREAK SPACE}\N{MULTIPLICATION SIGN}\N{NO-BREAK SPACE}128\r",
    ],
)
def test_spellings_of_a_shape(text):
    assert named_sizes(text) == ("ids", (1, 128))


def test_spellings_of_a_range():
    assert named_range("s=1..512") == ("s", berth.Dim(1, 512))
    assert named_range("x[0] = 0 .. @ 8") == ("x[0]", berth.Dim(0, None, 8))
    assert named_range("s=..9@4") == ("s", berth.Dim(1, 9, 4))
    assert named_range("s=512") is named_range("1..2") is named_range("s=1..2..3") is None


def test_odd_names_and_ranks():
    assert named_sizes("input:0=4") == ("input:0", (4,))
    assert named_sizes("a=b=0x2") == ("a=b", (0, 2))
    assert named_sizes("past + sequence=7") == ("past + sequence", (7,))
    assert named_sizes("scalar=[]") == ("scalar", ())


@pytest.mark.parametrize(
    "text", ["1x128", "=1", "x=", "x=1x", "x=1,,2", "x=-1x4", "x=1.5", "x=1,024", "x=[1,2", "x=1e3"]
)
def test_what_is_not_a_shape(text):
    assert named_sizes(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "GFX942",
        "gfx942:xnack-",
        "amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-",
        "mi300x",
        "AMD Instinct MI325X",
    ],
)
def test_spellings_of_a_target(text):
    assert check_target(text) == "gfx942"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "required"),
        ("comple", 2, "did you mean 'compile'?"),
        ("compile MODEL", 2, "-o"),
        ("compile MODEL -o OUT --shape ids=1xN", 2, "can't read 'ids=1xN'"),
        ("compile MODEL -o OUT --shape ids=1x6 --shape ids=2x6", 2, "two shapes"),
        ("compile MODEL -o OUT --dim batch=8..2", 2, "min <= typical <= max"),
        ("compile MODEL -o OUT --dim batch=1..2 --dim batch=4", 2, "has a range"),
        ("run MODEL --at batch=1,2", 2, "sequence=37"),
        ("run MODEL --dim batch=1..4 --at batch=5", 1, "compiled for 1 to 4"),
        ("run ARTIFACT --dim batch=1..4", 1, "not a range"),
        ("run ARTIFACT --precision bf16", 1, "compiled already"),
        ("compile MODEL -o OUT --from-pass bufferize", 1, "only an .mlir file"),
        ("run MODEL --threads 0", 2, "at least 1"),
        ("verify MODEL --rtol nan", 2, "not a number"),
        ("compile MODEL -o OUT --dim bach=1", 1, "did you mean 'batch'?"),
        ("compile MODEL -o OUT --shape id=1x6", 1, "did you mean 'ids'?"),
        ("compile MODEL -o OUT --shape ids=1x7", 1, "the model takes [batch, 6]"),
        ("compile MODEL -o OUT --target gfx924", 1, "did you mean 'gfx942'?"),
        ("compile MODEL -o OUT --dim batch=1 --disable-pass elide", 1, "elide-copies"),
        ("compile MODEL -o OUT --target gfx1010", 1, "compile for the GPU gfx1010. The targets"),
        ("compile MODEL -o other.onnx", 1, "writes no .onnx file; end the name in .berth"),
        ("run MODEL -o out.csv", 1, "end the name in .npz or .npy or .json"),
        ("inspect ARTIFACT --html page.png", 1, "as in page.html"),
        ("compile MODEL -o MODEL", 1, "one of this command's inputs"),
        ("compile MODEL -o missing/out.berth", 1, "there is no folder missing"),
        ("compile missing.onnx -o OUT", 1, "missing.onnx"),
        ("compile ARTIFACT -o OUT", 1, "needs the ONNX model"),
        ("verify ARTIFACT", 1, "needs the ONNX model"),
        ("bench ARTIFACT --against onnxruntime", 1, "needs the ONNX model"),
        ("run MODEL --dim batch=1,3", 1, "one size"),
        ("run ARTIFACT --dim batch=2", 1, "no variant of these sizes"),
        ("run ARTIFACT --target gfx942", 1, "compiled for cpu"),
        ("run ARTIFACT --device gpu", 1, "unknown device"),
        ("run ARTIFACT --inputs missing.npz", 1, "can't read missing.npz"),
        ("run ARTIFACT --inputs MODEL", 1, "is not an .npz file"),
    ],
)
def test_bad_usage_and_input(
    berth_command, model_path, artifact_path, tmp_path, arguments, status, message
):
    paths = {"MODEL": model_path, "ARTIFACT": artifact_path, "OUT": tmp_path / "out.berth"}
    outcome = berth_command(*(paths.get(word, word) for word in arguments.split()))
    assert outcome.status == status
    assert message in outcome.err
    assert "Traceback" not in outcome.err and not paths["OUT"].exists()


@pytest.mark.parametrize("command", ["compile", "run", "verify", "bench", "inspect"])
def test_help_has_examples(berth_command, command):
    assert f"examples:\n  berth {command} " in berth_command(command, "--help").out


def test_version(berth_command):
    assert berth_command("--version") == (0, f"berth {berth.__version__}\n", "")


@pytest.mark.parametrize("save", [lambda f: np.savez(f, ids=IDS), lambda f: np.save(f, IDS)])
def test_run_writes_the_outputs(berth_command, model_path, artifact_path, tmp_path, save):
    with open(tmp_path / "in", "wb") as file:
        save(file)
    outcome = berth_command(
        "run", artifact_path, "--inputs", tmp_path / "in", "-o", tmp_path / "out"
    )
    assert (outcome.status, outcome.err) == (0, "")
    (expected,) = run_onnxruntime(onnx.load(model_path), {"ids": IDS})
    assert_close(np.load(tmp_path / "out")["y"], expected)


def test_made_up_inputs_are_seeded_and_in_range(berth_command, artifact_path, tmp_path):
    def outputs(*flags):
        assert berth_command("run", artifact_path, "-o", tmp_path / "out.npz", *flags).status == 0
        return np.load(tmp_path / "out.npz")["y"]

    assert outputs().shape == (3, 6, 8) and outputs("--dim", "batch=1").shape == (1, 6, 8)
    assert np.array_equal(outputs(), outputs())
    assert not np.array_equal(outputs(), outputs("--seed", 1))


def test_open_sizes_get_usual_values_and_a_note(berth_command, tmp_path):
    graph = """g (bfloat16[n, "past + n", ?] file, bool flag) => (bfloat16[?, ?, ?] y, bool z) {
        y = Identity(file)
        z = Not(flag)
    }"""
    onnx.save(parse_model(graph), tmp_path / "m.onnx")
    outcome = berth_command("run", tmp_path / "m.onnx", "--dim", "past=2")
    assert "--dim n=1 --shape file=1x3x32" in outcome.err and "[1, 3, 32]" in outcome.out

    # NumPy's files have no name for this type.
    x = np.arange(96).reshape(1, 3, 32).astype(ml_dtypes.bfloat16)
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        for name, array in {"file": x, "flag": np.array(True)}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    flags = "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    assert berth_command("run", tmp_path / "m.onnx", *flags).status == 0
    assert np.load(tmp_path / "out.npz")["y"].tobytes() == x.tobytes()


def test_a_shape_operand_is_not_made_up(berth_command, tmp_path):
    graph = "g (float[6] x, int64[1] to) => (float[?, ?] y) { y = Unsqueeze(x, to) }"
    onnx.save(parse_model(graph), tmp_path / "m.onnx")
    outcome = berth_command("run", tmp_path / "m.onnx")
    assert (
        outcome.status == 1 and "'to' decides a shape" in outcome.err and "--inputs" in outcome.err
    )


def test_made_up_sizes_that_do_not_fit_ask_for_inputs(berth_command, tmp_path):
    graph = "g (float[1009] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }"
    onnx.save(parse_model(graph), tmp_path / "m.onnx")
    outcome = berth_command("run", tmp_path / "m.onnx")
    assert outcome.status == 1 and "give --inputs" in outcome.err


def test_inspect(berth_command, artifact_path):
    report = json.loads(berth_command("inspect", artifact_path, "--json").out)
    assert report == berth.load(artifact_path).report()
    tables = berth_command("inspect", artifact_path).out
    for text in ("'ids' [1, 6]", "[3, 6, 8]", "Tanh_2", f"{report['memory']['weight_bytes']:,}"):
        assert text in tables
    chosen = json.loads(berth_command("inspect", artifact_path, "--json", "--dim", "batch=1").out)
    assert chosen["variants"] == report["variants"][:1]


def test_one_artifact_is_run_and_inspected_at_any_size(berth_command, model_path, tmp_path):
    flags = "--dim", "batch=1..64@4", "-o", (artifact := tmp_path / "m.berth")
    assert "at batch=4" in berth_command("compile", model_path, *flags).out
    for flags, batch in {
        "": 4,
        "--dim batch=9": 9,
        "--at ids:0=7": 7,
        "--shape ids=5x6": 5,
    }.items():
        assert f"[{batch}, 6, 8]" in berth_command("run", artifact, *flags.split()).out
    assert "compiled for 1 to 64" in berth_command("run", artifact, "--dim", "batch=65").err
    report = json.loads(berth_command("inspect", artifact, "--at", "batch=9", "--json").out)
    assert report == berth.load(artifact).report(dims={"batch": 9})
    tables = berth_command("inspect", artifact, "--at", "batch=9").out
    assert re.search(r"batch +batch +1\.\.64 +4 +9\n", tables) and "[batch, 6, 8]" in tables

    flags = "--dim", "batch=1..64@4", "--at", "batch=11"
    assert berth_command("verify", model_path, *flags).status == 0
    bench = json.loads(berth_command("bench", model_path, *flags, "--runs", 1, "--json").out)
    assert bench["inputs"] == {"ids": [11, 6]}


def test_inspect_names_guards_and_pins(berth_command, tmp_path):
    graph = """g (float[n, n] a, float[rows, 2] b) => (float d, float[3, 2] head) {
        [determinant] d = Det(a)
        [first_rows] head = Gather(b, three)
    }"""
    onnx.save(parse_model(graph, three=np.int64([0, 1, 2])), tmp_path / "m.onnx")
    tables = berth_command("inspect", tmp_path / "m.onnx", "--dim", "n=2..@3").out
    assert re.search(r"Pinned dimensions\n.*\n.*\nn +determinant", tables)
    assert re.search(r"rows >= 3 +first_rows +error", tables)


def test_compile_for_a_gpu_and_dump_the_ir(berth_command, model_path, tmp_path):
    flags = "--target", "gfx942", "--shape", "ids=[1, 6]", "--disable-pass", "elide-copies"
    artifact = tmp_path / "m.berth"
    assert (
        berth_command("compile", model_path, *flags, "--dump-ir", tmp_path, "-o", artifact).status
        == 0
    )
    stages = {path.stem.partition("-")[2] for path in tmp_path.glob("*.mlir")}
    assert "plan-memory" in stages and "elide-copies" not in stages
    assert "VGPRs" in berth_command("inspect", artifact).out
    assert "Outputs on sim" in berth_command("run", artifact, "--device", "sim").out


def test_bench(berth_command, model_path):
    flags = "--dim", "batch=3", "--against", "onnxruntime", "--threads", 1
    report = json.loads(berth_command("bench", model_path, *flags, "--runs", 7, "--json").out)
    latency, peer = report["latency_ms"], report["onnxruntime"]
    assert report["runs"] == 7
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"]
    assert peer["ratio"] == latency["p50"] / peer["latency_ms"]["p50"]
    product = next(kernel for kernel in report["kernels"] if "MatMul_3" in kernel["nodes"])
    assert product["gflops"] * product["ms"] * 1e6 == pytest.approx(2 * 18 * 32 * 8, rel=0.1)
    tables = berth_command("bench", model_path, *flags, "--seconds", 0).out
    assert "GFLOP/s" in tables and "ONNX Runtime's time" in tables


def test_bench_counts_every_trip_of_a_loop(berth_command, tmp_path):
    graph = """g (float[3] x) => (float[3] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c)
            w = Add(v, x)
        }>
    }"""
    onnx.save(parse_model(graph, trips=np.array(7)), path := tmp_path / "m.onnx")
    report = json.loads(berth_command("bench", path, "--runs", 5, "--json").out)
    assert max(kernel["launches"] for kernel in report["kernels"]) == 7


def test_doctor_says_what_is_wrong(berth_command, monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    outcome = berth_command("doctor")
    assert outcome.status == 0 and "right result" in outcome.out and "set ROCM_PATH" in outcome.out

    command = [sys.executable, "-c", "from berth.tools.cli import main; exit(main(['doctor']))"]
    broken = os.environ | {"BERTH_LINKER": str(tmp_path / "no-linker")}
    result = subprocess.run(command, env=broken, capture_output=True, text=True)
    assert result.returncode == 1 and "BROKEN" in result.stdout and "no-linker" in result.stdout


def test_progress_shows_on_a_terminal(model_path, tmp_path):
    script = "import sys; from berth.tools.cli import main; exit(main(sys.argv[1:]))"
    arguments = ["compile", model_path, "--dim", "batch=1", "-o", tmp_path / "m.berth"]
    screen, terminal = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=terminal, env=environment
    ):
        os.close(terminal)
        with open(screen, "rb", buffering=0) as file, suppress(OSError):
            while chunk := file.read(4096):
                shown += chunk
    assert b"Compiling encoder.onnx" in shown
