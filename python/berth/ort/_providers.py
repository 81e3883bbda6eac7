"""ONNX Runtime's execution providers as Berth's devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from .._errors import DeviceError, InputError
from .._runtime.devices import find_device

CPU = "CPUExecutionProvider"
AMD = ("MIGraphXExecutionProvider", "ROCMExecutionProvider")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class OrtDevice:
    name: str = "cpu"
    ordinal: int = 0

    @classmethod
    def make(cls, ort_device_name: str, device_id: int = 0) -> Self:
        return cls(ort_device_name, device_id)

    def device_id(self) -> int:
        return self.ordinal


def get_ep_devices() -> list[SimpleNamespace]:
    """One for each provider that is available."""
    return [
        SimpleNamespace(
            ep_name=name,
            ep_vendor="Berth",
            ep_metadata={},
            ep_options={},
            device=SimpleNamespace(
                type="CPU" if name == CPU else "GPU",
                vendor="",
                vendor_id=0,
                device_id=0,
                metadata={},
            ),
        )
        for name in get_available_providers()
    ]


def get_all_providers() -> list[str]:
    return [*AMD, CPU]


def get_available_providers() -> list[str]:
    return [CPU] if _why_missing("hip") else get_all_providers()


def get_device() -> str:
    return "CPU" if _why_missing("hip") else "GPU"


def _why_missing(device: str) -> str | None:
    try:
        find_device(device)
    except DeviceError as error:
        return str(error)
    return None


def choose_device(
    providers: Providers | None, options: ProviderOptions | None
) -> tuple[str | None, list[str]]:
    """The device of the first provider that Berth has, and what was passed over on the way.

    A missing GPU is passed over only if the CPU's provider is listed after it.
    """
    pairs = _pair(providers or [], options)
    has_cpu = any(name == CPU for name, _ in pairs)
    ignored = []
    for name, settings in pairs:
        if name != CPU and name not in AMD:
            ignored.append(name)
            continue
        device = "cpu" if name == CPU else f"hip:{settings.get('device_id', 0)}"
        if has_cpu and (why := _why_missing(device)):
            ignored.append(f"{name} ({why})")
            continue
        return device, ignored + [f"{name}'s {key}" for key in settings if key != "device_id"]
    return None, ignored


def _pair(
    providers: Providers, options: ProviderOptions | None
) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str):
        providers = [providers]
    if options and len(options) != len(providers):
        raise InputError("provider_options must have one entry for each of the providers")
    return [
        (provider, options[number] if options else {}) if isinstance(provider, str) else provider
        for number, provider in enumerate(providers)
    ]
