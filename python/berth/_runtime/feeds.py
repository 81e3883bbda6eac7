"""Turns what the caller feeds into arrays that kernels can read."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._plan import SEED_INPUT, DeclaredTensor, as_parts
from .containers import taken_apart
from .device_tensor import DeviceTensor, Resident, read_device_tensor
from .dlpack import from_dlpack
from .dtypes import numpy_dtype
from .names import quoted, shape_text, unknown_name

FixedShape = tuple[int, ...]
# Each declared input's shape, or None where its default stands. With containers among the inputs,
# the name and shape of each part.
Signature = tuple[FixedShape | tuple[str, FixedShape] | None, ...]

_BOOL = np.dtype(bool)


class Feeds:
    """Reads the feeds of a model with these inputs."""

    def __init__(
        self, inputs: Sequence[DeclaredTensor], device: str = "cpu", seed: int = 0
    ) -> None:
        self._device, self._seed = device, seed
        self._has_containers = any(tensor.is_container for tensor in inputs)
        self._inputs = {tensor.name: tensor for tensor in inputs}
        self._dtypes = [(tensor.name, numpy_dtype(tensor.dtype)) for tensor in inputs]

    def only(self, names: Container[str]) -> "Feeds":
        inputs = [each for each in self._inputs.values() if each.name in names]
        return Feeds(inputs, self._device, self._seed)

    def read(
        self, feed: Mapping[str, Any], stream: int | None = None, run_number: int = 0
    ) -> tuple[dict[str, Any], Signature]:
        """Dense, aligned arrays of the declared types. One that is so already is not copied.

        A tensor on the session's GPU becomes a `DeviceTensor`, for use in `stream`.
        """
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise InputError(f"input_feed must map names to arrays, but is a {type(feed).__name__}")
        if SEED_INPUT in self._inputs:
            feed = {SEED_INPUT: np.array([self._seed, run_number], np.uint64), **feed}
        if not self._has_containers:
            return self._read_tensors(feed, stream)
        declared = list(self._inputs.values())
        parts = taken_apart(declared, feed)
        arrays, _ = Feeds(as_parts(declared, parts), self._device)._read_tensors(parts, stream)
        return arrays, signature_of(declared, {name: a.shape for name, a in arrays.items()})

    def _read_tensors(
        self, feed: Mapping[str, Any], stream: int | None
    ) -> tuple[dict[str, Any], Signature]:
        arrays = {}
        shapes: list[FixedShape | None] = []
        for name, dtype in self._dtypes:
            if name not in feed:
                if not self._inputs[name].has_default:
                    raise self._wrong_names(feed)
                shapes.append(None)
                continue
            array = feed[name]
            if not (
                type(array) is np.ndarray
                and array.dtype is dtype
                and dtype is not _BOOL
                and (flags := array.flags).c_contiguous
                and flags.aligned
            ):
                array = self._on_gpu(name, array, dtype, stream) or _convert(name, array, dtype)
            arrays[name] = array
            shapes.append(array.shape)
        if len(arrays) != len(feed):
            raise self._wrong_names(feed)
        return arrays, tuple(shapes)

    def _on_gpu(
        self, name: str, value: Any, dtype: np.dtype, stream: int | None
    ) -> DeviceTensor | None:
        if type(value) is Resident:
            return value
        tensor = read_device_tensor(value, f"input {name!r}", self._device, stream)
        if tensor and tensor.dtype != dtype:
            raise InputError(
                f"input {name!r} is {tensor.dtype.name}, but the model takes {dtype.name}; "
                "a tensor on the GPU must be converted first"
            )
        return tensor

    def _wrong_names(self, feed: Mapping[str, Any]) -> InputError:
        required = [tensor.name for tensor in required_inputs(self._inputs.values())]
        missing = [name for name in required if name not in feed]
        problems = [f"the feed lacks the input {quoted(missing)}"] if missing else []
        unknown = [name for name in feed if name not in self._inputs]
        problems += [str(unknown_name("input", name, required)) for name in unknown[:1]]
        return InputError(", and ".join(problems))


def required_inputs(inputs: Iterable[DeclaredTensor]) -> list[DeclaredTensor]:
    """Those that are the caller's to give."""
    return [tensor for tensor in inputs if not tensor.has_default and tensor.name != SEED_INPUT]


def signature_of(inputs: Sequence[DeclaredTensor], shapes: Mapping[str, Any]) -> Signature:
    if any(tensor.is_container for tensor in inputs):
        return tuple(sorted(shapes.items()))
    return tuple(shapes.get(tensor.name) for tensor in inputs)


def check_shape(tensor: DeclaredTensor, shape: Sequence[object]) -> None:
    """As in ONNX Runtime, a scalar may come with the shape [1]."""
    if tensor.shape is None or (tensor.shape == () and list(shape) == [1]):
        return
    if len(shape) != len(tensor.shape) or any(
        isinstance(declared, int) and declared != size
        for declared, size in zip(tensor.shape, shape, strict=True)
    ):
        raise InputError(
            f"input {tensor.name!r} has the shape {shape_text(shape)}, "
            f"but the model takes {shape_text(tensor.shape)}"
        )


def value_text(array: np.ndarray) -> str:
    """An input's value as `Variant.fixed_values` has it."""
    return array.tobytes().hex()


def as_array(value: Any, role: str) -> np.ndarray:
    """A view of the value if it has memory of its own. `role` names it in an error."""
    try:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            return from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{role} can't be read as an array in host memory: {error}") from None


def _convert(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    array = as_array(value, f"input {name!r}")
    if array.dtype == _BOOL:
        array = array.view(np.uint8) != 0  # a view of other bytes can hold more than 0 and 1
    if array.dtype != dtype:
        # Python's floats have no type of their own to keep, so a list of them is rounded.
        may_round = array.dtype.kind == "f" and dtype.kind not in "biu" and _is_literal(value)
        array = _cast(name, array, dtype, may_round)
    return np.require(array, dtype, ["C", "A", "E"])


def _is_literal(value: Any) -> bool:
    """Whether it is made of Python's own numbers, to judge by the first."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (bool, int, float)


def _cast(name: str, array: np.ndarray, dtype: np.dtype, may_round: bool) -> np.ndarray:
    found = f"input {name!r} is {array.dtype.name}, but the model takes {dtype.name}"
    if array.dtype.kind not in "biuf" and array.dtype.type.__module__ != "ml_dtypes":
        raise InputError(found)
    if array.dtype.kind == dtype.kind != "V" and np.can_cast(array.dtype, dtype):
        return array.astype(dtype, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    try:
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, order="C")
            if may_round:
                kept = np.isfinite(cast) == np.isfinite(array)
            else:
                # The way back finds rounding; the signs find an integer that wrapped around.
                kept = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
                kept &= np.isinf(cast) == np.isinf(array)
                kept |= np.isnan(cast) & np.isnan(array)
    except TypeError:
        raise InputError(found) from None
    if not kept.all():
        raise InputError(
            f"{found}, which can't hold its value {array[~kept].flat[0]}; "
            "convert it yourself if that loss is acceptable"
        )
    return cast
