"""`onnx.backend`'s interface to Berth, for ONNX's own tests and for tools that expect it.

`device` is "CPU", "SIM" for AMD code on the simulator, or "HIP" (or "HIP:1") for an AMD GPU.
Further keyword arguments, such as `target`, go to `berth.Session`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._api.session import Session
from ._errors import DeviceError, InputError, ModelError, UnsupportedError

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_SIMULATED_TARGET = "gfx942"
# ONNX's test runner passes these to `prepare` along with the backend's own options.
_RUNNER_OPTIONS = ("rtol", "atol")


class _Prepared(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the model's order, or the only input."""
        if not isinstance(inputs, Mapping):
            values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            names = [tensor.name for tensor in self._session.get_inputs()]
            if len(values) != len(names):
                raise InputError(f"the model takes the inputs {names}, but got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        feeds = {name: _as_array(value) for name, value in inputs.items()}
        outputs = [tensor.name for tensor in self._session.get_outputs()]
        return base.namedtupledict("Outputs", outputs)(*self._session.run(None, feeds))


def _as_array(value: Any) -> Any:
    if isinstance(value, onnx.SequenceProto):
        return onnx.numpy_helper.to_list(value)
    if isinstance(value, onnx.OptionalProto):
        return onnx.numpy_helper.to_optional(value)
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepare(model: Any, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Opens a session. The result's `run` takes the inputs and returns a tuple of outputs."""
    options = {name: value for name, value in options.items() if name not in _RUNNER_OPTIONS}
    if device.lower() == "sim":
        options.setdefault("target", _SIMULATED_TARGET)
    return _Prepared(Session(model, device=device.lower(), **options))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, with an array for each input that it names. The opset is the newest."""
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise InputError(f"the node takes the inputs {names}, but got {len(inputs)}")
    feeds = {name: np.asarray(_as_array(v)) for name, v in zip(names, inputs, strict=True)}
    declared = [_value_info(name, array.dtype, array.shape) for name, array in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    for output, (dtype, shape) in zip(outputs, outputs_info or (), strict=False):
        output.CopyFrom(_value_info(output.name, np.dtype(dtype), shape))
    opset = onnx.helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    graph = onnx.helper.make_graph([node], node.op_type, declared, outputs)
    return run_model(onnx.helper.make_model(graph, opset_imports=[opset]), feeds, device, **options)


def _value_info(name: str, dtype: np.dtype, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_value_info(name, element, shape)


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether Berth can open the model on the device."""
    try:
        prepare(model, device, **options)
    except (DeviceError, ModelError, UnsupportedError):
        return False
    return True


def supports_device(device: str) -> bool:
    """Whether Berth knows the device; opening a session tells whether it is present."""
    return device.lower().partition(":")[0] in ("cpu", "sim", "hip")
