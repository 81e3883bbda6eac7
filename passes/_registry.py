"""The passes written in Python, by name. MLIR's own registry can't hold them."""

import importlib
import pkgutil
import runpy
import traceback
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import TypeVar

from mlir import ir

from berth._errors import InputError
from berth._ir.sizes import read_dims

Pass = Callable[..., None]
_P = TypeVar("_P", bound=Pass)

_PASSES: dict[str, Pass] = {}
_GROUPS = ("graph", "memory", "lowering")


def register_pass(name: str) -> Callable[[_P], _P]:
    """Registers `function(module: ir.Operation, *, option: int = 0, ...)`.

    Its keyword arguments are its options, and the docstring of its module is its help. The
    module's dims are active while it runs.
    """

    def register(function: _P) -> _P:
        @wraps(function)
        def with_dims(module: ir.Operation, **options: object) -> None:
            with read_dims(module).active():
                function(module, **options)

        _PASSES[name] = with_dims
        return function

    return register


def load_plugin(path: Path) -> list[str]:
    """Runs a Python file, and returns the names of the passes that it registered."""
    before = registered_passes()
    try:
        runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f":{f.lineno}" for f in reversed(frames) if f.filename == str(path)), "")
        raise InputError(
            f"the plugin {path}{line} failed: {type(error).__name__}: {error}"
        ) from error
    return [name for name, function in _PASSES.items() if before.get(name) is not function]


def find_pass(name: str) -> Pass | None:
    """Imports only the file that is named after the pass."""
    if name not in _PASSES and (module := _modules().get(name.replace("-", "_"))):
        importlib.import_module(module)
    return _PASSES.get(name)


def registered_passes() -> dict[str, Pass]:
    for module in _modules().values():
        importlib.import_module(module)
    return dict(sorted(_PASSES.items()))


@cache
def _modules() -> dict[str, str]:
    packages = (importlib.import_module(f"{__package__}.{group}") for group in _GROUPS)
    return {
        found.name: f"{package.__name__}.{found.name}"
        for package in packages
        for found in pkgutil.iter_modules(package.__path__)
    }
