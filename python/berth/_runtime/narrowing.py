"""What compiled variants add to a model's declared inputs and outputs."""

import dataclasses
from collections.abc import Iterable, Sequence

from .._plan import DeclaredTensor, TensorSpec, Variant

_Axis = int | str | None
_Tensors = tuple[DeclaredTensor, ...]


def narrow(
    inputs: _Tensors, outputs: _Tensors, variants: Sequence[Variant]
) -> tuple[_Tensors, _Tensors]:
    """Fills in the sizes on which all variants agree, and names for the open axes that lack one.

    An initializer that they take as an input no longer has its default.
    """
    names = {size for tensor in inputs for size in tensor.shape or ()}
    return (
        _narrow_all(inputs, names, ((v, spec) for v in variants for spec in v.inputs)),
        _narrow_all(outputs, names, ((v, spec) for v in variants for spec in v.outputs)),
    )


def _narrow_all(
    tensors: _Tensors, names: set[_Axis], specs: Iterable[tuple[Variant, TensorSpec]]
) -> _Tensors:
    shapes: dict[str, list[list[_Axis]]] = {}
    for variant, spec in specs:
        labels = {dim.name: dim.label for dim in variant.dims if dim.label in names}
        shape = [size if isinstance(size, int) else labels.get(str(size)) for size in spec.shape]
        shapes.setdefault(spec.name, []).append(shape)
    return tuple(_narrowed(tensor, shapes.get(tensor.name, [])) for tensor in tensors)


def _narrowed(tensor: DeclaredTensor, shapes: list[list[_Axis]]) -> DeclaredTensor:
    if len({len(shape) for shape in shapes}) != 1:
        return tensor
    rank = len(shapes[0])
    declared = tensor.shape if tensor.shape and len(tensor.shape) == rank else (None,) * rank
    shape = tuple(_agreed(name, found) for name, *found in zip(declared, *shapes, strict=True))
    return dataclasses.replace(tensor, shape=shape, has_default=False)


def _agreed(declared: _Axis, found: list[_Axis]) -> _Axis:
    if isinstance(found[0], int):
        return found[0] if len(set(found)) == 1 else declared
    return found[0] if declared is None else declared  # a name is only a hint
