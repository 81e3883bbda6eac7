import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import berth
from support.c_runs import run_in_c
from support.graphs import parse_model
from support.small_models import picking_rows

IS_X86 = platform.machine() == "x86_64"
OLD_ARTIFACT = Path(__file__).parents[1] / "runtime/data/version-1.berth"


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=3000)
    return result.returncode, (result.stdout + result.stderr).strip()


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    model, path = picking_rows(), tmp_path_factory.mktemp("c") / "model.berth"
    onnx.helper.set_model_props(model, {"alphabet": "abc"})
    target = "cpu:x86-64-v2,cpu:x86-64-v4" if IS_X86 else "cpu"
    berth.compile(model, target=target, dims={"n": berth.Dim(0, 100, 5)}).save(path)
    return path


@pytest.fixture(scope="module")
def api_test(build_c):
    return build_c("test/c/api.c")


@pytest.fixture(scope="module")
def example(build_c):
    return build_c("examples/run.c")


def test_the_api_from_c(api_test, artifact):
    assert run(api_test, artifact) == (0, berth.Session(artifact).target)


@pytest.mark.skipif(not IS_X86 or not shutil.which("qemu-x86_64"), reason="it needs qemu-user")
@pytest.mark.skipif("SANITIZE" in os.environ, reason="the sanitizers don't run under qemu")
def test_an_older_cpu_gets_the_older_target_or_an_error(api_test, example, artifact, tmp_path):
    haswell = ["qemu-x86_64", "-cpu", "Haswell,check=off"]
    assert run(*haswell, api_test, artifact) == (0, "cpu:x86-64-v2")
    berth.Program(berth.load(artifact)._bundles[1]).save(tmp_path / "v4.berth")
    status, said = run(*haswell, example, tmp_path / "v4.berth")
    assert status == 1
    assert re.match("error: the program needs avx512f.*, which this CPU lacks", said)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    model = parse_model(
        """g (int64[batch, new] ids, float[batch, old] past, float[batch] h)
            => (float[batch] sums, float[batch, total] present, float[batch] next,
                float[batch] seen) {
            picked = Gather(table, ids)
            present = Concat<axis = 1>(past, picked)
            sums = ReduceSum<keepdims = 0>(present, last)
            next = Add(h, sums)
            seen = Identity(h)
        }""",
        table=np.arange(10, dtype=np.float32),
        last=[1],
    )
    program = berth.compile(model)
    assert program._bundle.variants[0][0].growths
    program.save(path := tmp_path_factory.mktemp("c") / "stateful.berth")
    return path


def test_states_from_c(build_c, stateful):
    assert run(build_c("test/c/state.c"), stateful) == (0, "")


def test_the_example(example, artifact):
    assert run(example, artifact) == (0, "y [5, 16]")


@pytest.mark.skipif(not IS_X86, reason="its code is for x86-64")
def test_an_artifact_of_format_1_runs_once_python_has_converted_it(example, tmp_path):
    assert "convert it there, with berth.load(path).save(path)" in run(example, OLD_ARTIFACT)[1]
    berth.load(OLD_ARTIFACT).save(tmp_path / "new.berth")
    assert run(example, tmp_path / "new.berth") == (0, "y [1, 16]")
    berth.load(OLD_ARTIFACT.with_stem("version-1-gfx942")).save(tmp_path / "gpu.berth")
    assert "is for gfx942, but the C library runs only" in run(example, tmp_path / "gpu.berth")[1]


@pytest.mark.parametrize("fixture", ["artifact", "stateful"])
def test_mutated_artifacts(build_c, fixture, request):
    artifact = request.getfixturevalue(fixture)
    mutate = build_c("test/c/mutate.c", "test/c/checksum.cpp", "native/runtime/Checksum.cpp")
    status, said = run(mutate, artifact, os.environ.get("ARTIFACT_MUTATIONS", "2000"))
    print(said)
    assert status == 0
    assert all(int(count) > 50 for count in re.findall(r"\d+", said))


def test_random_ops_draw_what_they_draw_in_python(build_c, tmp_path):
    model = parse_model("g () => (float[9] y) { y = RandomNormal<shape = [9]>() }")
    berth.compile(model).save(path := tmp_path / "noise.berth")
    assert run(build_c("test/c/run_files.c"), path, os.devnull, tmp_path / "y") == (0, "")
    (expected,) = berth.Session(path, seed=7).run(None, {})
    assert (tmp_path / "y").read_bytes().endswith(expected.tobytes())


def test_a_flag_chooses_its_variant(build_c):
    model = parse_model(
        """g (float[n] x, bool twice) => (float[?] y) {
            y = If (twice) <
                then_branch = yes () => (float[?] both) { both = Concat <axis = 0> (x, x) },
                else_branch = no () => (float[?] negated) { negated = Neg (x) }>
        }"""
    )
    runner, program = [build_c("test/c/run_files.c")], berth.compile(model)
    for twice, expected in ((False, [-1, -2]), (True, [1, 2, 1, 2])):
        (y,) = run_in_c(runner, program, {"x": np.float32([1, 2]), "twice": np.array(twice)})
        assert y.tolist() == expected


def test_loops_and_sizes_that_depend_on_data(build_c):
    model = parse_model(
        """g (float[n] x, int64 trips) => (float[k] y) {
            keep = Cast<to=9>(x)
            kept = Compress(x, keep)
            y = Loop(trips, , kept) <body = b (int64 i, bool c, float[j] v)
                => (bool d, float[l] w) {
                d = Identity(c)
                w = Concat<axis=0>(v, v)
            }>
        }"""
    )
    runner, program = [build_c("test/c/run_files.c")], berth.compile(model)
    for x, trips, expected in (([3, 0, 5], 9, [3, 5] * 512), ([0], 2, []), ([7], 0, [7])):
        (y,) = run_in_c(runner, program, {"x": np.float32(x), "trips": np.array(trips)})
        assert y.tolist() == expected
