"""Takes sequences and optional values apart into tensors, and puts them together again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._plan import DeclaredTensor
from .dtypes import numpy_dtype


def taken_apart(declared: Sequence[DeclaredTensor], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values by the names of their parts. An optional value may be None, or left out."""
    parts = dict(values)
    for tensor in (tensor for tensor in declared if tensor.is_container):
        if tensor.name not in values and (not tensor.is_optional or tensor.parts_among(values)):
            continue
        value, mark = parts.pop(tensor.name, None), np.empty(0, numpy_dtype(tensor.dtype))
        if value is None and tensor.is_optional:
            parts[tensor.absent_name] = mark
        elif not tensor.is_sequence:
            parts[tensor.name] = value
        elif isinstance(value, list | tuple):
            parts |= zip(tensor.item_names(len(value)), value or [mark], strict=True)
        else:
            raise InputError(
                f"input {tensor.name!r} is a sequence, so it takes a list of arrays, "
                f"not a {type(value).__name__}"
            )
    return parts


def put_together(declared: Sequence[DeclaredTensor], parts: Mapping[str, Any]) -> list[Any]:
    def whole(tensor: DeclaredTensor) -> Any:
        if tensor.is_optional and tensor.absent_name in parts:
            return None
        if not tensor.is_sequence:
            return parts[tensor.name]
        return [parts[name] for name in tensor.items_among(parts)]

    return list(map(whole, declared))
