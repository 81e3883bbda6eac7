"""The files of arrays that `--inputs` reads and `run -o` writes."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from berth._errors import InputError
from berth._plan import DeclaredTensor
from berth._runtime.dtypes import numpy_dtype
from berth._runtime.feeds import required_inputs
from berth._runtime.files import open_regular

from .files import output_file

Arrays = dict[str, np.ndarray]
SUFFIXES = (".npz", ".npy", ".json")
_NUMBERED = re.compile(r"(?:input|arr)_(\d+)")  # ONNX's test data, and NumPy's unnamed arrays


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """In the format that the name's ending says, or else as `np.savez` would."""
    with output_file(path) as file:
        if path.suffix.lower() == ".npy":
            (array,) = arrays.values()
            np.save(file, array, allow_pickle=False)
        elif path.suffix.lower() == ".json":
            lists = {name: array.tolist() for name, array in arrays.items()}
            file.write(json.dumps(lists).encode() + b"\n")
        else:
            with zipfile.ZipFile(file, "w") as archive:  # `np.savez` can't take every name
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)


def write_into_folder(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        write_arrays(folder / f"{quote(name, safe=' :')}.npy", {name: array})


def read_arrays(paths: Sequence[Path], inputs: Sequence[DeclaredTensor]) -> Arrays:
    """Each path is an .npz, .npy or .pb file, or a folder of such."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    arrays: Arrays = {}
    for file in files:
        for labels, array in _read(file):
            name = _input_name(labels, inputs, is_alone=len(files) == 1 and len(labels) > 1)
            if name in arrays:
                raise InputError(f"{file} gives the input {name!r} a second value")
            arrays[name] = array
    for tensor in inputs:
        dtype = numpy_dtype(tensor.dtype)
        # NumPy's format has no name for bfloat16, and stores it as raw bytes.
        if tensor.name in arrays and arrays[tensor.name].dtype == f"V{dtype.itemsize}":
            arrays[tensor.name] = arrays[tensor.name].view(dtype)
    return arrays


def _files_in(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("input_*.pb")) or sorted(folder.glob("*.np[yz]")):
        return files
    inner = min(folder.glob("*/input_0.pb"), default=None)
    advice = f"; try --inputs {inner.parent}" if inner else ""
    raise InputError(f"the folder {folder} holds no input_N.pb, .npy or .npz file{advice}")


def _read(path: Path) -> list[tuple[list[str], np.ndarray]]:
    """Each array, with what may be its name. One that is a whole file goes by the file's too."""
    try:
        with open_regular(path) as file:
            if path.suffix.lower() == ".pb":
                name, array = _parse_tensor(file.read(), path)
                return [([name, path.stem], array)]
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [(["", unquote(path.stem)], loaded)]
            return [([name], np.asarray(array)) for name, array in loaded.items()]
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from None
    except InputError:
        raise
    except Exception:  # a damaged header fails in Python's own parser, in any way
        raise InputError(
            f"{path} is not an .npz file of numeric arrays, nor an .npy file, or it is damaged; "
            "write one with numpy.savez(FILE, NAME=array, ...)"
        ) from None


def _parse_tensor(data: bytes, path: Path) -> tuple[str, np.ndarray]:
    try:
        import onnx
    except ImportError:
        raise InputError(f"reading {path} needs onnx; install it, or give an .npz file") from None
    try:
        tensor = onnx.load_tensor_from_string(data)
        return tensor.name, onnx.numpy_helper.to_array(tensor, str(path.parent))
    except Exception:
        raise InputError(f"{path} is not an ONNX TensorProto, or it is damaged") from None


def _input_name(labels: list[str], inputs: Sequence[DeclaredTensor], *, is_alone: bool) -> str:
    names = {tensor.name for tensor in inputs}
    required = [tensor.name for tensor in required_inputs(inputs)]
    if named := [label for label in labels if label in names]:
        return named[0]
    if (numbered := _NUMBERED.fullmatch(labels[-1])) and int(numbered[1]) < len(required):
        return required[int(numbered[1])]
    return required[0] if is_alone and len(required) == 1 else labels[0] or labels[-1]
