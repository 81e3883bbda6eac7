"""Gives sizes to a model's open dimensions, from the user's `shapes` and `dims`."""

import ast
import itertools
import math
import operator
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .._errors import InputError
from .._plan import DeclaredTensor
from .._runtime.feeds import Shape, check_shape
from .._runtime.names import shape_text, unknown_name

Shapes = Mapping[str, Sequence[int]]
Dims = Mapping[str, int | Iterable[int]]

MAX_COMBINATIONS = 4096
_MAX_SIZE = 2**63 - 1
# What exporters write in a dimension's name, such as "past + 2*floor(sequence/2)".
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: Fraction,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "max": max,
    "min": min,
}


def is_static(tensor: DeclaredTensor) -> bool:
    return tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)


def resolve_shapes(
    inputs: Sequence[DeclaredTensor], shapes: Shapes | None, dims: Dims | None
) -> list[dict[str, Shape]]:
    """For each variant, the shape of every input that it is fed."""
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
    known = {name: next(iter(sizes.values())) for name, sizes in implied.items()}
    variants = []
    for chosen in itertools.product(*choices.values()):
        variant = _resolve(fed, given, known | dict(zip(choices, chosen, strict=True)))
        if variant not in variants:
            variants.append(variant)
    return variants


def find_conflict(inputs: Sequence[DeclaredTensor], shapes: Mapping[str, Shape]) -> str | None:
    """Describes a named dimension to which these shapes give two sizes."""
    for name, sizes in named_sizes(inputs, shapes).items():
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{size} in input {tensor!r}" for tensor, size in sizes.items())
            return f"dimension {name!r} is {found}"
    return None


def named_sizes(
    inputs: Sequence[DeclaredTensor], shapes: Mapping[str, Shape]
) -> dict[str, dict[str, int]]:
    """For each named dimension, its size in each of these inputs that has it."""
    sizes: dict[str, dict[str, int]] = {}
    for tensor in inputs:
        for name, size in zip(tensor.shape or (), shapes.get(tensor.name, ()), strict=False):
            if isinstance(name, str):
                sizes.setdefault(name, {})[tensor.name] = size
    return sizes


def _sizes(role: str, values: Any) -> Shape:
    is_list = np.iterable(values) and not isinstance(values, str | bytes)
    try:
        sizes = tuple(map(operator.index, values if is_list else [values]))
    except TypeError:
        sizes = (-1,)
    if not all(0 <= size <= _MAX_SIZE for size in sizes):
        raise InputError(f"{role} must be whole numbers that are not negative, but is {values!r}")
    return sizes


def _read_shapes(inputs: Sequence[DeclaredTensor], shapes: Shapes) -> dict[str, Shape]:
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must map input names to shapes, but is {shapes!r}")
    tensors, given = {tensor.name: tensor for tensor in inputs}, {}
    for name, shape in shapes.items():
        if name not in tensors:
            raise unknown_name("input", name, tensors)
        given[name] = _sizes(f"the shape of {name!r}", shape)
        check_shape(tensors[name], given[name])
    return given


def _read_dims(inputs: Sequence[DeclaredTensor], dims: Dims) -> dict[str, list[int]]:
    if not isinstance(dims, Mapping):
        raise InputError(f"dims must map dimension names to sizes, but is {dims!r}")
    declared = [size for tensor in inputs for size in tensor.shape or () if isinstance(size, str)]
    known = declared + [part for name in declared for part in dimension_parts(name)]
    choices = {}
    for name, sizes in dims.items():
        if name not in known:
            raise unknown_name("open dimension", name, known)
        choices[name] = list(_sizes(f"dimension {name!r}", sizes))
        if not choices[name]:
            raise InputError(f"dims gives no size for {name!r}")
    if (count := math.prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        raise InputError(f"dims asks for {count} variants; the limit is {MAX_COMBINATIONS}")
    return choices


def _resolve(
    inputs: Sequence[DeclaredTensor], given: Mapping[str, Shape], known: Mapping[str, int]
) -> dict[str, Shape]:
    shapes, unset = {}, {}
    for tensor in inputs:
        sizes = [_size(size, known) for size in ((None,) if tensor.shape is None else tensor.shape)]
        if tensor.name in given:
            shapes[tensor.name] = given[tensor.name]
        elif None in sizes:
            unset[tensor] = sizes
        else:
            shapes[tensor.name] = _sizes(f"the shape of {tensor.name!r}", sizes)
    if unset:
        raise _unset_error(unset, known)
    return shapes


def _size(declared: int | str | None, known: Mapping[str, int]) -> int | None:
    if not isinstance(declared, str):
        return declared
    if declared in known:
        return known[declared]
    try:
        return math.floor(_evaluate(ast.parse(declared.strip(), mode="eval").body, known))
    except (SyntaxError, KeyError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        return None


def _evaluate(node: ast.expr, known: Mapping[str, int]) -> Any:
    match node:
        case ast.Constant(int() as value):
            return value
        case ast.Name(name):
            return known[name]
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, known), _evaluate(right, known))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name.lower()](*(_evaluate(each, known) for each in arguments))
    raise ValueError(node)


def dimension_parts(name: str) -> list[str]:
    """The names that an expression is made of. Any other name is its own only part."""
    parts = re.findall(r"[A-Za-z_]\w*\b(?!\()", name)
    return parts if parts and _size(name, dict.fromkeys(parts, 1)) is not None else [name]


def _unset_error(
    unset: Mapping[DeclaredTensor, list[int | None]], known: Mapping[str, int]
) -> InputError:
    names: list[str] = []
    shapes = {}
    for tensor, sizes in unset.items():
        if tensor.shape is None or None in tensor.shape:
            shapes[tensor.name] = [1 if size is None else size for size in sizes]
        else:
            open_names = [
                str(d) for d, size in zip(tensor.shape, sizes, strict=True) if size is None
            ]
            names += [
                part for name in open_names for part in dimension_parts(name) if part not in known
            ]
    names = list(dict.fromkeys(names))
    flags = [f"--dim {shlex.quote(name)}=N" for name in names]
    flags += [
        f"--shape {shlex.quote(name)}={'x'.join(map(str, sizes))}" for name, sizes in shapes.items()
    ]
    arguments = ["dims={" + ", ".join(f"{name!r}: N" for name in names) + "}"] if names else []
    arguments += [f"shapes={shapes}"] if shapes else []
    first = next(iter(unset))
    declared = (
        "no declared shape" if first.shape is None else f"the shape {shape_text(first.shape)}"
    )
    return InputError(
        f"input {first.name!r} has {declared}, which leaves a dimension open; "
        f"give your sizes as in {' '.join(flags)} (in Python: {', '.join(arguments)})"
    )
