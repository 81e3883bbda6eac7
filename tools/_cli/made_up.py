"""Seeded inputs that a model accepts."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from berth import Dim, InputError, Session
from berth._api import hooks
from berth._api.dimensions import DimChoices, Shapes, named_sizes, resolve_regimes
from berth._plan import SEED_INPUT, DeclaredTensor, TensorSpec, as_parts, launches
from berth._runtime.axes import axis_name, by_axis_names, dimension_parts
from berth._runtime.dtypes import numpy_dtype
from berth._sizes import Shape
from berth._sizes import fixed as as_ints

from .text import note

# For an open dimension whose name has one of these words. Any other is 1 if it comes first.
_USUAL_SIZES = {"batch": 1, "channel": 3, "height": 224, "width": 224}
_OTHER_SIZE = 32
# Integers are often indices, so narrower ranges follow until the model takes one.
_INTEGER_RANGES = ((1, 100), (1, 10), (0, 2), (0, 1))


def choose_inputs(
    inputs: Sequence[DeclaredTensor], shapes: Shapes, asked: DimChoices, ranges: DimChoices
) -> list[TensorSpec]:
    """Gives a usual size, within its range, to each dimension that the user left open."""
    inputs = as_parts(inputs, shapes)
    asked, ranges = by_axis_names(inputs, asked), by_axis_names(inputs, ranges)
    dims: dict[str, Any] = {name: s for name, s in asked.items() if not isinstance(s, Dim)}
    known = {*dims, *named_sizes(inputs, {name: tuple(shape) for name, shape in shapes.items()})}
    unset = [tensor for tensor in inputs if not tensor.has_default and tensor.name not in shapes]
    named: dict[str, int] = {}
    unnamed = {}
    for tensor in unset:
        for axis, size in enumerate(tensor.shape or ()):
            key = axis_name(tensor.name, axis)
            if isinstance(size, int) or size in known or key in known:
                continue
            if size is None or key in ranges:
                unnamed[key] = _usual_size("", axis, ranges.get(key))
            for name in () if key in unnamed else dimension_parts(str(size)):
                if name not in known:
                    named.setdefault(name, _usual_size(name, axis, ranges.get(name)))
    (regime,) = resolve_regimes(inputs, shapes, dims | named | unnamed)
    settings = [("--dim", f"{name}={size}") for name, size in named.items()]
    for name in dict.fromkeys(key.rpartition(":")[0] for key in unnamed):
        settings.append(("--shape", f"{name}={'x'.join(map(str, regime.shapes[name]))}"))
    if settings:
        flags = " ".join(map(shlex.join, settings))
        note(f"the model leaves sizes open, so the inputs are made up as for {flags}")
    dtypes = {tensor.name: tensor.dtype for tensor in inputs}
    return [TensorSpec(name, dtypes[name], cast(Shape, s)) for name, s in regime.shapes.items()]


def make_feed(
    session: Session, specs: Sequence[TensorSpec], fixed: Mapping[str, str], seed: int
) -> dict[str, np.ndarray]:
    """`fixed` has the values that an artifact was compiled for, as `Variant.fixed_values`."""

    specs = [spec for spec in specs if spec.name != SEED_INPUT]

    def feed(integers: tuple[int, int]) -> dict[str, np.ndarray]:
        random = np.random.default_rng(seed)
        return {spec.name: _array(spec, fixed.get(spec.name), integers, random) for spec in specs}

    arrays = feed(_INTEGER_RANGES[0])
    variant = hooks.variant_for(session, arrays)
    if not variant.late_arenas and not any(each.checks for each in launches(variant.commands)):
        return arrays  # no value is an index or a size
    for integers in _INTEGER_RANGES:
        try:
            session.run(None, arrays := feed(integers))
            return arrays
        except InputError as error:
            refusal = error
    raise InputError(f"no made-up inputs suit the model, so give --inputs: {refusal}")


def _usual_size(name: str, axis: int, within: object) -> int:
    usual = (size for word, size in _USUAL_SIZES.items() if word in name.lower())
    size = next(usual, _OTHER_SIZE if axis else 1)
    if not isinstance(within, Dim):
        return size
    if within.typical is not None:
        return within.typical
    return max(within.min, size if within.max is None else min(size, within.max))


def _array(
    spec: TensorSpec, fixed: str | None, integers: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    dtype, name = numpy_dtype(spec.dtype), spec.name.lower()
    shape = as_ints(spec.shape)
    if fixed is not None:
        return np.frombuffer(bytes.fromhex(fixed), dtype).reshape(shape)
    try:
        if "mask" in name:
            return np.ones(shape, dtype)
        if dtype.kind == "b" or "token_type" in name or "segment" in name:
            integers = (0, min(2, integers[1]))
        elif "int" not in dtype.name:
            return np.asarray(random.standard_normal(shape, np.float32), dtype)
        return np.asarray(random.integers(*integers, shape), dtype)
    except (MemoryError, ValueError):
        raise InputError(f"input {spec.name!r} of shape {list(shape)} is too large") from None
