"""The libraries and generated code that the build installs into this package."""

import ctypes
from functools import cache
from pathlib import Path

from .._errors import CompilerError


@cache
def load_library(name: str) -> ctypes.CDLL:
    """The library built from `dialects/` ("dialect") or from `native/<name>/`."""
    # An editable install spreads the package over the checkout and site-packages.
    for folder in __path__:
        path = Path(folder, f"libberth_{name}.so")
        if path.exists():
            return ctypes.CDLL(str(path))
    raise CompilerError(f"libberth_{name}.so is missing; build it with `pip install .`")
