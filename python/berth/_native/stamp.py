"""Says what a native library is built from.

The build runs this file as a script, so it imports nothing of Berth's:

    python stamp.py NAME FOLDER

writes NAMEStamp.cpp, which goes into the library, and NAME.sources, which goes beside it.
"""

import hashlib
import importlib.util
import re
import sys
from pathlib import Path

PREFIX = "berth-stamp: "
_PACKAGE = Path(__file__).resolve().parents[1]
CHECKOUT = _PACKAGE.parents[1]


def in_checkout() -> bool:
    return (CHECKOUT / "dialects" / "berth").is_dir()


def hash_sources(name: str) -> str:
    folder = CHECKOUT / ("dialects/berth" if name == "dialect" else f"native/{name}")
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".cpp", ".h", ".td") and not path.name.startswith("."):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def describe(name: str, sources: str) -> str:
    """The stamp of a library that fits this Python code and these MLIR bindings."""
    version = re.findall(r'"(.+)"', (_PACKAGE / "_version.py").read_text())[0]
    stamp = f"Berth {version}, sources {sources}"
    return f"{stamp}, MLIR {_mlir_version()}" if name == "dialect" else stamp


def _mlir_version() -> str:
    """From the name of the bindings' distribution, which doesn't load them."""
    spec = importlib.util.find_spec("mlir")
    for folder in (spec.submodule_search_locations if spec else None) or ():
        for found in Path(folder).parent.glob("*mlir_python_bindings-*.dist-info"):
            return found.stem.partition("-")[2]
    return "of unknown version"


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def _main(name: str, folder: Path) -> None:
    sources = hash_sources(name)
    # Exported, or a linker might drop it.
    declaration = 'extern "C" __attribute__((visibility("default"))) const char berth_stamp[]'
    definition = f'{declaration} = "{PREFIX}{describe(name, sources)}";\n'
    _write_if_changed(folder / f"{name}Stamp.cpp", definition)
    _write_if_changed(folder / f"{name}.sources", sources)


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
