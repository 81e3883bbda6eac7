"""A model's tensors as NumPy arrays. External data is mapped, never read."""

import mmap
import os
from math import prod
from pathlib import Path

import numpy as np
import onnx

from . import dtypes, limits
from .faults import Invalid

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_ADVICE = "is a Git LFS pointer, not the file itself; run `git lfs pull`"


class ArrayReader:
    """`model` is the model's file, or None for a model that came as bytes."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._maps: dict[str, memoryview] = {}
        self.files: list[Path] = []

    def dense(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> np.ndarray:
        dtype, shape = dtypes.from_onnx(tensor.data_type), _checked_shape(tensor)
        nbytes = -(-prod(shape) * dtypes.bits(dtype) // 8)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, nbytes)
        elif tensor.HasField("raw_data"):
            raw = memoryview(tensor.raw_data)
        if raw is None:
            return _decode(tensor)
        if dtype not in dtypes.NATIVE_TYPES:
            # Such elements may share a byte.
            return _decode(
                onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(raw))
            )
        if len(raw) != nbytes:
            raise Invalid(f"{dtype}{list(shape)} takes {nbytes:,} bytes, but it has {len(raw):,}")
        if dtype == dtypes.BOOL:
            return (np.frombuffer(raw, np.uint8) != 0).reshape(shape)
        return np.frombuffer(raw, dtype).reshape(shape)

    def sparse(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        shape = _checked_shape(tensor)
        limits.check_table(prod(shape))
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        array = np.zeros(shape, values.dtype)
        try:
            if indices.ndim == 2:
                indices = np.ravel_multi_index(tuple(indices.T), shape)
            array.reshape(-1)[indices] = values
        except (IndexError, TypeError, ValueError) as error:
            raise Invalid(f"its sparse indices don't fit: {error}") from None
        return array

    def _external(self, tensor: onnx.TensorProto, nbytes: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location")
        if not location or not isinstance(location, str):
            raise Invalid("its external data has no location")
        if location not in self._maps:
            self._maps[location] = self._map(location)
        data = self._maps[location]
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or nbytes
        except ValueError:
            raise Invalid("the offset or length of its external data is not a number") from None
        if min(offset, length) < 0 or offset + length > len(data):
            raise Invalid(
                f"it needs {length:,} bytes at offset {offset:,} of the external data file "
                f"{location!r}, which has {len(data):,} bytes"
            )
        return data[offset : offset + length]

    def _map(self, location: str) -> memoryview:
        if not self._model:
            raise Invalid(f"its data is in the external file {location!r}; give the model's path")
        path = self._model.parent / location
        try:
            if not _belongs_to(self._model, location):
                raise Invalid(f"the external data file {location!r} is outside the model's folder")
            if not path.is_file():
                raise Invalid(f"the external data file {str(path)!r} is missing")
            with path.open("rb") as file:
                head = file.read(len(LFS_POINTER))
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if head else head
        except (OSError, RuntimeError, ValueError) as error:
            raise Invalid(f"can't read the external data file {location!r}: {error}") from None
        if head == LFS_POINTER:
            raise Invalid(f"the external data file {location!r} {LFS_ADVICE}")
        self.files.append(path)
        return memoryview(data)


def _belongs_to(model: Path, location: str) -> bool:
    """Whether the file lies in the model's folder, or is linked to where the model is linked."""
    folder, target = model.parent.resolve(), model.resolve()
    if not Path(os.path.normpath(folder / location)).is_relative_to(folder):
        return False
    # A download cache keeps the files in `blobs` folders, of one repository or shared by all.
    stores = [(parent / "blobs").resolve() for parent in folder.parents]
    is_cached = model.is_symlink() and any(map(target.is_relative_to, stores))
    allowed = [folder, target.parent, *(stores if is_cached else ())]
    return any(map((folder / location).resolve().is_relative_to, allowed))


def _checked_shape(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> tuple[int, ...]:
    limits.check_rank(len(tensor.dims))
    limits.check_shape(tensor.dims)
    return tuple(tensor.dims)


def _decode(tensor: onnx.TensorProto) -> np.ndarray:
    # No encoding is denser than four elements a byte, and unpacking allocates before it checks.
    if prod(tensor.dims) > 4 * tensor.ByteSize():
        raise Invalid(f"it has too little data for its shape {list(tensor.dims)}")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        raise Invalid(f"its data doesn't fit its type and shape: {error}") from None
