"""Makes `import onnxruntime` give this package."""

import pkgutil
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module, metadata
from os import PathLike
from pathlib import Path

NAME = "onnxruntime"
VERSION = "1.32.0"  # the release whose interface this is; libraries compare it with their needs


def install() -> None:
    """From now on, whatever this process imports from `onnxruntime` is Berth's.

    Call it before importing the libraries that use it. ONNX Runtime need not be installed.
    """
    package = sys.modules[__package__]
    if sys.modules.get(NAME, package) is not package:
        warnings.warn(
            f"{NAME} is imported already, and the modules that hold it go on using it; "
            "call berth.ort.install() earlier",
            RuntimeWarning,
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.startswith(f"{NAME}.")]:
        del sys.modules[name]
    sys.modules[NAME] = package
    for found in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        sys.modules[found.name.replace(__package__, NAME, 1)] = import_module(found.name)
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.append(_Finder())


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _Finder(metadata.DistributionFinder):
    """Libraries such as Optimum ask whether the distribution is there before they import it."""

    def find_spec(self, *arguments: object) -> None:
        return None

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        if context and context.name == NAME:
            yield _Distribution()
