"""Says which of a model's open dimensions are fixed, from the user's `shapes` and `dims`."""

import itertools
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._errors import InputError
from .._plan import DeclaredTensor, as_parts
from .._runtime.axes import (
    axis_name,
    by_axis_names,
    is_list,
    size_of,
    whole_number,
)
from .._runtime.dim import Dim
from .._runtime.feeds import FixedShape, check_shape
from .._runtime.names import unknown_name
from .._sizes import OpenAxis, Regime

Shapes = Mapping[str, Sequence[int | Dim]]
DimChoices = Mapping[str, int | Iterable[int] | Dim]

MAX_COMBINATIONS = 4096


def is_static(tensor: DeclaredTensor) -> bool:
    return tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)


def has_open_axes(regime: Regime) -> bool:
    return any(isinstance(size, OpenAxis) for shape in regime.shapes.values() for size in shape)


def resolve_regimes(
    inputs: Sequence[DeclaredTensor], shapes: Shapes | None, dims: DimChoices | None
) -> list[Regime]:
    """One for each combination of the listed sizes. An axis that has none stays open."""
    inputs = as_parts(inputs, shapes if isinstance(shapes, Mapping) else ())
    given = _read_shapes(inputs, {} if shapes is None else shapes)
    choices = _read_dims(inputs, {} if dims is None else dims)
    fed = [tensor for tensor in inputs if tensor.name in given or not tensor.has_default]
    implied = named_sizes(inputs, given)
    for name, sizes in implied.items():
        if name in choices and not set(choices[name]) <= set(sizes.values()):
            raise InputError(
                f"dims sets {name!r} to {choices[name]}, but the shape given for input "
                f"{next(iter(sizes))!r} makes it {next(iter(sizes.values()))}"
            )
    for name, shape in given.items():
        if any(axis_name(name, axis) in choices for axis in range(len(shape))):
            raise InputError(f"dims sets an axis of input {name!r}, whose whole shape is given too")
    known = {name: next(iter(sizes.values())) for name, sizes in implied.items()}
    regimes = {}
    for chosen in itertools.product(*choices.values()):
        sizes = known | dict(zip(choices, chosen, strict=True))
        found = {tensor.name: _shape(tensor, given.get(tensor.name), sizes) for tensor in fed}
        regimes[tuple(found.values())] = Regime(found)
    return list(regimes.values())


def regime_for(
    inputs: Sequence[DeclaredTensor], shapes: Mapping[str, FixedShape], dims: DimChoices
) -> Regime:
    """For a feed with these shapes: it keeps open all that the model does, in the dims' ranges."""
    ranges = {key: dim for key, dim in by_axis_names(inputs, dims).items() if isinstance(dim, Dim)}
    found = {}
    for tensor in as_parts(inputs, shapes):
        if (shape := shapes.get(tensor.name)) is not None:
            # A scalar may be fed with the shape [1].
            declared = (None,) * len(shape) if tensor.shape is None else tensor.shape or shape
            found[tensor.name] = tuple(
                _axis(tensor.name, *each, ranges) for each in enumerate(declared)
            )
    return Regime(found)


def find_conflict(inputs: Sequence[DeclaredTensor], shapes: Mapping[str, FixedShape]) -> str | None:
    """Describes a named dimension to which these shapes give two sizes."""
    for name, sizes in named_sizes(inputs, shapes).items():
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{size} in input {tensor!r}" for tensor, size in sizes.items())
            return f"dimension {name!r} is {found}"
    return None


def named_sizes(
    inputs: Sequence[DeclaredTensor], shapes: Mapping[str, Sequence[Any]]
) -> dict[str, dict[str, Any]]:
    """For each named dimension, its size in each of these inputs that has it."""
    sizes: dict[str, dict[str, Any]] = {}
    for tensor in inputs:
        for name, size in zip(tensor.shape or (), shapes.get(tensor.name, ()), strict=False):
            if isinstance(name, str):
                sizes.setdefault(name, {})[tensor.name] = size
    return sizes


