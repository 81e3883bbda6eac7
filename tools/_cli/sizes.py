"""What --dim, --shape and --at ask of a session, or of a program that is compiled already."""

import itertools
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from berth import Dim, InputError
from berth._api.dimensions import named_sizes
from berth._plan import DeclaredTensor, Variant
from berth._runtime.axes import axis_name, by_axis_names
from berth._runtime.bundle import Bundle
from berth._runtime.choice import variant_at, variants_for
from berth._runtime.feeds import FixedShape, check_shape
from berth._runtime.names import unknown_name


def session_dims(inputs: Sequence[DeclaredTensor], options: Namespace) -> dict[str, Any]:
    """What --dim and --shape fix is fixed in the code, and all else stays open."""
    dims = by_axis_names(inputs, options.dims)
    if any(not isinstance(sizes, Dim) and len(set(sizes)) > 1 for sizes in dims.values()):
        raise InputError("one run takes one size for each dimension, but --dim gives several")
    implied = {name: min(s.values()) for name, s in named_sizes(inputs, options.shapes).items()}
    # The parts of a container come only with a feed.
    parts = {part.name for tensor in inputs for part in tensor.parts_among(options.shapes)}
    shapes = {name: shape for name, shape in options.shapes.items() if name not in parts}
    return implied | dims | _axes_of_shapes(inputs, shapes)


def sizes_asked(bundle: Bundle, options: Namespace) -> list[dict[str, int]]:
    """Each combination of the flags' sizes that some variant of the artifact takes."""
    dims = by_axis_names(bundle.input_parts, options.dims | options.at)
    if any(isinstance(sizes, Dim) for sizes in dims.values()):
        raise InputError(f"{options.model} is compiled already, so --dim takes sizes, not a range")
    axes, served, refusal = _axes_of_shapes(bundle.input_parts, options.shapes), [], None
    for sizes in itertools.product(*dims.values()):
        try:
            variants_for(bundle, asked := dict(zip(dims, sizes, strict=True)) | axes)
            served.append(asked)
        except InputError as error:
            refusal = error
    if not served:
        raise InputError(
            f"{options.model} has no variant of these sizes (`berth inspect` lists them): {refusal}"
        )
    return served


def variant_of_artifact(bundle: Bundle, options: Namespace) -> Variant:
    """With ints for its sizes. Of several that the flags allow, that with the largest arena."""
    variants = (variant_at(bundle, asked) for asked in sizes_asked(bundle, options))
    return max(variants, key=lambda variant: int(variant.arena_bytes))


def _axes_of_shapes(
    inputs: Sequence[DeclaredTensor], shapes: Mapping[str, FixedShape]
) -> dict[str, int]:
    return dict(pair for name in shapes for pair in _axes(inputs, name, shapes[name]))


def _axes(
    inputs: Sequence[DeclaredTensor], name: str, shape: tuple[int, ...]
) -> Iterator[tuple[str, int]]:
    tensors = {tensor.name: tensor for tensor in inputs}
    if name not in tensors:
        raise unknown_name("input", name, tensors)
    check_shape(tensors[name], shape)
    for axis, declared in enumerate(tensors[name].shape or [None] * len(shape)):
        if not isinstance(declared, int):
            yield axis_name(name, axis), shape[axis]
