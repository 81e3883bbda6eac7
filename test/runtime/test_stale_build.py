import shutil
from pathlib import Path

import pytest

import berth
from berth import _native
from berth._native import stamp

check_library = _native.check_library.__wrapped__


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A copy of the native files, as an install outside a checkout has them."""
    for name in ("dialect", "runtime"):
        for file in (f"libberth_{name}.so", f"{name}.sources"):
            shutil.copy(_native._find(file), tmp_path)
    monkeypatch.setattr(_native, "__path__", [str(tmp_path)])
    monkeypatch.setattr(stamp, "CHECKOUT", tmp_path / "none")
    assert check_library("dialect").parent == check_library("runtime").parent == tmp_path
    return tmp_path


def test_a_library_of_another_version(installed):
    library = installed / "libberth_runtime.so"
    version = f"Berth {berth.__version__}"
    library.write_bytes(library.read_bytes().replace(version.encode(), b"Berth 0.0.1"))
    message = f"{library} is stale: .* Berth 0.0.1, .* {version}, .*`pip install "
    with pytest.raises(berth.Error, match=message):
        check_library("runtime")


def test_other_mlir_bindings(installed, monkeypatch):
    monkeypatch.setattr(stamp, "_mlir_version", lambda: "99.1")
    with pytest.raises(berth.Error, match=r"MLIR \d.* MLIR 99\.1"):
        check_library("dialect")
    check_library("runtime")


def test_a_library_that_is_foreign_or_missing(installed):
    (installed / "libberth_dialect.so").write_bytes(b"\x7fELF")
    with pytest.raises(berth.Error, match="an unknown version"):
        check_library("dialect")
    with pytest.raises(berth.Error, match=r"libberth_simulator\.so is missing"):
        check_library("simulator")


def test_a_checkout_whose_sources_changed_since_the_build(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "dialects", tmp_path / "dialects")
    monkeypatch.setattr(stamp, "CHECKOUT", tmp_path)
    check_library("dialect")
    with open(tmp_path / "dialects/berth/BufferOps.td", "a") as definitions:
        definitions.write("def NewOp;")
    with pytest.raises(berth.Error, match=f"pip install -e {tmp_path}"):
        check_library("dialect")
