import errno
import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import berth
from berth._compiler import client, source, toolchain
from berth._compiler.cache import Cache, cache_limit, entry_name
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._sizes import Regime
from support.processes import in_forked_child
from support.small_models import adding, amount_added, assert_runs_two_layers, two_layers


def save_external(model, path):
    path.with_name("weights").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def open_and_add(model, **options):
    with berth.Session(model, **options) as session:
        return amount_added(session)


def test_a_second_session_needs_no_worker(empty_cache, monkeypatch):
    assert open_and_add(adding(1)) == 1
    monkeypatch.delattr(client, "ask")
    assert open_and_add(adding(1)) == 1


def test_the_key_has_the_weights_the_target_and_berth_itself(compiles, monkeypatch):
    assert [open_and_add(adding(amount)) for amount in (1, 2, 1)] == [1, 2, 1]
    assert len(compiles) == 2
    open_and_add(adding(1), target="gfx942", device="sim")
    monkeypatch.setattr(toolchain, "_installation", lambda: "the next version")
    open_and_add(adding(1))
    assert len(compiles) == 4


def test_an_edit_to_the_source_is_another_installation(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "PACKAGE", tmp_path)
    hashes = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "module.py").write_text(text)
        hashes.add(toolchain._installation.__wrapped__())
    assert len(hashes) == 2


def test_the_key_has_the_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    assert [open_and_add(save_external(adding(amount), path)) for amount in (1, 2)] == [1, 2]


@pytest.mark.parametrize("kind", ["model", "variant", "weight"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"\1" + data[1:]])
def test_a_damaged_entry_is_made_again(empty_cache, kind, damage):
    open_and_add(adding(1))
    (entry,) = empty_cache.glob(f"*.{kind}")
    damaged = damage(entry.read_bytes())
    entry.write_bytes(damaged)
    assert open_and_add(adding(1)) == 1
    assert entry.read_bytes() != damaged


def test_a_model_larger_than_the_cache_runs(empty_cache, monkeypatch):
    monkeypatch.setenv("BERTH_CACHE_MAX_BYTES", "50000")
    with berth.Session(two_layers()) as session:
        assert_runs_two_layers(session, 1)
        assert Cache(empty_cache).size() <= 50_000
        shutil.rmtree(empty_cache)
        assert_runs_two_layers(session, 2)


def test_the_entries_used_longest_ago_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_CACHE_MAX_BYTES", "3800")
    cache, names = Cache(tmp_path), [entry_name("variant", number) for number in range(4)]
    (tmp_path / "notes.txt").write_bytes(bytes(10_000))
    (tmp_path / f".{'0' * 16}.partial").write_bytes(bytes(100))  # as a kill leaves it
    for name in names[:3]:
        cache.put(name, bytes(1000))
    for age, path in enumerate(
        [*sorted(tmp_path.glob("*.[tp]*")), *map(tmp_path.joinpath, names[:3])]
    ):
        os.utime(path, (age, age))
    assert cache.get(names[0]) == bytes(1000)
    cache.put(names[3], bytes(1000))
    assert set(os.listdir(tmp_path)) == {"notes.txt", names[0], *names[2:]}


def test_a_cache_that_cannot_be_written_is_done_without(empty_cache):
    empty_cache.write_text("a file is in the way")
    assert open_and_add(adding(3)) == 3


def test_a_home_that_cannot_be_entered(tmp_path, monkeypatch):
    def refuse(*arguments, **options):  # as for any user but root
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", refuse)
        patch.setattr(os, "mkdir", refuse)
        assert not Cache(tmp_path / ".cache").is_writable()


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("10G", 10 << 30), ("1.5 GiB", 3 << 29), ("500MB", 500 * 10**6), ("64", 64)],
)
def test_spellings_of_the_limit(monkeypatch, text, nbytes):
    monkeypatch.setenv("BERTH_CACHE_MAX_BYTES", text)
    assert cache_limit() == nbytes


