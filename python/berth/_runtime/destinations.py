"""The caller's own arrays for a run's outputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import InputError
from .._plan import TensorSpec
from .device_tensor import AnyTensor, DeviceTensor, read_device_tensor
from .dtypes import numpy_dtype
from .feeds import as_array
from .names import shape_text, unknown_name
from .plan import Sizes


def read_destinations(
    out: Mapping[str, Any], sizes: Sizes, feed: Mapping[str, Any], device: str, stream: int | None
) -> dict[str, AnyTensor]:
    """Writable arrays of the outputs' types and shapes, which overlap no input and no other."""
    if not isinstance(out, Mapping):
        raise InputError(f"out must map output names to arrays, but is a {type(out).__name__}")
    outputs = zip(sizes.plan.variant.outputs, sizes.output_shapes, strict=True)
    specs = {spec.name: TensorSpec(spec.name, spec.dtype, shape) for spec, shape in outputs}
    late = late_outputs(sizes)

    def read(value: Any, role: str) -> AnyTensor:
        if type(value) is np.ndarray:
            return value
        return read_device_tensor(value, role, device, stream) or as_array(value, role)

    taken = {
        f"input {name!r}": read(value, f"input {name!r}")
        for name, value in feed.items()
        if not isinstance(value, list | tuple)
    }
    destinations = {}
    for name, value in out.items():
        if name not in specs:
            raise unknown_name("output", name, specs)
        role = f"out[{name!r}]"
        if not hasattr(value, "__dlpack__"):
            raise InputError(f"{role} must be an array, but is a {type(value).__name__}")
        array = read(value, role)
        spec = replace(specs[name], shape=array.shape) if name in late else specs[name]
        check_destination(role, array, spec)
        for other_role, other in taken.items():
            if _overlap(array, other):
                raise InputError(f"{role} shares memory with {other_role}; give it its own")
        destinations[name] = taken[role] = array
    return destinations


def late_outputs(sizes: Sizes) -> set[str]:
    """Those whose shapes depend on the data, so that only the run's end can check them."""
    return {sizes.plan.variant.outputs[n].name for n in sizes.plan.flat.block_outputs.values()}


def _overlap(a: AnyTensor, b: AnyTensor) -> bool:
    if isinstance(a, DeviceTensor) or isinstance(b, DeviceTensor):
        return isinstance(a, DeviceTensor) and isinstance(b, DeviceTensor) and a.overlaps(b)
    return np.shares_memory(a, b)


def check_destination(role: str, array: AnyTensor, spec: TensorSpec) -> None:
    if (array.dtype, array.shape) != (numpy_dtype(spec.dtype), spec.shape):
        raise InputError(
            f"{role} is {array.dtype} {shape_text(array.shape)}, "
            f"but the output is {spec.dtype} {shape_text(spec.shape)}"
        )
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise InputError(f"{role} is read-only")
