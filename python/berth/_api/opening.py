"""Works out what a session was given, and which target and device that means."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import ArtifactError, DeviceError
from .._runtime.artifact import HEADER_BYTES, has_artifact_header
from .._runtime.devices import device_name, find_device
from .._runtime.environment import Environment
from .._runtime.files import open_regular
from .._runtime.loaded import Placement
from .._runtime.program import Program, load
from .._targets import check_target, kind_of
from .loader import Loader, ProgramLoader


def is_artifact(model: Any) -> bool:
    """Whether this is an artifact's path or bytes, rather than a model."""
    if isinstance(model, bytes | bytearray | memoryview):
        return has_artifact_header(bytes(model[:HEADER_BYTES]))
    if not isinstance(model, str | os.PathLike):
        return False
    path = Path(os.fsdecode(model))
    if path.suffix in (".berth", ".onnx"):
        return path.suffix == ".berth"
    with suppress(OSError), open_regular(path) as file:
        return has_artifact_header(file.read(HEADER_BYTES))
    return False


def open_loader(
    model: Any,
    target: str | None,
    device: str | None,
    env: Environment,
    threads: int | None,
    check_memory: bool,
) -> Loader:
    def place(target: str | None, mismatch: type[Exception]) -> Placement:
        found = find_device(_choose_device(target, device, mismatch))
        pool = env._pool.limited_to(threads)
        return Placement(target or found.default_target(), env._memory(found), pool, check_memory)

    if target is not None:
        target = check_target(target)
    if is_artifact(model):
        model = load(model)
    if isinstance(model, Program):
        if target not in (None, model.target, model.target.partition(":")[0]):
            raise ArtifactError(
                f"the program was compiled for {model.target}, not {target}; "
                "leave target out, or compile the model again"
            )
        return ProgramLoader(model._bundle, place(model.target, ArtifactError))

    # Running an artifact needs none of this.
    from .._compiler.model_compiler import ModelCompiler
    from .model_loader import ModelLoader

    if isinstance(model, ModelCompiler):  # from a tool, with its options
        return ModelLoader(model, place(model.target, DeviceError))
    placement = place(target, DeviceError)
    return ModelLoader(ModelCompiler(model, placement.target), placement)


def _choose_device(target: str | None, device: str | None, mismatch: type[Exception]) -> str:
    devices = kind_of(target or "cpu").devices
    if device is None:
        return devices[0]
    if target and device_name(device).partition(":")[0] not in devices:
        raise mismatch(
            f"code for {target} can't run on the device {device}; use the device "
            f"{' or '.join(devices)}, or compile for another target"
        )
    return device