def test_no_room_anywhere(empty_cache):
    def compile_without_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, 90_000))
        with pytest.raises(berth.ArtifactError, match="can't write the packed weights"):
            berth.compile(two_layers(1))
        assert open_and_add(adding(1)) == 1

    in_forked_child(compile_without_room)
    assert not list(empty_cache.glob("*.partial"))


def test_processes_fill_one_cache_at_once(empty_cache):
    with ThreadPoolExecutor(2) as threads:  # each compiles in a process of its own
        for session in threads.map(berth.Session, [two_layers(2)] * 2):
            assert_runs_two_layers(session)
    assert_runs_two_layers(berth.Session(two_layers(2)))


@pytest.fixture(params=["kept in memory", "kept open"])
def is_small(request, monkeypatch):
    if request.param == "kept open":
        monkeypatch.setattr(source, "_KEEP_UP_TO_BYTES", 0)
    return request.param == "kept in memory"


def compile_and_add(compiler, count):
    """The amount that the variant for this many rows adds."""
    built = compiler.build(Regime({"x": (count, 4)}), {})
    (weight,) = built.weights.values()
    return weight.data.view("float32")[0]


def test_a_model_file_that_is_replaced_or_deleted(empty_cache, tmp_path, is_small):
    path = tmp_path / "model.onnx"
    onnx.save(adding(1), path)
    compiler = ModelCompiler(path, "cpu")
    ModelCompiler(adding(9), "cpu")  # the worker moves on to another model
    path.unlink()
    assert compile_and_add(compiler, 1) == 1
    onnx.save(adding(2), path)
    assert compile_and_add(compiler, 2) == 1


@pytest.mark.parametrize("amount", [1, 2], ids=["an equal copy", "another model"])
def test_a_model_file_that_is_replaced_during_a_compile(empty_cache, tmp_path, is_small, amount):
    def replace(step):
        if step == "import":
            onnx.save(adding(amount), tmp_path / "new")
            os.replace(tmp_path / "new", path)

    path = tmp_path / "model.onnx"
    onnx.save(adding(1), path)
    assert compile_and_add(ModelCompiler(path, "cpu", CompileOptions(progress=replace)), 1) == 1


def test_a_model_file_that_is_overwritten(empty_cache, tmp_path, is_small):
    path = tmp_path / "model.onnx"
    onnx.save(adding(1), path)
    compiler = ModelCompiler(path, "cpu")
    with berth.Session(compiler, dims={"n": 1}) as session:
        onnx.save(adding(2), path)
        if is_small:
            assert compile_and_add(compiler, 2) == 1
        else:
            with pytest.raises(berth.ModelError, match="has changed since"):
                compile_and_add(compiler, 2)
        assert amount_added(session, 1) == 1


def test_external_data_that_changes_or_goes(empty_cache, tmp_path):
    path, data = save_external(adding(1), tmp_path / "model.onnx"), tmp_path / "weights"
    compiler = ModelCompiler(path, "cpu")
    with berth.Session(compiler, dims={"n": 1}) as session:
        for change in (lambda: data.write_bytes(bytes(16)), data.unlink):
            change()
            with pytest.raises(berth.ModelError, match="weights has changed since"):
                compile_and_add(compiler, 2)
            assert amount_added(session, 1) == 1
    with pytest.raises(berth.ModelError, match=r"weights.* is missing"):
        berth.Session(path)


def test_a_files_hash_depends_on_its_bytes_and_not_on_its_holes(tmp_path):
    def digest(position, size, dense):
        with open(tmp_path / "data", "wb") as file:
            file.write(bytes(size if dense else 0))
            file.truncate(size)
            file.seek(position)
            file.write(b"x")
        return source.WatchedFile(tmp_path / "data").digest

    mib = 1 << 20
    assert digest(2 * mib + 5, 4 * mib, dense=True) == digest(2 * mib + 5, 4 * mib, dense=False)
    others = [(2 * mib + 5, 4 * mib), (mib + 5, 4 * mib), (mib + 5, 5 * mib), (2**35, 2**36)]
    assert len({digest(*other, dense=False) for other in others}) == 4
