"""The files that the commands read and write."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from berth._errors import InputError
from berth._plan import DeclaredTensor
from berth._runtime.dtypes import numpy_dtype
from berth._runtime.files import open_regular, write_atomically

_UNREADABLE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def check_output(path: Path, *sources: Path | None) -> None:
    """Finds out before the work is done, rather than after it."""
    if path.is_dir():
        raise InputError(f"can't write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"can't write {path}: there is no folder {path.parent}")
    if path.exists() and any(s and s.exists() and path.samefile(s) for s in sources):
        raise InputError(f"{path} is one of this command's inputs; choose another name")


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    is_device = path.exists() and not path.is_file()
    try:
        with open(path, "wb") if is_device else write_atomically(path.resolve()) as file:
            yield file
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, which can't take every name."""
    with output_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_arrays(path: Path, inputs: Sequence[DeclaredTensor]) -> dict[str, np.ndarray]:
    """An .npz file, or for a model with one input an .npy file."""
    try:
        with open_regular(path) as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from None
    except _UNREADABLE:
        raise InputError(
            f"{path} is not an .npz file of numeric arrays; write one with "
            "numpy.savez(FILE, NAME=array, ...)"
        ) from None
    required = [tensor.name for tensor in inputs if not tensor.has_default]
    if list(arrays) == ["arr_0"] and len(required) == 1:
        arrays = {required[0]: arrays["arr_0"]}
    for tensor in inputs:
        array, dtype = arrays.get(tensor.name), numpy_dtype(tensor.dtype)
        # The format has no name for bfloat16, and stores it as raw bytes.
        if isinstance(array, np.ndarray) and array.dtype == f"V{dtype.itemsize}":
            arrays[tensor.name] = array.view(dtype)
    return arrays