def _sizes(role: str, values: Any) -> list[int | Dim]:
    """No more than one past any limit, since the values may be a range that never ends."""
    listed = itertools.islice(values, MAX_COMBINATIONS + 1) if is_list(values) else [values]
    return [each if isinstance(each, Dim) else whole_number(role, each, values) for each in listed]


def _read_shapes(inputs: Sequence[DeclaredTensor], shapes: Shapes) -> dict[str, list[int | Dim]]:
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must map input names to shapes, but is {shapes!r}")
    tensors, given = {tensor.name: tensor for tensor in inputs}, {}
    for name, shape in shapes.items():
        if name not in tensors:
            raise unknown_name("input", name, tensors)
        if tensors[name].is_sequence:
            raise _needs_items(tensors[name])
        given[name] = _sizes(f"the shape of {name!r}", shape)
        check_shape(tensors[name], given[name])
    return given


def _read_dims(inputs: Sequence[DeclaredTensor], dims: DimChoices) -> dict[str, list[int | Dim]]:
    choices = {}
    for name, sizes in by_axis_names(inputs, dims).items():
        choices[name] = _sizes(f"dimension {name!r}", sizes)
        if not choices[name]:
            raise InputError(f"dims gives no size for {name!r}")
        if len(choices[name]) > 1 and any(isinstance(each, Dim) for each in choices[name]):
            raise InputError(f"dimension {name!r} takes a list of whole numbers, or one Dim")
        if len(choices[name]) > MAX_COMBINATIONS:
            raise InputError(f"dims lists more than {MAX_COMBINATIONS} sizes for {name!r}")
    if (count := math.prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        raise InputError(f"dims asks for {count} variants; the limit is {MAX_COMBINATIONS}")
    return choices


def _shape(
    tensor: DeclaredTensor, given: Sequence[int | Dim] | None, sizes: Mapping[str, int | Dim]
) -> tuple[int | OpenAxis, ...]:
    if given is not None:
        names = tensor.shape or (None,) * len(given)
        return tuple(map(_resolved, given, names))
    if tensor.is_sequence:
        raise _needs_items(tensor)
    if tensor.shape is None:
        raise InputError(
            f"input {tensor.name!r} has no declared shape, so not even its rank is known; give it "
            f"as in --shape {shlex.quote(tensor.name)}=1x3 (in Python: shapes={{{tensor.name!r}: "
            "[berth.Dim(), 3]})"
        )
    return tuple(_axis(tensor.name, axis, name, sizes) for axis, name in enumerate(tensor.shape))


def _needs_items(sequence: DeclaredTensor) -> InputError:
    first, second = sequence.item_names(2)
    return InputError(
        f"input {sequence.name!r} is a sequence, so give the shape of each of its tensors, as in "
        f"--shape {shlex.quote(first)}=1x3 --shape {shlex.quote(second)}=2x3 (in Python: "
        f"shapes={{{first!r}: [berth.Dim(), 3], {second!r}: [2, 3]}})"
    )


def _axis(
    input: str, axis: int, declared: int | str | None, sizes: Mapping[str, int | Dim]
) -> int | OpenAxis:
    if isinstance(declared, int):
        return declared
    if (key := axis_name(input, axis)) in sizes:
        return _resolved(sizes[key], declared)
    if declared is None:
        return OpenAxis()
    if declared in sizes:
        return _resolved(sizes[declared], declared)
    fixed = {name: size for name, size in sizes.items() if isinstance(size, int)}
    if (size := size_of(declared, fixed)) is not None:
        return whole_number(f"the shape of {input!r}", size)
    typical = {
        n: d.typical for n, d in sizes.items() if isinstance(d, Dim) and d.typical is not None
    }
    size = size_of(declared, fixed | typical)
    return OpenAxis(declared, typical=None if size is None else max(size, 0))


def _resolved(size: int | Dim, declared: int | str | None) -> int | OpenAxis:
    if isinstance(size, int):
        return size
    return OpenAxis(
        declared if isinstance(declared, str) else None, size.min, size.max, size.typical
    )
