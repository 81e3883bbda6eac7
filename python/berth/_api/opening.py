"""Works out what a session was given, and which target and device that means."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import ArtifactError, DeviceError, InputError
from .._runtime.artifact import HEADER_BYTES, has_artifact_header
from .._runtime.bundle import Bundle
from .._runtime.devices import device_name, find_device
from .._runtime.environment import Environment
from .._runtime.files import open_regular
from .._runtime.loaded import Venue
from .._runtime.machine import why_unfit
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
    if path.suffix in (".berth", ".onnx", ".mlir"):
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
    precision: str | None,
) -> Loader:
    def place(target: str | None, mismatch: type[Exception]) -> Venue:
        found = find_device(_choose_device(target, device, mismatch))
        pool = env._pool.limited_to(threads)
        return Venue(target or found.default_target(), env._memory(found), pool, check_memory)

    if is_artifact(model):
        model = load(model)
    if isinstance(model, Program):
        if precision is not None:
            raise InputError("a compiled program's precision is set; pass it to berth.compile")
        bundle = _best_bundle(model._bundles_for(target), device)
        return ProgramLoader(bundle, place(bundle.target, ArtifactError))

    # Running an artifact needs none of this.
    from .._compiler.model_compiler import CompileOptions, ModelCompiler
    from .model_loader import ModelLoader

    if isinstance(model, ModelCompiler):  # from a tool, with its options
        return ModelLoader(model, place(model.target, DeviceError))
    options = CompileOptions(precision=precision)
    placement = place(target if target is None else check_target(target), DeviceError)
    return ModelLoader(ModelCompiler(model, placement.target, options), placement)


def _best_bundle(bundles: Sequence[Bundle], device: str | None) -> Bundle:
    """If none fits, one whose loading will say why. The first one's kind decides the device."""
    name = kind_of(bundles[0].target).devices[0] if device is None else device_name(device)
    kind = name.partition(":")[0]
    fitting = [bundle for bundle in bundles if kind in kind_of(bundle.target).devices] or bundles
    if len(fitting) == 1 or kind == "sim":
        return fitting[0]
    if kind != "cpu":
        own = find_device(name).default_target()
        return next((bundle for bundle in fitting if bundle.target == own), fitting[0])
    usable = [b for b in fitting if not any(why_unfit(code) for _, code in b.variants)]
    return max(usable, key=_feature_count) if usable else min(fitting, key=_feature_count)


def _feature_count(bundle: Bundle) -> int:
    return max(len(code.cpu_features) for _, code in bundle.variants)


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
