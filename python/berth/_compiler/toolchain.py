"""All that decides the compiler's output, besides the model and the options."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path

import xxhash

from .._errors import CompilerError
from .._native import expected_stamp
from .._runtime.machine import cpu_features, cpu_name
from .._version import __version__

PACKAGE = Path(__file__).absolute().parents[1]
_LIBRARIES = ("llvmlite", "mlir", "ml_dtypes", "numpy", "onnx")


def settings() -> tuple[tuple[str, str], ...]:
    """The environment variables that the compiler may read."""
    names = [name for name in os.environ if name.startswith("BERTH_") or name == "ROCM_PATH"]
    return tuple((name, os.environ[name]) for name in sorted(names) if "_CACHE_" not in name)


def is_absent() -> bool:
    """Whether this installation is meant only to run artifacts."""
    return "mlir" in _missing_libraries()


def require() -> None:
    if missing := _missing_libraries():
        raise CompilerError(
            f"this installation runs artifacts, but can't compile: it lacks {', '.join(missing)}. "
            "Install the whole of Berth, with `pip install .` in a clone, or run `berth compile` "
            "where it is installed and open the artifact here"
        )


def fingerprint(target: str = "") -> str:
    host = (cpu_name(), sorted(cpu_features())) if target == "cpu" else None
    return xxhash.xxh3_128_hexdigest(ascii((_installation(), settings(), target, host)).encode())


@cache
def _installation() -> str:
    """Hashes Berth's source, as a checkout changes without a new version number."""
    require()
    digest = xxhash.xxh3_128(f"{__version__} {sys.version_info[:2]} {os.uname().machine}".encode())
    for folder, subfolders, names in os.walk(PACKAGE, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__", "tools"})
        for name in sorted(names):
            if name.endswith(".py"):
                digest.update(name.encode() + Path(folder, name).read_bytes())
    digest.update(expected_stamp("dialect").encode())
    for library in _LIBRARIES:
        digest.update(ascii(_versions(library)).encode())
    return digest.hexdigest()


def _missing_libraries() -> list[str]:
    return [library for library in _LIBRARIES if not importlib.util.find_spec(library)]


def _versions(library: str) -> list[str]:
    """Names that hold the library's version; asking `importlib.metadata` takes far longer."""
    spec = importlib.util.find_spec(library)
    folders = spec.submodule_search_locations if spec else None
    return sorted(
        name
        for folder in folders or ()
        for name in _distributions(Path(folder).parent)
        if library in name
    )


@cache
def _distributions(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*-info")]
