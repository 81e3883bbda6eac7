import json
import os
import pickle
import platform
import random
import resource
import signal
import struct
import zipfile
from dataclasses import replace

import onnx
import pytest

import berth
from berth._runtime import files
from berth._runtime.artifact import writer
from support import handmade
from support.processes import in_forked_child, run_python
from support.small_models import (
    LAYERS_WEIGHT_BYTES,
    adding,
    amount_added,
    assert_runs_two_layers,
    two_layers,
)


def rewrite(path, change=None, compression=zipfile.ZIP_STORED):
    """Zips the members again, as a user's tool would, with a change to the manifest."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if change:
        members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | change)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def member_start(path, name):
    with zipfile.ZipFile(path) as archive:
        header = archive.getinfo(name).header_offset
    return header + 30 + sum(struct.unpack_from("<HH", path.read_bytes(), header + 26))


def test_it_is_a_plain_zip_file_with_aligned_weights(artifact):
    with zipfile.ZipFile(artifact) as archive:
        assert archive.testzip() is None
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        assert {"variant0.so", "variant1.so"} < set(archive.namelist())
        assert json.loads(archive.read("manifest.json"))["format_version"] == 2
    assert member_start(artifact, "weights.bin") % 64 == 0


def test_loading_and_pickling_keep_everything(program, artifact):
    for copy in (berth.load(artifact), pickle.loads(pickle.dumps(berth.load(artifact)))):
        assert copy.report() == program.report() == json.loads(json.dumps(copy.report()))
        original = artifact.read_bytes()
        copy.save(artifact)  # over the file that it is mapped from
        assert artifact.read_bytes() == original
        assert_runs_two_layers(berth.Session(copy))


def test_another_process_with_another_cache_writes_the_same_bytes(artifact, tmp_path):
    model, again = tmp_path / "model.onnx", tmp_path / "again.berth"
    model.write_bytes(two_layers().SerializeToString())
    script = """
        import sys, berth
        berth.compile(sys.argv[1], dims={"batch": [1, 2]}).save(sys.argv[2])
        print(*sys.modules)"""
    modules = run_python(script, model, again, BERTH_CACHE_DIR=str(tmp_path / "cache")).split()
    assert again.read_bytes() == artifact.read_bytes()
    assert not {"mlir", "llvmlite", "onnx"} & set(modules)


def test_running_one_loads_no_compiler(artifact):
    script = """
        import sys, berth
        berth.Session(sys.argv[1]).run(None, {"x": [[0] * 160]})
        print(*sys.modules, open("/proc/self/maps").read())"""
    loaded = run_python(script, artifact)
    assert not {"mlir", "llvmlite", "onnx", "ml_dtypes", "berth._compiler"} & set(loaded.split())
    assert "LLVM" not in loaded


@pytest.mark.parametrize(
    "name", ["manifest.json", "checksums.json", "variant1.so", "weights.bin", "program.bin"]
)
def test_one_wrong_bit_in_any_member(artifact, name):
    data = bytearray(artifact.read_bytes())
    data[member_start(artifact, name) + 100] ^= 1
    artifact.write_bytes(data)
    with pytest.raises(berth.ArtifactError, match=r"model\.berth is cut short or damaged"):
        berth.Session(artifact)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999])
def test_a_cut_file(artifact, share):
    artifact.write_bytes(artifact.read_bytes()[: int(artifact.stat().st_size * share)])
    with pytest.raises(berth.ArtifactError, match=r"model\.berth"):
        berth.Session(artifact)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "has format_version 3, but Berth .* reads versions up to 2"),
        ({"runtime_abi": 0}, "has runtime_abi 0"),
        ({"target": "gfx942"}, "manifest.json doesn't match its checksum"),
    ],
)
def test_an_edited_manifest(artifact, change, message):
    rewrite(artifact, change)
    with pytest.raises(berth.ArtifactError, match=message):
        berth.load(artifact)


def test_zipping_it_again_keeps_it_valid_unless_that_compresses(artifact):
    rewrite(artifact)
    assert_runs_two_layers(berth.Session(artifact.read_bytes()))
    rewrite(artifact, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(berth.ArtifactError, match="compressed"):
        berth.load(artifact)


def test_files_that_are_no_artifacts(tmp_path):
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "onnx").write_bytes(two_layers().SerializeToString())
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("data.pkl", "")
    messages = {
        "pointer": "Git LFS",
        "onnx": "not a Berth",
        "zip": "no manifest",
        "none": "No such",
    }
    for name, message in (messages | {"": "directory"}).items():
        with pytest.raises(berth.ArtifactError, match=message):
            berth.load(tmp_path / name)


def test_code_that_does_not_fit_is_not_loaded(program):
    abort_on_load = "__attribute__((constructor)) void start() { __builtin_trap(); }"
    too_new = handmade.program(abort_on_load, {}, [], count=1, features=("avx4096",))
    with pytest.raises(berth.ArtifactError, match="needs avx4096, which this CPU lacks"):
        berth.Session(too_new)
    with pytest.raises(berth.ArtifactError, match="can't run on the device sim"):
        berth.Session(program, device="sim")
    with pytest.raises(berth.ArtifactError, match="compiled for cpu, not gfx942"):
        berth.Session(program, target="gfx942")


def test_a_full_disk_leaves_the_old_file(program, artifact):
    def save_without_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(berth.ArtifactError, match=r"can't write .*model\.berth"):
            program.save(artifact)

    artifact.write_text("old")
    in_forked_child(save_without_room)
    assert [path.read_text() for path in artifact.parent.iterdir()] == ["old"]


def test_ctrl_c_while_saving_leaves_the_old_file(program, artifact, monkeypatch):
    monkeypatch.setattr(writer, "chunks", lambda _: signal.raise_signal(signal.SIGINT))
    artifact.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        program.save(artifact)
    assert [path.read_text() for path in artifact.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["", "missing/model.berth", "nul\0"])
def test_a_place_that_takes_no_file(program, tmp_path, name):
    with pytest.raises(berth.ArtifactError, match="can't write"):
        program.save(tmp_path / name)


def test_an_artifact_is_told_from_a_model_in_any_form(artifact):
    for form in (artifact, bytearray(artifact.read_bytes())):
        assert_runs_two_layers(berth.Session(form))
        with pytest.raises(berth.ModelError, match="is an artifact"):
            berth.compile(form)


def test_a_process_killed_while_saving_leaves_nothing_behind(program, artifact):
    if not (unnamed := files._open_unnamed(artifact.parent)):
        pytest.skip("this file system has no unnamed files")
    unnamed.close()

    def die_before_the_rename():
        os.fsync = lambda _: os._exit(0)
        program.save(artifact.with_name("other.berth"))

    in_forked_child(die_before_the_rename)
    assert list(artifact.parent.iterdir()) == [artifact]


def test_saving_where_there_are_no_unnamed_files(program, artifact, monkeypatch):
    monkeypatch.setattr(files, "_open_unnamed", lambda folder: None)
    artifact.write_bytes(b"old")
    program.save(artifact)
    assert list(artifact.parent.iterdir()) == [artifact]
    assert_runs_two_layers(berth.Session(artifact))


def test_saving_over_a_file_keeps_its_mode(program, artifact):
    artifact.chmod(0o600)
    program.save(artifact)
    assert artifact.stat().st_mode & 0o777 == 0o600


def test_the_limits_of_a_process_are_not_taken_for_damage(artifact, tmp_path):
    with open(large := tmp_path / "large.berth", "wb") as file:
        file.truncate(1 << 36)
    script = """
        import os, resource, sys, berth
        def attempt(action, path):
            try:
                action(path)
            except berth.Error as error:
                print(type(error).__name__, error)
        environment = berth.Environment()
        resource.setrlimit(resource.RLIMIT_AS, (1 << 35, 1 << 35))
        attempt(berth.load, sys.argv[2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        while (last := os.dup(1)) < 63:
            pass
        attempt(berth.load, sys.argv[1])
        os.close(last)
        print(berth.load(sys.argv[1]))
        attempt(lambda path: berth.Session(path, env=environment), sys.argv[1])"""
    memory, none_left, one_left, code = run_python(script, artifact, large).splitlines()
    assert memory.startswith("OutOfMemoryError") and "ulimit -v" in memory
    assert none_left.startswith("ArtifactError can't read") and "ulimit -n" in none_left
    assert one_left.startswith("<berth.Program")
    assert code.startswith("DeviceError") and "ulimit -n" in code


def mutated(data, choose):
    """Most changes fall in the headers and the directory, where no checksum stands guard."""
    marks = [at for at in range(len(data)) if data.startswith(b"PK", at)]
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 2, 8])):
        near = choose.choice(marks) + choose.randrange(120)
        at = choose.choice([near, near, choose.randrange(len(data) + 1)])
        count = choose.choice([1, 1, 2, 4, 8, 200])
        filler = choose.choice([choose.randbytes(count), b"\xff" * count, bytes(count)])
        removed = choose.choice([count] * 12 + [0, 2 * count, len(data)])
        data[at : at + removed] = filler
    return bytes(data)


def test_a_mutated_artifact_gives_the_right_result_or_an_error(tmp_path):
    berth.compile(adding(2), dims={"n": 1}).save(tmp_path / "model.berth")
    data, outcomes = (tmp_path / "model.berth").read_bytes(), set()
    for seed in range(int(os.environ.get("ARTIFACT_MUTATIONS", 300))):
        try:
            session = berth.Session(berth.load(mutated(data, random.Random(seed))), threads=1)
        except berth.ArtifactError:
            outcomes.add("refused")
        else:
            outcomes.add(amount_added(session))
    assert outcomes == {"refused", 2}


def test_the_models_metadata_is_kept(tmp_path):
    model = adding(1)
    model.producer_name = "a test"
    onnx.helper.set_model_props(model, {"alphabet": "a\nβ"})
    berth.compile(model, dims={"n": 1}).save(tmp_path / "model.berth")
    metadata = berth.Session(tmp_path / "model.berth").get_modelmeta()
    assert metadata == berth.Session(model, dims={"n": 1}).get_modelmeta()
    assert (metadata.producer_name, metadata.graph_name) == ("a test", "adding")
    assert metadata.custom_metadata_map == {"alphabet": "a\nβ"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names levels of x86-64")
def test_of_several_targets_the_best_that_fits_runs(tmp_path):
    targets = ["cpu:x86-64-v2", "cpu:aarch64", "cpu:x86-64-v3", "gfx942"]
    berth.compile(two_layers(), target=",".join(targets), dims={"batch": 2}).save(tmp_path / "a")
    program = berth.load(tmp_path / "a")
    assert program.targets == program.report()["targets"] == targets
    assert program.report(target="gfx942")["kernels"][0]["threads"] >= 64
    assert (tmp_path / "a").stat().st_size < 5 * LAYERS_WEIGHT_BYTES
    for options, chosen in [({}, 2), ({"target": targets[0]}, 0), ({"device": "SIM"}, 3)]:
        with berth.Session(program, **options) as session:
            assert session.target == targets[chosen]
            assert_runs_two_layers(session)

    oldest, arm, newer, _ = program._bundles
    ((variant, code),) = newer.variants
    too_new = replace(code, cpu_features=(*code.cpu_features, "avx4096"))
    newer = replace(newer, variants=((variant, too_new),))
    assert berth.Session(berth.Program(newer, arm, oldest)).target == targets[0]
    with pytest.raises(berth.ArtifactError, match="compiled for aarch64, but this machine"):
        berth.Session(berth.Program(newer, arm))
