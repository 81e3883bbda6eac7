"""The libraries and generated code that the build installs into this package."""

import ctypes
import re
import shlex
from functools import cache
from pathlib import Path

from .._errors import CompilerError
from . import stamp


class StaleBuild(CompilerError):
    """A native library is missing, or doesn't fit the Python code or the MLIR bindings."""


def _find(file: str) -> Path:
    # An editable install spreads the package over the checkout and site-packages.
    for folder in __path__:
        if (path := Path(folder, file)).exists():
            return path
    raise StaleBuild(f"{Path(__path__[0], file)} is missing; {_remedy()}")


def _remedy() -> str:
    if stamp.in_checkout():
        return f"build it with `pip install -e {shlex.quote(str(stamp.CHECKOUT))}`"
    return "install the whole of Berth, with `pip install --force-reinstall .` in a clone"


def expected_stamp(name: str) -> str:
    if stamp.in_checkout():
        return stamp.describe(name, stamp.hash_sources(name))
    return stamp.describe(name, _find(f"{name}.sources").read_text())


@cache
def check_library(name: str) -> Path:
    """Reads the stamp from the file, because loading a stale library might end the process."""
    path = _find(f"libberth_{name}.so")
    match = re.search(stamp.PREFIX.encode() + rb"([ -~]+)", path.read_bytes())
    found, expected = match[1].decode() if match else "an unknown version", expected_stamp(name)
    if found != expected:
        raise StaleBuild(
            f"{path} is stale: it was built for {found}, but this is {expected}; {_remedy()}"
        )
    return path


@cache
def load_library(name: str) -> ctypes.CDLL:
    """The library built from `dialects/` ("dialect") or from `native/<name>/`."""
    path = check_library(name)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise StaleBuild(f"{path} doesn't load ({error}); {_remedy()}") from None
