import json
import os
import pickle
import resource
import signal
import struct
import zipfile

import pytest

import berth
from berth._runtime import artifact as artifact_format
from berth._runtime import files
from support import handmade
from support.processes import in_forked_child, run_python
from support.small_models import assert_runs_two_layers, two_layers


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


@pytest.mark.parametrize("name", ["manifest.json", "checksums.json", "variant1.so", "weights.bin"])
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
    monkeypatch.setattr(artifact_format, "chunks", lambda _: signal.raise_signal(signal.SIGINT))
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
