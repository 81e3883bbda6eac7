"""Runs a program through the C library, by way of `test/c/run_files.c`."""

import struct
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from berth._runtime.dtypes import numpy_dtype, onnx_number
from berth._runtime.native import ERRORS

_MAX_RANK = 32
_TENSOR = struct.Struct(f"<8xQi4xQ{_MAX_RANK}q")  # a `berth_tensor`


def run_in_c(runner, program, arrays):
    """`runner` is the command that starts `run_files`."""
    (variant, _), *_ = program._bundle.variants
    with TemporaryDirectory() as folder:
        artifact, inputs, outputs = (Path(folder, name) for name in ("model", "in", "out"))
        program.save(artifact)
        inputs.write_bytes(b"".join(_packed(arrays[spec.name]) for spec in variant.inputs))
        result = subprocess.run(
            [*runner, artifact, inputs, outputs], capture_output=True, text=True
        )
        if error := ERRORS.get(result.returncode - 10):
            raise error(result.stderr)
        assert result.returncode == 0, result.stderr
        with open(outputs, "rb") as file:
            return [_unpacked(file, numpy_dtype(spec.dtype)) for spec in variant.outputs]


def _packed(array):
    shape = array.shape + (0,) * (_MAX_RANK - array.ndim)
    return (
        _TENSOR.pack(array.nbytes, onnx_number(array.dtype.name), array.ndim, *shape)
        + array.tobytes()
    )


def _unpacked(file, dtype):
    nbytes, _, rank, *shape = _TENSOR.unpack(file.read(_TENSOR.size))
    return np.frombuffer(file.read(nbytes), dtype).reshape(shape[:rank]).copy()
