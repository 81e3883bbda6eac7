"""Where the commands write. A file holds what its name says."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from berth._errors import InputError
from berth._runtime.files import write_atomically

# Any other ending, such as .bin, promises nothing.
_TELLING_SUFFIXES = (
    *(".berth", ".onnx", ".ort", ".pb", ".mlir", ".mxr", ".vmfb", ".so", ".hsaco", ".safetensors"),
    *(".npz", ".npy", ".json", ".csv", ".txt", ".html", ".svg", ".png", ".pdf"),
)


def is_folder(name: str) -> bool:
    return name.endswith(os.sep) or os.path.isdir(name)


def choose_output(name: str, suffixes: Collection[str], *sources: Path) -> Path:
    """Finds out before the work is done, rather than after it, whether `name` will do.

    A folder stands for a file in it, which is named after the first source.
    """
    path, usual = Path(name), next(iter(suffixes))
    if not path.parent.is_dir():
        raise InputError(f"can't write {name}: there is no folder {path.parent}")
    if is_folder(name):
        if path.exists() and not path.is_dir():
            raise InputError(f"can't write into {name}: it is not a folder")
        path /= sources[0].stem + usual
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{path} is one of this command's inputs; choose another name")
    if (suffix := path.suffix.lower()) in _TELLING_SUFFIXES and suffix not in suffixes:
        raise InputError(
            f"this command writes no {suffix} file; end the name in {' or '.join(suffixes)}, "
            f"as in {path.with_suffix(usual)}"
        )
    return path


def make_folder(path: Path) -> None:
    try:
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"can't make the folder {path}: {error.strerror}") from None


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    make_folder(path.parent)
    is_device = path.exists() and not path.is_file()
    try:
        with open(path, "wb") if is_device else write_atomically(path.resolve()) as file:
            yield file
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
