"""Seeded inputs that a model accepts."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from berth import InputError, Session
from berth._api import hooks
from berth._api.dimensions import Dims, Shapes, dimension_parts, named_sizes, resolve_shapes
from berth._plan import DeclaredTensor, TensorSpec, launches
from berth._runtime.dtypes import numpy_dtype

from .text import note

# For an open dimension whose name has one of these words. Any other is 1 if it comes first.
_USUAL_SIZES = {"batch": 1, "channel": 3, "height": 224, "width": 224}
_OTHER_SIZE = 32
# Integers are often indices, so narrower ranges follow until the model takes one.
_INTEGER_RANGES = ((1, 100), (1, 10), (0, 2), (0, 1))


def choose_inputs(inputs: Sequence[DeclaredTensor], shapes: Shapes, dims: Dims) -> list[TensorSpec]:
    """Gives a usual size to each dimension that the user left open, and says so."""
    known = {*dims, *named_sizes(inputs, {name: tuple(shape) for name, shape in shapes.items()})}
    unset = [tensor for tensor in inputs if not tensor.has_default and tensor.name not in shapes]
    more_dims: dict[str, int] = {}
    for axis, size in (pair for tensor in unset for pair in enumerate(tensor.shape or ())):
        if isinstance(size, str) and size not in known:
            for name in (part for part in dimension_parts(size) if part not in known):
                more_dims.setdefault(name, _usual_size(name, axis))
    unnamed = (tensor for tensor in unset if None in (tensor.shape or ()))
    more_shapes = {tensor.name: _fill_unnamed(tensor, {**dims, **more_dims}) for tensor in unnamed}
    variants = resolve_shapes(inputs, {**shapes, **more_shapes}, {**dims, **more_dims})
    if len(variants) > 1:
        raise InputError("one run takes one size for each dimension, but --dim gives several")
    settings = [("--dim", f"{name}={size}") for name, size in more_dims.items()]
    settings += [("--shape", f"{n}={'x'.join(map(str, s))}") for n, s in more_shapes.items()]
    if settings:
        flags = " ".join(map(shlex.join, settings))
        note(f"the model leaves sizes open, so this runs with {flags}")
    dtypes = {tensor.name: tensor.dtype for tensor in inputs}
    return [TensorSpec(name, dtypes[name], shape) for name, shape in variants[0].items()]


def make_feed(
    session: Session, specs: Sequence[TensorSpec], fixed: Mapping[str, str], seed: int
) -> dict[str, np.ndarray]:
    """`fixed` has the values that an artifact was compiled for, as `Variant.fixed_values`."""

    def feed(integers: tuple[int, int]) -> dict[str, np.ndarray]:
        random = np.random.default_rng(seed)
        return {spec.name: _array(spec, fixed.get(spec.name), integers, random) for spec in specs}

    arrays = feed(_INTEGER_RANGES[0])
    if not any(launch.checks for launch in launches(hooks.variant_for(session, arrays).commands)):
        return arrays
    for integers in _INTEGER_RANGES:
        try:
            session.run(None, arrays := feed(integers))
            return arrays
        except InputError as error:
            refusal = error
    raise InputError(f"no made-up inputs suit the model, so give --inputs: {refusal}")


def _usual_size(name: str, axis: int) -> int:
    usual = (size for word, size in _USUAL_SIZES.items() if word in name.lower())
    return next(usual, _OTHER_SIZE if axis else 1)


def _fill_unnamed(tensor: DeclaredTensor, dims: Dims) -> tuple[int, ...]:
    declared = enumerate(tensor.shape or ())
    shape = tuple(_usual_size("", axis) if size is None else size for axis, size in declared)
    names = {
        part for size in shape if isinstance(size, str) for part in (size, *dimension_parts(size))
    }
    own = {name: size for name, size in dims.items() if name in names}
    filled = DeclaredTensor(tensor.name, tensor.dtype, shape)
    return resolve_shapes([filled], None, own)[0][tensor.name]


def _array(
    spec: TensorSpec, fixed: str | None, integers: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    dtype, name = numpy_dtype(spec.dtype), spec.name.lower()
    if fixed is not None:
        return np.frombuffer(bytes.fromhex(fixed), dtype).reshape(spec.shape)
    try:
        if "mask" in name:
            return np.ones(spec.shape, dtype)
        if dtype.kind == "b" or "token_type" in name or "segment" in name:
            integers = (0, min(2, integers[1]))
        elif "int" not in dtype.name:
            return np.asarray(random.standard_normal(spec.shape, np.float32), dtype)
        return np.asarray(random.integers(*integers, spec.shape), dtype)
    except (MemoryError, ValueError):
        raise InputError(f"input {spec.name!r} of shape {list(spec.shape)} is too large") from None
